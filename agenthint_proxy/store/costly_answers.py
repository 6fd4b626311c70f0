"""Every open page keeps asking the same of the call log, so an answer that was costly is given again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar, cast

REUSE_FACTOR = 30  # an answer is reused for so many times as long as it took
LONGEST_REUSE_S = 10
ANSWERS_KEPT = 8

Answer = TypeVar("Answer")


class CostlyAnswers:
    def __init__(self, prepare: Callable[[], Awaitable[None]]) -> None:
        self._prepare, self._one_at_a_time = prepare, asyncio.Lock()
        self._kept: dict[Hashable, tuple[float, object]] = {}

    async def get(
        self,
        question: Hashable,
        work_out: Callable[[], Awaitable[Answer]],
        is_costly: Callable[[Answer, float], bool],
    ) -> Answer:
        """`is_costly` is given the answer and the seconds that it took, apart from `prepare`."""
        async with self._one_at_a_time:
            good_until, kept = self._kept.get(question, (0.0, None))
            if time.monotonic() < good_until:
                return cast(Answer, kept)
            await self._prepare()
            began = time.monotonic()
            answer, took_s = await work_out(), time.monotonic() - began
            if len(self._kept) >= ANSWERS_KEPT:
                self._kept.clear()
            if is_costly(answer, took_s):
                self._kept[question] = time.monotonic() + min(REUSE_FACTOR * took_s, LONGEST_REUSE_S), answer
            return answer
