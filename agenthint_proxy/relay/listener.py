"""The listening socket and its connections."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from yarl import URL

from agenthint_proxy.config.environment import reachable
from agenthint_proxy.config.keys import MIB, Config
from agenthint_proxy.config.loading import ConfigError
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.telemetry.logs import Log

BACKLOG = 4096
DRAIN_POLL_S = 0.02

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class _Connection(web.RequestHandler):
    __slots__ = ()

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


class Listener:
    def __init__(self, server: web.Server, sockets: asyncio.Server) -> None:
        self._server, self._sockets = server, sockets
        self._bound = [listening.getsockname()[:2] for listening in sockets.sockets]
        address, port = self._bound[0]
        self.url = str(URL.build(scheme="http", host=reachable(address), port=port))

    @classmethod
    async def open(cls, handler: Handler, config: Config, log: Log) -> "Listener":
        loop, limits, host = asyncio.get_running_loop(), config.limits, config.host.strip("[]")
        server = web.Server(handler, handler_cancellation=True)
        connection = partial(
            _Connection,
            server,
            loop=loop,
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
            logger=log.library_logger(),
            read_bufsize=MIB,
            max_line_size=limits.max_header_bytes,
            max_field_size=limits.max_header_bytes,
            max_headers=limits.max_headers,
        )
        try:
            return cls(server, await loop.create_server(connection, host, config.port, backlog=BACKLOG))
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            if number == errno.EADDRINUSE:
                raise ConfigError(
                    f"port {config.port} is already in use on {host}; choose another with --port"
                ) from None
            cause = os.strerror(number).lower() if number in errno.errorcode else "no such address"
            raise ConfigError(f"cannot listen on {host} port {config.port}: {cause}") from None

    async def is_reached_by(self, url: URL) -> bool:
        addresses = [address for address, port in self._bound if port == url.port]
        with contextlib.suppress(OSError):
            found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port) if addresses else []
            return any(_reaches(str(entry[4][0]), address) for entry in found for address in addresses)
        return False

    async def close(self, is_busy: Callable[[], object], grace_s: float) -> None:
        """Stop listening, give open calls their time, then cut whatever is left."""
        self._sockets.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                while is_busy() or self._has_unsent_bytes():
                    await asyncio.sleep(DRAIN_POLL_S)
        self._server.pre_shutdown()
        await self._server.shutdown(DRAIN_POLL_S)

    def _has_unsent_bytes(self) -> bool:
        return any(
            each.transport and each.transport.get_write_buffer_size() for each in self._server.connections
        )


def _reaches(target: str, bound: str) -> bool:
    """Whether a connection to `target` arrives at a socket bound to `bound`."""
    going, listening = ipaddress.ip_address(target), ipaddress.ip_address(bound)
    if going == listening or (going.is_unspecified and listening.is_loopback):
        return True
    if not listening.is_unspecified:
        return False
    with socket.socket(socket.AF_INET6 if going.version == 6 else socket.AF_INET) as probe:
        try:
            probe.bind((target, 0))  # only an address of this machine can be bound
        except OSError:
            return False
    return True
