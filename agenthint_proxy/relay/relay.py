"""Relays to one upstream: turns away what cannot be relayed, and starts an exchange for the rest."""

from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from agenthint_proxy.config.keys import Config
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.exchange import Exchange
from agenthint_proxy.relay.headers import NOT_UPSTREAM, decode_headers, end_to_end
from agenthint_proxy.relay.routes import Routes
from agenthint_proxy.relay.upstream import Upstream
from agenthint_proxy.telemetry.health import UpstreamHealth


class Relay:
    def __init__(
        self, routes: Routes, config: Config, observer: Observer, health: UpstreamHealth, via: str
    ) -> None:
        self.routes, self.config, self.health = routes, config, health
        self._observer, self._via = observer, via
        self._upstream = Upstream(routes.upstream, config.limits)
        self.open_requests = 0

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.health.name,
            "url": self.routes.describe(),
            "path": f"{self.routes.prefix}/v1",
            **self.health.describe(),
            "enabled": self.config.enabled,
            "dialect": self.config.dialect,
            "router": self.config.router,
            "strict_priority": self._observer.composer.strict_status,
        }

    async def close(self) -> None:
        await self._upstream.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Raises Refusal while nothing has been sent to the client."""
        route = self.routes.route(request.raw_path)
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise Refusal(426, "websocket_not_supported", "WebSocket is not relayed; use HTTP")
        headers = self._upstream_headers(request)
        exchange = Exchange(request, self.routes, route, self._upstream, self._observer, self.health)
        self.open_requests += 1
        try:
            return await exchange.run(headers)
        finally:
            self.open_requests -= 1

    def _upstream_headers(self, request: web.BaseRequest) -> CIMultiDict[str]:
        headers = end_to_end(decode_headers(request.raw_headers), NOT_UPSTREAM)
        if self.routes.credentials:
            headers.setdefault("Authorization", self.routes.credentials)
        # A request that was meant for the upstream and came here may be our own, sent round by a
        # forwarded port. It gets a mark, and is refused if it comes again.
        via = headers.getall("Via", ())
        if any(self._via in value for value in via):
            raise Refusal(502, "upstream_loop", "the upstream leads back to this proxy")
        if request.headers.get("Host") == self.routes.authority and request.raw_path.startswith("/"):
            headers.add("Via", self._via)
        return headers
