"""Turns away what cannot be relayed, and starts an exchange for everything else."""

import secrets

from aiohttp import web
from multidict import CIMultiDict

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.exchange import Exchange
from agenthint_proxy.relay.headers import NOT_UPSTREAM, end_to_end
from agenthint_proxy.relay.routes import Routes, not_a_forward_proxy
from agenthint_proxy.relay.upstream import Upstream


class Relay:
    def __init__(self, routes: Routes, limits: Limits, observer: Observer) -> None:
        self._routes, self._observer = routes, observer
        self._upstream = Upstream(routes.upstream, limits)
        self._via = f"1.1 agenthint-{secrets.token_hex(4)}"
        self.open_requests = 0

    async def close(self) -> None:
        await self._upstream.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Raises Refusal while nothing has been sent to the client."""
        if request.method == "CONNECT":
            raise not_a_forward_proxy()
        route = self._routes.route(request.raw_path)
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise Refusal(426, "websocket_not_supported", "WebSocket is not relayed; use HTTP")
        headers = self._upstream_headers(request)
        self.open_requests += 1
        try:
            return await Exchange(request, self._routes, route, self._upstream, self._observer).run(headers)
        finally:
            self.open_requests -= 1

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
