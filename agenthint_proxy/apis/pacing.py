"""Keeps long reading from holding up the event loop, and with it every other call.

Reading starts on the loop, where nearly all of it ends. What turns out to be long starts again in
a thread. A thread alone is not enough, because C code keeps the GIL: so readers work in short
steps, and call `pace` between them.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from agenthint_proxy.config.keys import KIB, LARGE_BYTES, MIB

SLICE_BYTES = 256 * KIB  # of one step
ON_LOOP_S = 0.015
WORK_S, REST_SHARE = 0.003, 0.25

Result = TypeVar("Result")


class _TooLongForLoop(BaseException):
    """It is no failure, so no handler of failures may catch it."""


class _ThisThread(threading.local):
    on_loop = False
    deadline = math.inf
    cpu_deadline = math.inf


_thread = _ThisThread()


def pace() -> None:
    """Between two steps. On the loop it gives up when time is over; in a worker it lets the loop catch up."""
    if (late := time.perf_counter() - _thread.deadline) > 0:
        # Time spent waiting for a core is not the reading's, and a thread would wait no less.
        if _thread.on_loop and (left := _thread.cpu_deadline - time.thread_time()) > 0:
            _thread.deadline = time.perf_counter() + left
            return
        leave_loop()
        time.sleep((WORK_S + late) * REST_SHARE)
        _thread.deadline = time.perf_counter() + WORK_S


def leave_loop() -> None:
    """Before a step that may be long. Work that `Worker.run` began on the loop starts again in a thread."""
    if _thread.on_loop:
        raise _TooLongForLoop


def _paced(work: Callable[[], Result], on_loop: bool) -> Result:
    _thread.on_loop, _thread.deadline = on_loop, time.perf_counter() + (ON_LOOP_S if on_loop else WORK_S)
    try:
        return work()
    finally:
        if not on_loop:
            pace()  # the next job may begin at once
        _thread.on_loop, _thread.deadline = False, math.inf


class Worker:
    """Reads one large body at a time, which bounds the memory of reading. Smaller ones queue apart."""

    def __init__(self) -> None:
        self._large, self._small = asyncio.Lock(), asyncio.Lock()
        self._rest_until = 0.0

    async def run(self, work: Callable[[], Result], size: int, compressed: bool = False) -> Result:
        """On the loop if it proves short. `work` must be safe to give up and start again."""
        if size <= LARGE_BYTES:
            while (rest := self._rest_until - time.perf_counter()) > 0:
                await asyncio.sleep(rest)
            began = time.thread_time()
            _thread.cpu_deadline = began + ON_LOOP_S
            try:
                return _paced(work, on_loop=True)
            except _TooLongForLoop:
                pass
            finally:  # or the tries of many requests would add up to one long pause
                if (taken := time.thread_time() - began) > WORK_S:
                    self._rest_until = time.perf_counter() + taken * REST_SHARE
        return await self.run_in_thread(work, size, compressed)

    async def run_in_thread(self, work: Callable[[], Result], size: int, compressed: bool = False) -> Result:
        async with self._large if size > MIB or compressed else self._small:
            running = asyncio.get_running_loop().run_in_executor(None, _paced, work, False)
            try:
                await asyncio.wait([running])
                return running.result()
            finally:
                if not running.done():  # the client has left, but a thread cannot be stopped
                    await asyncio.wait([running])
                running.exception()  # or asyncio would report an error that no one is left to hear
                del running  # an error's traceback holds this frame, and the future holds the error
