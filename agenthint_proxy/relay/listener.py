"""The listening socket and its connections."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import web
from yarl import URL

from agenthint_proxy.config.addresses import url_of
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.net.binding import BACKLOG, explaining_bind_errors
from agenthint_proxy.net.outbound import BAD_ENVIRONMENT
from agenthint_proxy.net.proxies import proxy_for
from agenthint_proxy.relay.aiohttp_internals import ClientConnection
from agenthint_proxy.relay.silent_connections import CHECK_EVERY, SilentConnections, close_unless_in_use
from agenthint_proxy.telemetry.logs import Log

READ_BUFFER_BYTES = 256 * KIB  # a connection is paused at twice this
DRAIN_POLL_S = 0.02

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener:
    def __init__(self, handler: Handler, config: Config, log: Log) -> None:
        self._server = web.Server(handler, handler_cancellation=True)
        self._config, self._logger = config, log.library_logger()
        self._silent, self._accepted = SilentConnections(config.limits, log), 0

    @classmethod
    async def open(
        cls, handler: Handler, config: Config, log: Log, bound: socket.socket | None
    ) -> "Listener":
        """On the configured address, unless it is given a socket that is already `bound`."""
        self = cls(handler, config, log)
        await self._listen(bound)
        return self

    async def _listen(self, bound: socket.socket | None) -> None:
        loop, host, port = asyncio.get_running_loop(), self._config.host, self._config.port
        with explaining_bind_errors(host, port):
            if bound:
                self._sockets = await loop.create_server(self._accept, sock=bound.dup(), backlog=BACKLOG)
            else:
                self._sockets = await loop.create_server(self._accept, host, port, backlog=BACKLOG)
        self._bound = [listening.getsockname()[:2] for listening in self._sockets.sockets]
        self.url = url_of(*self._bound[0])
        self._sweeping = asyncio.create_task(self._sweep())

    @property
    def _connections(self) -> list[ClientConnection]:
        return cast(list[ClientConnection], self._server.connections)

    def _accept(self) -> ClientConnection:
        self._accepted += 1
        if self._accepted % CHECK_EVERY == 0:
            self._silent.make_room(self._connections)
        limits = self._config.limits
        return ClientConnection(
            self._server,
            loop=asyncio.get_running_loop(),
            auto_decompress=False,
            access_log=None,
            logger=self._logger,
            read_bufsize=READ_BUFFER_BYTES,
            max_line_size=limits.max_header_bytes,
            max_field_size=limits.max_header_bytes,
            max_headers=limits.max_headers,
        )

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._silent.interval_s)
            self._silent.close_overdue(self._connections)

    async def refuse_loop(self, upstream: str) -> None:
        try:
            hops = {"the upstream": URL(upstream), "HTTP(S)_PROXY": proxy_for(URL(upstream))}
        except ValueError:
            raise ConfigError(BAD_ENVIRONMENT) from None
        for name, hop in hops.items():
            if hop and await self._is_reached_by(hop):
                raise ConfigError(f"{name} leads back to this proxy, so calls would go round in a loop")

    async def _is_reached_by(self, url: URL) -> bool:
        addresses = [address for address, port in self._bound if port == url.port]
        with contextlib.suppress(OSError):
            found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port) if addresses else []
            return any(_reaches(str(entry[4][0]), address) for entry in found for address in addresses)
        return False

    async def close(self, is_busy: Callable[[], object], grace_s: float, linger_s: float = 0) -> None:
        """Stop listening, give open calls their time, then cut whatever is left.

        An agent may send its next call just as a reply ends, so idle connections get `linger_s` for that.
        """
        self._sockets.close()
        self._sweeping.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                await self._close_when_quiet(is_busy, linger_s)
        self._server.pre_shutdown()
        await self._server.shutdown(DRAIN_POLL_S)

    async def _close_when_quiet(self, is_busy: Callable[[], object], linger_s: float) -> None:
        busy_at, has_closed_idle = time.monotonic(), False
        while self._connections:
            if is_busy() or self._has_unsent_bytes():
                busy_at, has_closed_idle = time.monotonic(), False
            elif has_closed_idle:  # and no request had just arrived on one of them
                return
            elif time.monotonic() - busy_at >= linger_s:
                for connection in self._connections:
                    if connection.is_waiting:
                        close_unless_in_use(connection)
                has_closed_idle = True
            await asyncio.sleep(DRAIN_POLL_S)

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
