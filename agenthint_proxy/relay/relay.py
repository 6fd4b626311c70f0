"""One request's way to the upstream, and its reply's way back."""

import asyncio
import secrets
import warnings
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.apis import api_at
from agenthint_proxy.config.keys import KIB, LARGE_BYTES, Limits
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.net import outbound
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import CallObservation, Observer
from agenthint_proxy.relay.download import pass_on
from agenthint_proxy.relay.headers import NOT_UPSTREAM, end_to_end
from agenthint_proxy.relay.routes import Routes, not_a_forward_proxy
from agenthint_proxy.relay.upload import Upload, in_slices

HELD_BYTES = 64 * KIB  # of a request that is not a model call
UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError, aiohttp.http.HttpProcessingError)

# The body is already in memory, and one write is the cheapest way to send it.
warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)


class Relay:
    def __init__(self, routes: Routes, limits: Limits, observer: Observer) -> None:
        self._routes, self._limits, self._observer = routes, limits, observer
        self._via = f"1.1 agenthint-{secrets.token_hex(4)}"
        self._client = outbound.client_for(
            routes.upstream,
            limits,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(
                connect=limits.connect_timeout_ms / 1000, sock_read=limits.upstream_idle_ms / 1000 or None
            ),
        )
        self.open_requests = 0

    async def close(self) -> None:
        await self._client.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Raises Refusal while nothing has been sent to the client."""
        if request.method == "CONNECT":
            raise not_a_forward_proxy()
        route = self._routes.route(request.raw_path)
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise Refusal(426, "websocket_not_supported", "WebSocket is not relayed; use HTTP")
        headers = self._upstream_headers(request)
        api = api_at(route.path) if request.method == "POST" else None
        limits, observation = self._limits, None
        self.open_requests += 1
        try:
            upload = Upload(request, limits.max_request_bytes, limits.upload_idle_ms)
            body = await upload.hold(limits.max_inspect_bytes if api else HELD_BYTES)
            if api and (
                observation := await self._observer.observe(api, request.headers, body, route.session_id)
            ):
                for name, value in observation.headers.items():
                    headers.setdefault(name, value)
            reply = await self._send(request.method, route.url, headers, body, upload)
            del body  # a stream may stay open for minutes
            try:
                response = await pass_on(request, reply, observation)
            except UPSTREAM_ERRORS:
                self._cut(request, observation)
                raise asyncio.CancelledError from None  # the one way to leave without aiohttp writing more
            finally:
                reply.release()  # an unfinished reply's connection is closed, which stops the model
            if observation:
                observation.end()
            return response
        except Refusal as refusal:
            if observation:
                observation.end(Outcome.FAILED)
                refusal.headers = {SESSION_HEADER: observation.session_id} if observation.session_id else None
            raise
        finally:
            self.open_requests -= 1
            if observation:
                observation.end(Outcome.ABANDONED)

    def _upstream_headers(self, request: web.BaseRequest) -> CIMultiDict[str]:
        headers = end_to_end(request.headers, NOT_UPSTREAM)
        if self._routes.credentials:
            headers.setdefault("Authorization", self._routes.credentials)
        # A request that was meant for the upstream and came here may be our own, sent round by a
        # forwarded port. It gets a mark, and is refused if it comes again.
        via = headers.getall("Via", ())
        if any(self._via in value for value in via):
            raise Refusal(502, "upstream_loop", "the upstream leads back to this proxy")
        if request.headers.get("Host") == self._routes.authority and request.raw_path.startswith("/"):
            headers.add("Via", self._via)
        return headers

    async def _send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | None, upload: Upload
    ) -> aiohttp.ClientResponse:
        data: bytes | AsyncIterator[bytes | memoryview] | None = (
            upload.stream() if body is None else body or None
        )
        if body and len(body) > LARGE_BYTES:
            data, headers["Content-Length"] = in_slices(body), str(len(body))
        try:
            return await self._client.request(method, url, headers=headers, data=data, allow_redirects=False)
        except UPSTREAM_ERRORS as error:
            raise upload.refusal or self._upstream_failure(error) from None

    def _upstream_failure(self, error: Exception) -> Refusal:
        code, cause = outbound.explain(error)
        upstream = self._routes.upstream
        if code == "connect_error" and outbound.is_loopback(upstream.host or ""):
            cause += "; in a container, localhost is the container and the host is host.docker.internal"
        status = 504 if isinstance(error, TimeoutError) else 502
        return Refusal(status, f"upstream_{code}", f"upstream {upstream.origin()}: {cause}")

    def _cut(self, request: web.BaseRequest, observation: CallObservation | None) -> None:
        """Close without the last chunk. A tidy ending would pass a broken reply off as whole."""
        transport = request.transport
        if transport is None or transport.is_closing():  # it is the client that has gone
            return
        transport.close()
        self._observer.counters.relay_errors["upstream_cut"] += 1
        self._observer.log("warning", "the upstream broke off a reply")
        if observation:
            observation.end(Outcome.FAILED)
