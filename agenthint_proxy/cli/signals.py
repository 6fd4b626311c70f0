"""What signals do to `serve` and `demo`. Under `run` they belong to the command; see `child.py`."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable


def stop_event() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. A second one ends the process."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if received:
            os._exit(128 + number)
        received.append(number)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


def on_hangup(action: Callable[[], object]) -> None:
    """Run `action` on the event loop at each SIGHUP, which by default would end the process at once."""
    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGHUP, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(action))
