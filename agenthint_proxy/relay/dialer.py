"""Opens connections to one upstream: DNS, TCP, any proxy, and TLS."""

import asyncio
import math
import socket
import time
from collections import deque

import aiohappyeyeballs
from yarl import URL

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.net import failures, outbound
from agenthint_proxy.net.failures import Failed
from agenthint_proxy.relay.connection import UpstreamConnection, abort
from agenthint_proxy.relay.headers import encode_head
from agenthint_proxy.relay.reply_parser import ReplyParser

KEEP_ADDRESSES_S = 10
NEXT_ADDRESS_AFTER_S = 0.25  # RFC 8305: an address that hangs, as IPv6 often does, is raced by the next


class Addresses:
    """Those of one host. Connections that are opened together share a lookup, and take them in turns."""

    def __init__(self, url: URL) -> None:
        self._host, self._port = url.raw_host, url.port
        self._found: deque[aiohappyeyeballs.AddrInfoType] = deque()
        self._found_at = -math.inf
        self._lookup: asyncio.Task[Exception | None] | None = None

    async def in_turn(self) -> list[aiohappyeyeballs.AddrInfoType]:
        if time.monotonic() - self._found_at > KEEP_ADDRESSES_S:
            if self._lookup is None or self._lookup.done():
                self._lookup = asyncio.create_task(self._look_up())
            if error := await asyncio.shield(self._lookup):
                raise error
        addresses = list(self._found)
        self._found.rotate(-1)
        return addresses

    async def _look_up(self) -> Exception | None:
        """The error is returned, since every caller may have left by then."""
        loop = asyncio.get_running_loop()
        try:
            self._found = deque(await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            return error
        self._found_at = time.monotonic()
        return None


def proxy_headers(proxy: URL | None) -> dict[str, str]:
    credentials = outbound.without_credentials(proxy)[1] if proxy else None
    return {"Proxy-Authorization": credentials} if credentials else {}


class Dialer:
    """Raises OSError, when made, if SSL_CERT_FILE is unusable."""

    def __init__(self, url: URL, proxy: URL | None, limits: Limits) -> None:
        self._url, self._limits, self._timeout_s = url, limits, limits.connect_timeout_ms / 1000
        self._proxy, self.proxy_headers = proxy, proxy_headers(proxy)
        self.asks_proxy = proxy is not None and url.scheme == "http"
        """Each request is addressed to the proxy. For https it is only asked for a tunnel."""
        self._addresses = Addresses(proxy or url)
        self._tls = outbound.trust_for(url, proxy)

    async def connect(self, reply: ReplyParser) -> UpstreamConnection:
        """A new connection, which expects `reply`. Raises Failed."""
        connection = UpstreamConnection(reply)
        connection.attach(*await self.open(connection))
        return connection

    async def open(self, protocol: asyncio.Protocol) -> tuple[asyncio.Transport, asyncio.Transport]:
        """The transport for `protocol`, and the one under any layers of TLS. Raises Failed."""
        try:
            async with asyncio.timeout(self._timeout_s):
                return await self._open(protocol)
        except TimeoutError:
            raise Failed(failures.CONNECT_TIMEOUT) from None

    async def _open(self, connection: asyncio.Protocol) -> tuple[asyncio.Transport, asyncio.Transport]:
        # Only the topmost layer is given `connection`, so nothing said beneath TLS can pass for the reply.
        tcp = transport = await self._open_tcp(asyncio.Protocol() if self._tls else connection)
        try:
            if self._proxy and self._proxy.scheme == "https":
                above = connection if self.asks_proxy else asyncio.Protocol()
                transport = await self._start_tls(transport, above, self._proxy)
            if self._url.scheme == "https":
                if self._proxy:
                    await self._open_tunnel(transport)
                transport = await self._start_tls(transport, connection, self._url)
        except BaseException:
            abort(tcp)
            raise
        return transport, tcp

    async def _open_tcp(self, protocol: asyncio.Protocol) -> asyncio.Transport:
        try:
            opened = await aiohappyeyeballs.start_connection(
                await self._addresses.in_turn(),
                happy_eyeballs_delay=NEXT_ADDRESS_AFTER_S,
                socket_factory=outbound.socket_with_keepalive,
            )
            tcp, _ = await asyncio.get_running_loop().create_connection(lambda: protocol, sock=opened)
        except TimeoutError:
            raise
        except (OSError, UnicodeError, RuntimeError) as error:  # the last is uvloop's
            error.__traceback__ = None  # a shared lookup keeps its error, which must not keep this call
            if failures.is_out_of_files(error):
                raise Failed(failures.OUT_OF_FILES) from None
            raise Failed(
                failures.PROXY_UNREACHABLE if self._proxy else failures.of_connecting(error)
            ) from None
        return tcp

    async def _start_tls(
        self, beneath: asyncio.Transport, protocol: asyncio.Protocol, peer: URL
    ) -> asyncio.Transport:
        assert self._tls is not None
        name, transport = (peer.raw_host or "").rstrip("."), None
        try:
            if not beneath.is_closing():
                transport = await asyncio.get_running_loop().start_tls(
                    beneath,
                    protocol,
                    self._tls,
                    server_hostname=name,
                    ssl_handshake_timeout=2 * self._timeout_s,
                )
        except OSError as error:
            failure = failures.of_handshake(error)
            raise Failed(failures.at_proxy(failure) if peer is self._proxy else failure) from None
        if transport is None:
            raise Failed(failures.DISCONNECTED)
        return transport

    async def _open_tunnel(self, transport: asyncio.Transport) -> None:
        if transport.is_closing():
            raise Failed(failures.PROXY_UNREACHABLE)
        reply, answered = ReplyParser(self._limits, head_only=True), asyncio.Event()
        asking = UpstreamConnection(reply)
        asking.on_news = answered.set
        transport.set_protocol(asking)
        target = f"{self._url.host_subcomponent}:{self._url.port}"
        transport.write(
            encode_head(f"CONNECT {target} HTTP/1.1", [("Host", target), *self.proxy_headers.items()])
        )
        while not (reply.has_ended or reply.failure):
            await answered.wait()
            answered.clear()
        if reply.failure:
            raise Failed(failures.at_proxy(reply.failure))
        if not 200 <= reply.status < 300:
            raise Failed(failures.proxy_refused(reply.status))
