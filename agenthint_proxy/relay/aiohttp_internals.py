"""All that leans on how aiohttp works inside. Check this file whenever its version is raised."""

import asyncio
import time
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from agenthint_proxy.config.keys import LARGE_BYTES
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.relay.upload import Upload

NEVER_S = 10**9


class ClientConnection(web.RequestHandler):
    """Says how long it has waited for a request. aiohttp's own timer would also close it under one."""

    __slots__ = ("head_began", "waiting_since")

    def __init__(self, server: web.Server, **options: Any) -> None:
        super().__init__(server, keepalive_timeout=NEVER_S, **options)
        self.waiting_since: float | None = None
        """When it was first seen to wait for its next request. The listener sets it."""
        self.head_began: float | None = time.monotonic()
        """Since when a request's head is owed: from connecting, or from the head's first byte."""

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._messages:
            self.waiting_since = self.head_began = None
        elif self._waiter and self.head_began is None and data.strip():
            self.head_began = time.monotonic()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own answer quotes the offending line, which may hold a key."""
        super().handle_error(request, status, exc)
        if status == 400:
            refusal = Refusal(400, "bad_request", "this is not valid HTTP, or its headers are past the limit")
        else:
            refusal = Refusal(status, "internal_error", "the request could not be served; see the log")
        response = refusal.response()
        response.force_close()
        return response


class UploadPayload(aiohttp.Payload):
    """Given plain bytes, aiohttp would keep them until the reply has ended."""

    _value: Upload
    _autoclose = True

    def __init__(self, upload: Upload) -> None:
        super().__init__(upload, content_type="application/octet-stream")
        self._size = len(upload.held) if upload.is_whole else None

    async def write(self, writer: AbstractStreamWriter) -> None:
        if self._consumed:  # aiohttp repeats a PUT when a pooled connection turns out to be closed
            raise ConnectionResetError
        self._consumed = True
        upload = self._value
        if upload.is_whole and len(upload.held) <= LARGE_BYTES:  # nearly every call
            await writer.write(upload.held)
            upload.release()
            return
        async for piece in upload.pieces():
            if piece:
                await writer.write(piece)
                del piece

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a relayed body is never decoded")


class ReplyBody:
    """After a malformed chunk aiohttp leaves its reader waiting for ever, and it takes a reset for an end."""

    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply
        protocol = reply.connection.protocol if reply.connection else None
        self._closed = None if protocol is None or reply.content.is_eof() else protocol.closed
        self._is_framed = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        if self._closed is None:
            self._fail()
        else:
            self._closed.remove_done_callback(_was_reset)  # a pooled connection needs it only once
            self._closed.add_done_callback(_was_reset)
            self._closed.add_done_callback(self._fail)

    async def read(self, wait: bool) -> bytes:
        """All that has arrived. aiohttp would hand over each HTTP chunk by itself, at several calls each."""
        content = self._reply.content
        arrived = getattr(content, "_buffer", None)  # a reply without a body has none
        while wait and not arrived and not content.is_eof() and content.exception() is None:
            await content._wait("read")  # noqa: SLF001
        if arrived and len(arrived) > 1:
            joined = b"".join(arrived)
            arrived.clear()
            arrived.append(joined)
        return content.read_nowait()

    def _fail(self, _: object = None) -> None:
        if not self._reply.content.is_eof():
            self._reply.content.set_exception(aiohttp.ClientPayloadError())

    @property
    def ended_by_reset(self) -> bool:
        closed = self._closed
        return not self._is_framed and closed is not None and closed.done() and _was_reset(closed)

    def release(self) -> None:
        if self._closed:
            self._closed.remove_done_callback(self._fail)
        self._reply.release()


def _was_reset(closed: "asyncio.Future[None]") -> bool:
    """Asking also keeps asyncio from reporting the exception as never retrieved."""
    return not closed.cancelled() and closed.exception() is not None


def response_with_held_head(
    request: web.BaseRequest, status: int, reason: str | None, headers: CIMultiDict[str]
) -> web.StreamResponse:
    """A streamed response. A chunked one sends its head with its first chunk, in one write."""
    if "Content-Length" in headers or request.version < aiohttp.HttpVersion11:
        return web.StreamResponse(status=status, reason=reason, headers=headers)
    response = web.Response(status=status, reason=reason, headers=headers)
    response.enable_chunked_encoding()
    return response


def close_after_reply(request: web.BaseRequest) -> None:
    """As if the client had asked for it, so that the reply's head warns the client off the connection."""
    request._message = request._message._replace(should_close=True)  # noqa: SLF001


def leave_without_writing() -> BaseException:
    """The one exception after which aiohttp adds nothing to a response."""
    return asyncio.CancelledError()
