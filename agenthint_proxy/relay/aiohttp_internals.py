"""All that leans on how aiohttp works inside. Check this file whenever its version is raised."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web
from yarl import URL

from agenthint_proxy.net.refusal import Refusal

NEVER_S = 10**9


class ClientConnection(web.RequestHandler):
    """Says how long it has waited for a request. aiohttp's own timer would also close it under one."""

    __slots__ = ("_options", "destination", "head_began", "is_being_stopped", "on_lost", "waiting_since")

    def __init__(self, server: web.Server, **options: Any) -> None:
        super().__init__(server, keepalive_timeout=NEVER_S, **options)
        self._options = options
        self.destination: tuple[URL, URL | None, object] | None = None
        """Inside a tunnel that is read: the origin that it leads to, any proxy on the way, and who asked."""
        self.on_lost: Callable[[], None] | None = None
        self.waiting_since: float | None = None
        """When it was first seen to wait for its next request. The listener sets it."""
        self.head_began: float | None = time.monotonic()
        """Since when a request's head is owed: from connecting, or from the head's first byte."""
        self.is_being_stopped = False

    async def shutdown(self, timeout: float | None = 15.0) -> None:
        self.is_being_stopped = True
        await super().shutdown(timeout)

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._messages:
            self.waiting_since = self.head_began = None
        elif self._waiter and self.head_began is None and data.strip():
            self.head_began = time.monotonic()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_lost:
            self.on_lost()

    def successor(self) -> "ClientConnection":
        """A new one of the same server."""
        assert self._manager
        return ClientConnection(self._manager, **self._options)

    def give_up_transport(self) -> asyncio.Transport:
        """The transport stays open. The handler is cancelled, and must leave without writing."""
        transport, self.transport = self.transport, None
        if transport is None:
            raise leave_without_writing()
        self.connection_lost(None)
        return transport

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


class SentResponse(web.StreamResponse):
    """Stands for a reply that has been written to the client's transport. aiohttp adds nothing to it."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.drain()  # or the replies to a client that only sends would pile up

    async def write_eof(self, data: bytes = b"") -> None:
        pass


def was_cut_by_stopping(request: web.BaseRequest) -> bool:
    """A handler is cancelled in the same way when the proxy stops as when the client leaves."""
    return isinstance(request.protocol, ClientConnection) and request.protocol.is_being_stopped


def close_after_reply(request: web.BaseRequest) -> None:
    """As if the client had asked for it, so that the reply's head warns the client off the connection."""
    request._message = request._message._replace(should_close=True)  # noqa: SLF001


def leave_without_writing() -> BaseException:
    """The one exception after which aiohttp adds nothing to a response."""
    return asyncio.CancelledError()
