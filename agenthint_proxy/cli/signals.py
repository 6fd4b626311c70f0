"""What signals do to `serve` and `demo`. Under `run` they belong to the command; see `child.py`."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable


class Stop(asyncio.Event):
    signal_number: int | None = None


def stop_event() -> Stop:
    """Set by the first SIGTERM or Ctrl-C. A second one ends the process."""
    stop, loop = Stop(), asyncio.get_running_loop()

    def on_signal(number: int, _: object) -> None:
        if stop.signal_number:
            os._exit(128 + number)
        stop.signal_number = number
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


def on_hangup(action: Callable[[], object]) -> None:
    """Run `action` on the event loop at each SIGHUP, which by default would end the process at once."""
    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGHUP, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(action))
