"""The thread in which the store's blocking work is done."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

STOP_S = 0.25

Result = TypeVar("Result")


class StoreThread:
    """One daemon thread. An executor's would be joined at exit, which a hung disk would block."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)
        self._thread.start()

    def __call__(self, job: Callable[[], Result]) -> "asyncio.Future[Result]":
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # a write that has been handed over is not called off
        self._jobs.put((future, job))
        return asyncio.wrap_future(future)

    def stop(self, last_job: Callable[[], None] = lambda: None) -> None:
        self._jobs.put((Future(), last_job))
        self._jobs.put(None)
        self._thread.join(STOP_S)

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
