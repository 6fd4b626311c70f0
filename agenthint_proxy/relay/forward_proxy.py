"""How `run` gets into its command's path: as the HTTP proxy of that command, and of nobody else.

The command names the destination, and each request goes there, by the proxy that it would have used alone.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from aiohttp import BasicAuth, web
from yarl import URL

from agenthint_proxy.agents import codex
from agenthint_proxy.apis import api_at
from agenthint_proxy.net.failures import Failed
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.proxies import is_loopback, proxy_for
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.net.tasks import cancel
from agenthint_proxy.relay.aiohttp_internals import ClientConnection, leave_without_writing
from agenthint_proxy.relay.dialer import Dialer, proxy_headers
from agenthint_proxy.relay.headers import decode_headers, encode_head
from agenthint_proxy.relay.interception import NOT_A_MODEL_HOST, Client, Destination, Interception
from agenthint_proxy.relay.relay import asks_for_websocket, no_websocket
from agenthint_proxy.relay.relays import Relays
from agenthint_proxy.relay.tunnel import TunnelEnd, join

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
HANGING_UP_S = 1  # Node checks a certificate after the handshake, and refuses it by hanging up
ROUTINE_FOR_TOOLS = ("not_the_command", "no_tunnel")
"""Refusals that say nothing of model calls. git, for one, gives its password only when it is asked."""


class ForwardProxy:
    def __init__(self, forwarding: Forwarding, relays: Relays) -> None:
        self._forwarding, self._relays = forwarding, relays
        self.interception = Interception(forwarding, relays.limits)
        self.on_failed_call: Callable[[Refusal], None] = lambda _: None
        self._tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await cancel(*self._tasks)
        await self.interception.close()

    def takes(self, request: web.BaseRequest) -> bool:
        return bool(_connection_of(request).destination) or not request.raw_path.startswith("/")

    async def handle(
        self, request: web.BaseRequest, serve: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """`serve` answers what is addressed to this proxy itself. Raises Refusal."""
        if opened := _connection_of(request).destination:
            origin, proxy, client = opened
            self.interception.trusting.add((origin, client))
            if not request.raw_path.startswith("/"):
                raise Refusal(400, "bad_request", "a request in a tunnel names only a path")
            return await self._relay(request, Destination(origin, proxy), request.raw_path)
        user, url = await self._user_of(request), _url_of(request)
        if _is_for_us(url, request):
            if request.method == "CONNECT":
                raise self._open(request, None)
            return await serve(request.clone(rel_url=URL(url.raw_path_qs, encoded=True)))
        proxy = self._forwarding.proxy_for(user, url) if user else proxy_for(url)
        destination = Destination(url.origin(), proxy)
        if request.method == "CONNECT":
            return await self._connect(request, destination, may_open=bool(user))
        if url.scheme == "https" and not await self.interception.can_read(destination):
            # Only our hook in Node asks so. It then makes the call by itself.
            return web.Response(status=421, headers={"X-Agenthint-Declined": "1"})
        return await self._relay(request, destination, url.raw_path_qs)

    async def _user_of(self, request: web.BaseRequest) -> str | None:
        """None for a browser of the command's, which takes our address from the variables but no password."""
        with contextlib.suppress(ValueError):
            given = BasicAuth.decode(request.headers.get("Proxy-Authorization", ""))
            if self._forwarding.admits(given.login, given.password):
                return str(given.login)
        is_browser = request.headers.get("User-Agent", "").startswith("Mozilla/")
        if is_browser and await asyncio.to_thread(_is_a_descendants, request.get_extra_info("peername")):
            return None
        challenge = {"Proxy-Authenticate": 'Basic realm="agenthint-proxy run"'}
        raise Refusal(407, "not_the_command", "only the command that `run` started is served", challenge)

    def _is_model_path(self, origin: URL, path: str) -> bool:
        """At an unknown host the ending is not enough: an MCP server, for one, has a /messages too."""
        is_likely = origin in self._forwarding.model_origins or "/v1/" in path or "/chat/" in path
        return is_likely and api_at(path) is not None

    async def _relay(self, request: web.BaseRequest, to: Destination, path: str) -> web.StreamResponse:
        is_model_path = self._is_model_path(to.origin, path.partition("?")[0])
        if asks_for_websocket(request):
            # Codex takes a 426 as a cue to use HTTP. Any other client would fail on it.
            falls_back = request.headers.get("User-Agent", "").lower().startswith(codex.AGENT.user_agents)
            if is_model_path and falls_back:
                return no_websocket().response()
            if is_model_path:
                self.interception.note_unread(to.origin, "they went over a WebSocket")
            return await self._upgrade(request, to, path)
        url = URL(f"{to.origin}{path}", encoded=True)
        is_model_call = is_model_path and request.method == "POST"
        relay = self._relays.at(url, to.proxy, is_model_call)
        try:
            return await relay.handle(request, url)
        except Refusal as refusal:
            if not refusal.is_upstreams_fault:
                raise
            if is_model_call:
                self.on_failed_call(refusal)
            # A 502 would pass for the server's answer, and a program may fall back only if it gets none.
            _connection_of(request).force_close()
            raise leave_without_writing() from None

    async def _connect(self, request: web.BaseRequest, to: Destination, may_open: bool) -> web.StreamResponse:
        origin = self._forwarding.model_origin(to.origin) if may_open else None
        if not origin:
            self.interception.note_unread(to.origin, NOT_A_MODEL_HOST)
        elif origin.scheme == "http" or (
            self.interception.would_trust_us(_client_of(request), origin)
            and await self.interception.can_read(Destination(origin, to.proxy))
        ):
            raise self._open(request, Destination(origin, to.proxy))
        far = await self._dial(Destination(to.proxy or to.origin, None))
        near = TunnelEnd().take(_connection_of(request).give_up_transport())
        if to.proxy:  # its answer is the client's answer
            far.writer.write(_head(request, request.raw_path, proxy_headers(to.proxy)))
        else:
            near.writer.write(ESTABLISHED)
        self._start(join(near, far))
        raise leave_without_writing()

    async def _upgrade(self, request: web.BaseRequest, to: Destination, path: str) -> web.StreamResponse:
        far = await self._dial(to)
        if to.proxy and to.origin.scheme == "http":
            far.writer.write(_head(request, f"{to.origin}{path}", proxy_headers(to.proxy)))
        else:
            far.writer.write(_head(request, path, {}))
        self._start(join(TunnelEnd().take(_connection_of(request).give_up_transport()), far))
        raise leave_without_writing()

    async def _dial(self, to: Destination) -> TunnelEnd:
        end = TunnelEnd()
        try:
            transport, _ = await Dialer(to.origin, to.proxy, self._relays.limits).open(end)
        except Failed as failed:
            raise Refusal(502, "no_tunnel", f"{to.origin.host}: {failed.failure.cause}") from None
        return end.take(transport)

    def _open(self, request: web.BaseRequest, to: Destination | None) -> BaseException:
        """The socket becomes a new connection, for `to` or else for ourselves. Returns what to leave with."""
        outer = _connection_of(request)
        inner, transport = outer.successor(), outer.give_up_transport()
        client, plain = _client_of(request), transport.get_extra_info("socket").dup()
        inner.destination = (*to, client) if to else None
        transport.close()
        self._start(self._accept(plain, inner, to.origin if to else URL(), client))
        return leave_without_writing()

    async def _accept(
        self, plain: socket.socket, connection: ClientConnection, origin: URL, client: Client
    ) -> None:
        loop, certify, began = asyncio.get_running_loop(), self._forwarding.certify, time.monotonic()
        tls = certify(origin.raw_host or "") if certify and origin.scheme == "https" else None

        def ended() -> None:
            is_sudden = time.monotonic() - began < HANGING_UP_S
            if tls and is_sudden and (origin, client) not in self.interception.trusting:
                self.interception.note_distrust(client, origin)

        connection.on_lost = ended
        try:
            plain.send(ESTABLISHED)
            await loop.connect_accepted_socket(lambda: connection, plain, ssl=tls)
        except ssl.SSLError:
            self.interception.note_distrust(client, origin)
        except OSError:
            ended()

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._tasks.discard)


