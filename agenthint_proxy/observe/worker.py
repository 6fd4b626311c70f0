"""A thread that reads what is too slow for the event loop. Taking turns bounds its memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "reading")

    async def run(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
