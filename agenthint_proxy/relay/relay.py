"""Relays to one upstream: turns away what cannot be relayed, and starts an exchange for the rest."""

from typing import Any

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agenthint_proxy.apis import api_at
from agenthint_proxy.config.keys import Config
from agenthint_proxy.net.forwarding import KeyFilter
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.exchange import Exchange
from agenthint_proxy.relay.headers import NOT_UPSTREAM, decode_headers, end_to_end
from agenthint_proxy.relay.routes import Routes
from agenthint_proxy.relay.upstream import UpstreamClient
from agenthint_proxy.telemetry.health import UpstreamHealth


def asks_for_websocket(request: web.BaseRequest) -> bool:
    return "websocket" in request.headers.get("Upgrade", "").lower()


def no_websocket() -> Refusal:
    return Refusal(426, "websocket_not_supported", "WebSocket is not relayed; use HTTP")


class Relay:
    def __init__(
        self,
        routes: Routes,
        proxy: URL | None,
        config: Config,
        observer: Observer,
        health: UpstreamHealth,
        via: str,
    ) -> None:
        self.routes, self.config, self.health = routes, config, health
        self._observer, self._via = observer, via
        self._upstream = UpstreamClient(routes.upstream, proxy, config.limits)
        self.filter_keys: KeyFilter | None = None
        self.serves_models, self.open_requests = True, 0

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
            **({"schedule": gate.describe()} if (gate := self._observer.gate) else {}),
        }

    def close(self) -> None:
        self._upstream.close()

    async def handle(self, request: web.BaseRequest, addressed_to: URL | None = None) -> web.StreamResponse:
        """`addressed_to` is the URL that the client chose. Raises Refusal while nothing has been sent."""
        if asks_for_websocket(request):
            raise no_websocket()
        headers = end_to_end(decode_headers(request.raw_headers), NOT_UPSTREAM)
        if addressed_to:
            route = self.routes.absolute(addressed_to)
            headers["Host"] = request.headers.get("Host", self.routes.authority or "")
        else:
            target = request.raw_path
            if self.filter_keys:
                target = self.filter_keys(self.health.name, target, headers)
            route = self.routes.route(target)
            self._refuse_loop(request, headers)
        if self.routes.credentials:
            headers.setdefault("Authorization", self.routes.credentials)
        api = api_at(route.path) if self.serves_models and request.method == "POST" else None
        exchange = Exchange(request, self.routes, route, api, self._upstream, self._observer, self.health)
        self.open_requests += 1
        try:
            return await exchange.run(headers)
        finally:
            self.open_requests -= 1

    def _refuse_loop(self, request: web.BaseRequest, headers: CIMultiDict[str]) -> None:
        # A request that was meant for the upstream and came here may be our own, sent round by a
        # forwarded port. It gets a mark, and is refused if it comes again.
        via = headers.getall("Via", ())
        if any(self._via in value for value in via):
            raise Refusal(502, "upstream_loop", "the upstream leads back to this proxy")
        if request.headers.get("Host") == self.routes.authority and request.raw_path.startswith("/"):
            headers.add("Via", self._via)
