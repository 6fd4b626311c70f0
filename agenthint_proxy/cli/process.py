"""Sets up the process for serving: event loop, allocator, collector and file limit."""

import asyncio
import contextlib
import ctypes
import gc
import sys
import threading
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from agenthint_proxy.apis.sizes import LARGE_BYTES
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.telemetry.logs import Log

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
TRIM_EVERY_S = 2
MAX_OPEN_FILES = 65_536
YOUNG_OBJECTS = 20_000
GIL_TURN_S = 0.001  # while the worker reads, the event loop waits so long after each system call

Result = TypeVar("Result")


def run(main: Coroutine[Any, Any, Result], log: Log) -> Result:
    """`log` gets the event loop's errors, and is closed at the end."""
    raise_file_limit()
    _tune_allocator()
    gc.freeze()  # what exists by now is nearly all code, and would only lengthen every full collection
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(GIL_TURN_S)
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    with contextlib.closing(log), asyncio.Runner(loop_factory=new_event_loop) as runner:
        log.take_errors_of(runner.get_loop())
        return runner.run(main)


def _tune_allocator() -> None:
    """By default glibc maps and unmaps every body, and the page faults double its CPU cost.

    So the memory of ordinary bodies is reused, and what lies unused goes back every few seconds.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "malloc_trim"):  # only glibc has it
        return
    libc.mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, 32 * MIB)
    libc.mallopt(M_ARENA_MAX, 1)  # a thread's own arena is never trimmed whole

    def trim() -> None:
        while True:
            time.sleep(TRIM_EVERY_S)
            libc.malloc_trim(0)

    threading.Thread(target=trim, name="trim", daemon=True).start()


def raise_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
