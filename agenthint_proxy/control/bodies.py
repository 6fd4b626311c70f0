"""Reads the bodies of events and hooks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.relay.upload import Upload

SMALL_BYTES = 256 * KIB
LARGE_AT_ONCE = 2


class Bodies:
    """Large ones wait their turn, unread, so that many at once do not fill memory."""

    def __init__(self, idle_ms: int) -> None:
        self._idle_ms, self._turns = idle_ms, asyncio.Semaphore(LARGE_AT_ONCE)

    @contextlib.asynccontextmanager
    async def read(self, request: web.BaseRequest, limit: int) -> AsyncIterator[bytes]:
        # A page can post a form or plain text to any address without asking, but not JSON.
        if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "json_required", "send Content-Type: application/json")
        upload = Upload(request, limit, self._idle_ms)
        async with contextlib.nullcontext() if await upload.buffer(SMALL_BYTES) else self._turns:
            await upload.buffer(limit)
            yield upload.buffered