def _connection_of(request: web.BaseRequest) -> ClientConnection:
    return cast(ClientConnection, request.protocol)


def _client_of(request: web.BaseRequest) -> Client:
    return Client(tuple(name.lower() for name in request.headers), request.headers.get("User-Agent", ""))


def _url_of(request: web.BaseRequest) -> URL:
    target = f"http://{request.raw_path}" if request.method == "CONNECT" else request.raw_path
    with contextlib.suppress(ValueError):
        url = URL(target, encoded=True)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise Refusal(400, "bad_request", "the request names no http or https address")


def _is_for_us(url: URL, request: web.BaseRequest) -> bool:
    address, port = request.get_extra_info("sockname", ("", 0))[:2]
    return url.port == port and (url.host == address or is_loopback(url.host or ""))


def _is_a_descendants(peer: tuple[str, int] | None) -> bool:
    """Whether a process below this one has the socket at this address."""
    import psutil  # here, as `serve` has no use for it

    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if peer and any(each.laddr == peer[:2] for each in process.net_connections("tcp")):
                return True
    return False


def _head(request: web.BaseRequest, target: str, added: dict[str, str]) -> bytes:
    headers = decode_headers(request.raw_headers)
    headers.popall("Proxy-Authorization", None)
    return encode_head(f"{request.method} {target} HTTP/1.1", [*headers.items(), *added.items()])
