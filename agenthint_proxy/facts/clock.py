"""The time, in milliseconds."""

import time

JUMP_MS = 1000  # a smaller difference is left alone, so that one moment always reads the same


class Clock:
    """Starts at the Unix time and then runs steadily, whatever is done to the wall clock.

    Durations and timers use its readings as they are. A moment that leaves the process, in a hint,
    the status or the store, has `unix_offset` added.
    """

    def __init__(self) -> None:
        self._start = time.time() - time.monotonic()
        self._offset = 0.0

    def __call__(self) -> float:
        return (self._start + time.monotonic()) * 1000

    @property
    def unix_offset(self) -> float:
        offset = time.time() * 1000 - self()
        if abs(offset - self._offset) > JUMP_MS:
            self._offset = offset
        return self._offset
