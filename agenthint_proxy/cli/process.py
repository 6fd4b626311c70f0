"""Sets up the process for serving: event loop, allocator, collector and file limit."""

import asyncio
import contextlib
import ctypes
import gc
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from agenthint_proxy.config.keys import MIB
from agenthint_proxy.telemetry.logs import Log

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
MAX_OPEN_FILES = 65_536
YOUNG_OBJECTS = 20_000

Result = TypeVar("Result")


def run(main: Coroutine[Any, Any, Result], log: Log) -> Result:
    _keep_freed_memory()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        # The default handler would print the exception's text, which may quote a request.
        runner.get_loop().set_exception_handler(
            lambda _, context: log.fault("event_loop", context.get("exception") or RuntimeError())
        )
        return runner.run(main)


def _keep_freed_memory() -> None:
    """By default glibc maps and unmaps every large body, and the page faults double its CPU cost."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 16 * MIB)
        mallopt(M_TRIM_THRESHOLD, 32 * MIB)


def raise_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
