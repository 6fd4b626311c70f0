"""A reply's way to the client: each read as it arrives, and an ending no tidier than the upstream's."""

import asyncio
import socket
import struct
from collections.abc import Callable

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.net.failures import Failed
from agenthint_proxy.observe.call import Barrier, CallObservation
from agenthint_proxy.relay.aiohttp_internals import SentResponse
from agenthint_proxy.relay.connection import UpstreamConnection
from agenthint_proxy.relay.headers import (
    LOCATIONS,
    NOT_DOWNSTREAM,
    NOT_TRAILING,
    as_chunk,
    as_text,
    encode_head,
    end_to_end,
    last_chunk,
)
from agenthint_proxy.relay.reply_parser import ReplyParser

RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Download:
    """Bytes are passed on from the upstream's read callback. The exchange's task sleeps through that.

    It wakes for the ending, and for a barrier: something to await before any more is written. The observation
    may ask for one, and a slow client causes one. The upstream is not read at a barrier.
    """

    _upstream: UpstreamConnection

    def __init__(self, request: web.BaseRequest, location_for_client: Callable[[str], str]) -> None:
        self._request, self._client = request, request.protocol
        self._location_for_client = location_for_client
        self.observation: CallObservation | None = None
        self.status = 0
        """Once it is set, the client gets the upstream's reply or a cut, and no answer of our own."""
        self._keeps_alive = self._is_chunked = self._ends_at_close = self._has_last_chunk = False
        self._unwritten = b""
        self._barrier: Barrier | None = None
        self._error: Exception | None = None
        self._woken: asyncio.Future[None] | None = None

    async def run(self, upstream: UpstreamConnection) -> web.StreamResponse:
        """Raises Failed for the upstream's side and ConnectionError for the client's."""
        self._upstream, upstream.on_news = upstream, self._on_news
        while True:
            if self._error:
                raise self._error
            if not self._barrier:
                self._advance()
            if self._barrier:
                upstream.pause_reading()
                await self._barrier()
                self._barrier = None
                upstream.resume_reading()
                self._write()
            elif self._has_last_chunk:
                return SentResponse(self._keeps_alive)
            elif upstream.reply.failure:
                raise Failed(upstream.reply.failure)
            else:
                self._woken = asyncio.get_running_loop().create_future()
                await self._woken

    def _on_news(self) -> None:
        if self._barrier or self._error:
            return
        try:
            self._advance()
        except Exception as error:
            self._error = error
        if self._barrier or self._error:
            self._upstream.pause_reading()
        elif not (self._has_last_chunk or self._upstream.reply.failure):
            return
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _advance(self) -> None:
        """Pass on what the parser has accepted, as far as the next barrier."""
        reply, observation = self._upstream.reply, self.observation
        if not self.status:
            if reply.interim:
                self._pass_on_interim(reply)
            if not reply.status:
                self._write()
                return
            self._begin(reply)
            if self._barrier:
                return
        if reply.body or reply.has_ended != self._has_last_chunk:
            chunk, self._has_last_chunk = b"".join(reply.body), reply.has_ended
            reply.body.clear()
            self._unwritten += as_chunk(chunk) if self._is_chunked else chunk
            if reply.has_ended and self._is_chunked:
                self._unwritten += last_chunk(reply.trailers)
            if observation and (barrier := observation.take(chunk, reply.has_ended)):
                self._barrier = barrier
                return
        self._write()

    def _pass_on_interim(self, reply: ReplyParser) -> None:
        """RFC 9110, 15.2. A gateway may send them to keep a client waiting. HTTP/1.0 has none."""
        if self._request.version >= HttpVersion11:
            for status, reason, headers in reply.interim:
                first_line = f"HTTP/1.1 {status} {as_text(reason)}"
                self._unwritten += encode_head(first_line, end_to_end(headers, NOT_TRAILING).items())
        reply.interim.clear()

    def _begin(self, reply: ReplyParser) -> None:
        """The head waits for the first chunk only if that has come in the same read."""
        headers, is_modern = self._headers_for_client(reply), self._request.version >= HttpVersion11
        self._keeps_alive = self._request.keep_alive
        if reply.has_body and "Content-Length" not in headers:
            if is_modern:
                self._is_chunked, headers["Transfer-Encoding"] = True, "chunked"
            else:
                self._ends_at_close, self._keeps_alive = True, False
        if self._keeps_alive != is_modern:
            headers["Connection"] = "keep-alive" if self._keeps_alive else "close"
        first_line = f"HTTP/1.{is_modern:d} {reply.status} {as_text(reply.reason)}"
        self._unwritten += encode_head(first_line, headers.items())
        self.status = reply.status
        if self.observation:
            self._barrier = self.observation.reply_started(reply.status, reply.headers)

    def _headers_for_client(self, reply: ReplyParser) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers, NOT_DOWNSTREAM)
        for name in LOCATIONS:
            if name in headers:
                headers[name] = self._location_for_client(headers[name])
        if reply.status == 204 and headers.get("Content-Length", "0") != "0":
            del headers["Content-Length"]  # a lax client would wait for that body
        if self.observation and self.observation.session_id:
            headers[SESSION_HEADER] = self.observation.session_id
        return headers

    def _write(self) -> None:
        """The observation reads afterwards, so that its reading adds nothing to the wait."""
        if self._unwritten:
            transport = self._client.transport
            if transport is None or transport.is_closing():
                raise ConnectionResetError
            transport.write(self._unwritten)
            self._unwritten = b""
            if self._client.writing_paused and not self._has_last_chunk:
                self._barrier = self._request.writer.drain
        if self.observation and self.observation.has_news:
            self.observation.read()

    def cut(self) -> None:
        """Close without the last chunk. A tidy ending would pass a broken reply off as whole."""
        transport = self._client.transport
        if transport is None or transport.is_closing():
            return
        if self._ends_at_close:  # only a reset tells this client that the reply is not whole
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        transport.close()
