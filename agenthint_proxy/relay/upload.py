"""A request's body: buffered where it can be read, streamed where it cannot."""

import asyncio
import io
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agenthint_proxy.apis.sizes import LARGE_BYTES
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.memory_budget import Reservation

WRITE_BYTES = MIB // 2


class Upload:
    """Raises Refusal when the client's side fails. It alone holds the bytes, until they are sent."""

    def __init__(
        self, request: web.BaseRequest, limit: int, idle_ms: int, reservation: Reservation | None = None
    ) -> None:
        self._content, self._announced = request.content, request.content_length or 0
        self._limit, self._idle_s, self._reservation = limit, idle_ms / 1000, reservation
        self._size = 0
        self.buffered = b""
        self.is_whole = False
        """Whether `buffered` is all of the body."""
        self.found_no_room = False
        self.refusal: Refusal | None = None
        """Why streaming stopped."""
        self.length = request.content_length
        """That of the whole body, where it is known."""
        if self._announced > limit:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def buffer(self, at_most: int) -> bool:
        """Read on until the body is whole. False when it is larger, or the budget has no room for it."""
        if self.is_whole or not self._may_buffer(at_most):
            return self.is_whole
        chunks, fits = [self.buffered] if self.buffered else [], True
        while fits and not self._content.at_eof() and self._size <= LARGE_BYTES:
            if self._announced <= LARGE_BYTES and self._reservation and self._reservation.is_budget_idle:
                # Fewer pauses in reading, at the price of a buffer that is not counted.
                self._content.set_read_chunk_size(self._size)
            chunks.append(await self._next_chunk())
            fits = self._may_buffer(at_most)
        self.buffered = b"".join(chunks)
        if fits and not self._content.at_eof():
            chunks.clear()
            growing = io.BytesIO(self.buffered)  # it grows in place, where a join needs twice the memory
            self.buffered = b""
            growing.seek(0, io.SEEK_END)
            while fits and not self._content.at_eof():
                growing.write(await self._next_chunk())
                fits = self._may_buffer(at_most)
            self.buffered = growing.getvalue()
        if fits:
            self.is_whole, self.length = True, len(self.buffered)
        return fits

    def _may_buffer(self, at_most: int) -> bool:
        if max(self._size, self._announced) > at_most:
            return False
        if self._reservation:
            self.found_no_room = not self._reservation.resize(self._size, self._announced)
        return not self.found_no_room

    async def pieces(self) -> AsyncIterator[bytes]:
        """The body, once: what is buffered, and then the rest as it arrives."""
        # One write would copy a large body whole, and hold up every other stream.
        for start in range(0, len(self.buffered), WRITE_BYTES):
            yield self.buffered[start : start + WRITE_BYTES]
            await asyncio.sleep(0)
        self.release()
        while not self._content.at_eof():
            yield await self._next_chunk()

    def release(self) -> None:
        self.buffered = b""
        if self._reservation:
            self._reservation.release()

    async def _next_chunk(self) -> bytes:
        try:
            if self._content.total_bytes > self._size or self._content.is_eof():  # no wait, so no timer
                chunk = await self._read()
            else:
                async with asyncio.timeout(self._idle_s):
                    chunk = await self._read()
        except TimeoutError:
            raise self._refuse(
                408, "upload_timeout", f"the request's body stalled for {self._idle_s:g} s"
            ) from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise self._refuse(
                400, "bad_framing", "the request's body is not framed as HTTP requires"
            ) from None
        self._size += len(chunk)
        if self._size > self._limit:
            raise self._too_large()
        return chunk

    async def _read(self) -> bytes:
        if not self._announced:  # its chunks may be tiny
            return await self._content.readany()
        return (await self._content.readchunk())[0]  # one read of the socket, where `readany` copies to join

    def _too_large(self) -> Refusal:
        return self._refuse(413, "request_too_large", f"the request is over the limit of {self._limit} bytes")

    def _refuse(self, status: int, code: str, message: str) -> Refusal:
        # Two objects: the one that is raised holds the frames that hold this upload, and must make no cycle.
        self.refusal = Refusal(status, code, message)
        return Refusal(status, code, message)
