"""Asks a server for its cache's size now and then, since it may have been started with another."""

import asyncio
import math
from collections.abc import Callable

import aiohttp
from yarl import URL

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.net.server_metrics import ask_cache_tokens

ASK_EVERY_MS, ASK_AGAIN_MS = 30_000, 2000


class SizeAsking:
    def __init__(self, clock: Clock, on_answer: Callable[[int | None], None]) -> None:
        self._clock, self._on_answer, self._due = clock, on_answer, -math.inf
        self._task: asyncio.Task[None] | None = None

    def ask_if_due(self, config: Config) -> None:
        if self._clock() >= self._due and not config.cache_tokens:
            self._due = self._clock() + ASK_EVERY_MS
            self._task = asyncio.create_task(self._ask(config))

    def reset(self) -> None:
        self._due = -math.inf
        if self._task:
            self._task.cancel()

    async def _ask(self, config: Config) -> None:
        try:
            tokens = await ask_cache_tokens(URL(config.upstream or ""), config.limits)
        except (aiohttp.ClientError, OSError, ValueError):
            self._due = self._clock() + ASK_AGAIN_MS
        else:
            self._on_answer(tokens)
