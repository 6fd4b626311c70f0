"""Logging that cannot stall a call or leak one.

Lines are rendered and written by a thread, from a bounded queue, so a full pipe costs log lines
and nothing else. No exception's text is ever logged, as it may quote a URL, a header or a body:
only its type and where it was raised.

The thread is ours because `logging`'s QueueListener is not as safe. With a full pipe its `stop`
waits for ever, the exit waits for its handler's lock, and a full queue is reported on that same pipe.
"""

import asyncio
import contextlib
import json
import logging
import os
import queue
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TextIO, get_args

from agenthint_proxy.config.keys import LogLevel

QUEUE_LIMIT = 5000
LEVELS = get_args(LogLevel)


def _renderer(terminal: bool) -> Callable[[dict[str, Any]], str]:
    if not terminal:
        return partial(json.dumps, default=repr)
    import structlog  # slow to import, and only a terminal needs it

    console = structlog.dev.ConsoleRenderer(colors=not os.getenv("NO_COLOR"), sort_keys=False, pad_event_to=0)
    return partial(console, None, "")


def is_worth_a_line(count: int) -> bool:
    """The 1st, 2nd, 4th, 8th... time that something goes wrong."""
    return count.bit_count() == 1


def type_and_place(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    place = f" at {Path(frames[-1][0].f_code.co_filename).name}:{frames[-1][1]}" if frames else ""
    return type(error).__name__ + place


class Log:
    """With no stream, nothing is written, and faults are still counted."""

    def __init__(self, level: str = "info", stream: TextIO | None = None) -> None:
        self.faults: Counter[str] = Counter()
        self.last_fault: str | None = None
        self._lines: queue.Queue[dict[str, Any] | None] = queue.Queue(QUEUE_LIMIT)
        self._writer = None
        if stream:
            self._writer = threading.Thread(
                target=self._write, args=(stream, _renderer(stream.isatty())), daemon=True
            )
            self._writer.start()
        self.set_level(level)

    def set_level(self, level: str) -> None:
        self._levels = LEVELS[LEVELS.index(level) :] if self._writer else ()
        self.verbose = "debug" in self._levels

    def __call__(self, level: str, event: str, **fields: object) -> None:
        if level in self._levels:
            self.always(level, event, fields)

    def always(self, level: str, event: str, fields: Mapping[str, object]) -> None:
        """For a line that was asked for by name, whatever the log's level."""
        try:
            if self._writer:
                self._lines.put_nowait({"timestamp": time.time(), "level": level, "event": event, **fields})
        except queue.Full:
            self.faults["logging"] += 1

    def fault(self, stage: str, error: BaseException) -> None:
        """A part of the proxy has failed, and the call has gone on without it."""
        self.faults[stage] += 1
        self.last_fault = f"{stage}: {type_and_place(error)}"
        if is_worth_a_line(count := self.faults[stage]):
            self("error", "internal fault", stage=stage, error=type_and_place(error), count=count)

    def take_errors_of(self, loop: asyncio.AbstractEventLoop) -> None:
        """The default handler would print the exception's text, which may quote a request."""
        loop.set_exception_handler(
            lambda _, context: self.fault("event_loop", context.get("exception") or RuntimeError())
        )

    def _write(self, stream: TextIO, render: Callable[[dict[str, Any]], str]) -> None:
        """All waiting lines go in one write: after each, a busy event loop keeps this thread waiting."""

        def text_of(line: dict[str, Any]) -> str:
            moment = datetime.fromtimestamp(line["timestamp"], UTC).isoformat(timespec="milliseconds")
            return (
                render({name: _inert(value) for name, value in line.items()} | {"timestamp": moment}) + "\n"
            )

        lines: list[dict[str, Any] | None] = []
        while None not in lines:
            lines = [self._lines.get(), *(self._lines.get() for _ in range(self._lines.qsize()))]
            try:
                unwritten = "".join([text_of(line) for line in lines if line]).encode()
                while unwritten:  # not stream.write: its lock would hold up the exit if the pipe were full
                    unwritten = unwritten[os.write(stream.fileno(), unwritten) :]
            except Exception:
                self.faults["logging"] += 1

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(queue.Full):
                self._lines.put_nowait(None)
                self._writer.join(0.5)

    def library_logger(self) -> logging.Logger:
        """A logger for aiohttp, whose own messages quote the offending request."""
        logger = logging.Logger("agenthint_proxy.library", logging.WARNING)
        logger.addHandler(_TypesOnly(self))
        return logger


class Outage:
    """Why a part cannot do its work just now. A cause is logged when it is new, and not at each attempt."""

    def __init__(self, log: Log, warning: str) -> None:
        self._log, self._warning = log, warning
        self.cause: str | None = None
        self.failures = 0

    def note(self, cause: str) -> None:
        if cause != self.cause:
            self._log("warning", self._warning, cause=cause)
        self.cause, self.failures = cause, self.failures + 1


def _inert(value: object) -> object:
    return ascii(value) if isinstance(value, str) and not value.isprintable() else value


class _TypesOnly(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        self._log("warning", "could not serve a request", error=type_and_place(error) if error else "unknown")
