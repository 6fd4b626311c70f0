"""A request's body: held where it can be inspected, streamed where it cannot."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agenthint_proxy.config.keys import LARGE_BYTES, MIB
from agenthint_proxy.net.refusal import Refusal

SLICE_BYTES = MIB // 2


class Upload:
    def __init__(self, request: web.BaseRequest, limit: int, idle_ms: int) -> None:
        self._request, self._limit, self._idle_s = request, limit, idle_ms / 1000
        self._held: list[bytes] = []
        self._size = 0
        self.refusal: Refusal | None = None
        """Why streaming stopped. The HTTP client hides it behind an error of its own."""

    async def hold(self, at_most: int) -> bytes | None:
        """The whole body. None when it is larger, and must be streamed."""
        request = self._request
        announced = request.content_length or 0
        if announced > self._limit:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if announced > at_most:
            return None
        while self._size <= at_most:
            if request.content.at_eof():
                held, self._held = self._held, []
                # Joining releases the GIL, so a thread keeps a large body from holding up other streams.
                return await asyncio.to_thread(b"".join, held) if self._size > LARGE_BYTES else b"".join(held)
            self._held.append(await self._next_chunk())
        return None

    async def stream(self) -> AsyncIterator[bytes]:
        self._held.reverse()
        while self._held:
            yield self._held.pop()
        while chunk := await self._next_chunk():
            yield chunk

    async def _next_chunk(self) -> bytes:
        content = self._request.content
        try:
            chunk = content.read_nowait()
            if not chunk:
                async with asyncio.timeout(self._idle_s):
                    chunk = await content.readany()
        except TimeoutError:
            self.refusal = Refusal(
                408, "upload_timeout", f"the request's body stalled for {self._idle_s:g} s"
            )
            raise self.refusal from None
        except (web.RequestPayloadError, HttpProcessingError):
            self.refusal = Refusal(400, "bad_framing", "the request's body is not framed as HTTP requires")
            raise self.refusal from None
        self._size += len(chunk)
        if self._size > self._limit:
            raise self._too_large()
        return chunk

    def _too_large(self) -> Refusal:
        self.refusal = Refusal(
            413, "request_too_large", f"the request is over the limit of {self._limit} bytes"
        )
        return self.refusal


async def in_slices(body: bytes) -> AsyncIterator[memoryview]:
    """One write would copy a large body whole, and hold up every other stream meanwhile."""
    for start in range(0, len(body), SLICE_BYTES):
        yield memoryview(body)[start : start + SLICE_BYTES]
        await asyncio.sleep(0)
