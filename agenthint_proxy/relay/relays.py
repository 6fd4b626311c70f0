"""A relay for each upstream. The request's URL alone chooses among them."""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator

from aiohttp import web
from yarl import URL

from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import MAX_UPSTREAMS, Config, NamedUpstream, RouterHeaders, prefix_of
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.outbound import BAD_ENVIRONMENT
from agenthint_proxy.net.proxies import proxy_for
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.relay.relay import Relay
from agenthint_proxy.relay.routes import Routes, not_a_forward_proxy
from agenthint_proxy.telemetry.health import UpstreamHealth

# A name in the wrong place is matched too. That request carries another provider's key, so it must not
# fall to the unnamed upstream.
_NAME = re.compile(r"(?i)/+(?:s/[^/?]+/+)?(?:v1/+)?u/([^/?]*)")


class Relays:
    """Under `run`, which passes `forwarding`, upstreams also appear as the command calls them."""

    def __init__(self, config: Config, shared: Shared, forwarding: Forwarding | None = None) -> None:
        self._shared, self._via = shared, f"1.1 agenthint-{secrets.token_hex(4)}"
        self._forwarding, self.gates = forwarding, shared.gates
        self._by_name: dict[str, Relay] = {}
        self._by_destination: dict[tuple[URL, URL | None, bool], Relay] = {}
        self._appeared: dict[str, Relay] = {}
        self._retired: list[Relay] = []
        self.on_appearing: Callable[[Config], None] = lambda _: None
        """Is given the configuration as it would be if it named the upstreams that have appeared."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        """New calls get new relays, and open ones end on the old. After a ConfigError nothing has changed."""
        try:
            by_name = {
                name: self._relay(name, own, proxy_for(URL(own.upstream or "")))
                for name, own in config.by_upstream().items()
            }
        except (OSError, ValueError):
            raise ConfigError(BAD_ENVIRONMENT) from None
        if not by_name and not self._forwarding:
            raise ConfigError("no upstream: give --upstream URL, such as --upstream http://localhost:8000/v1")
        self._retired += self._by_name.values()
        self._by_name, self._config, self.limits = by_name, config, config.limits
        self._configure_gates()

    def at(self, url: URL, proxy: URL | None, is_model_call: bool) -> Relay:
        """For a request that `run`'s command has addressed itself. Only a model call makes an upstream."""
        if (
            is_model_call
            and (configured := self._fitting(url))
            and configured.routes.is_under_base(url.raw_path)
        ):
            return configured
        key = url.origin(), proxy, is_model_call
        if key not in self._by_destination:
            self._by_destination[key] = self._appear(*key)
        relay = self._by_destination[key]
        if len(self._by_destination) > MAX_UPSTREAMS:  # as when a tool crawls the web
            oldest = next((each for each in self._by_destination if not each[2] and each != key), None)
            if oldest:
                self._retired.append(self._by_destination.pop(oldest))
                self.close_retired()
        return relay

    def _appear(self, origin: URL, proxy: URL | None, is_model_call: bool) -> Relay:
        name = re.sub(r"[^A-Za-z0-9.]+", "-", origin.host_port_subcomponent or "").strip("-.")[-64:]
        if not is_model_call or len(self._appeared) >= MAX_UPSTREAMS:
            relay = self._relay(name, Config.model_construct(upstream=str(origin), limits=self.limits), proxy)
            relay.serves_models = False
            return relay
        # A router that the user has named stands before the upstreams that they have named, if there are any.
        no_router = {"router": None, "routerHeaders": RouterHeaders()} if self._by_name else {}
        entry = NamedUpstream.model_validate({"url": str(origin), **no_router})
        self._config = self._config.model_copy(update={"upstreams": {name: entry} | self._config.upstreams})
        own = self._config.by_upstream()[name].model_copy(update={"upstream": str(origin)})
        relay = self._relay(name, own, proxy)
        self._appeared.setdefault(name, relay)
        self._configure_gates()
        self.on_appearing(self._config)
        return relay

    def _configure_gates(self) -> None:
        self.gates.configure([(relay.routes.describe(), relay.config) for relay in self])

    def close_retired(self) -> None:
        """Those on which no request is open any more."""
        for relay in [relay for relay in self._retired if not relay.open_requests]:
            self._retired.remove(relay)
            relay.close()

    def _relay(self, name: str, config: Config, proxy: URL | None) -> Relay:
        """Every relay is made here, whether its upstream was configured or has appeared."""
        routes = Routes(config.upstream or "", prefix_of(name))
        observer = Observer(self._shared, config, name, routes.describe())
        before = self._by_name.get(name) or self._appeared.get(name)
        is_same = before and before.config.upstream == config.upstream
        health = (
            before.health
            if before and is_same
            else UpstreamHealth(name, self._shared.tracker.clock, self._shared.log)
        )
        relay = Relay(routes, proxy, config, observer, health, self._via)
        relay.filter_keys = self._forwarding.filter_keys if self._forwarding else None
        return relay

    def __iter__(self) -> Iterator[Relay]:
        """One for each upstream, the configured ones first."""
        return iter((self._by_name | self._appeared | self._by_name).values())

    def _all(self) -> list[Relay]:
        return [*self._by_name.values(), *self._by_destination.values(), *self._retired]

    @property
    def open_requests(self) -> int:
        return sum(relay.open_requests for relay in self._all())

    def close(self) -> None:
        for relay in self._all():
            relay.health.flush_log()
            relay.close()

    def choose(self, request: web.BaseRequest) -> Relay:
        """Raises Refusal when the request is for no upstream of ours."""
        target = request.raw_path
        if request.method == "CONNECT":
            raise not_a_forward_proxy()
        if not target.startswith("/"):
            return self._by_address(target)
        if named := _NAME.match(target):
            relay = self._by_name.get(named[1])
            if relay and relay.routes.prefix == named[0]:
                return relay
            raise Refusal(
                404,
                "unknown_upstream",
                "no upstream is at this path; a named one is at /u/NAME/v1 or /u/NAME/s/ID/v1, "
                "and `agenthint-proxy status` lists them",
            )
        if relay := self._by_name.get(UNNAMED_UPSTREAM):
            return relay
        raise Refusal(404, "unknown_upstream", "every upstream here has a name; use the base URL /u/NAME/v1")

    def _by_address(self, target: str) -> Relay:
        """For a client that uses us as its HTTP_PROXY."""
        with contextlib.suppress(ValueError):
            if relay := self._fitting(URL(target, encoded=True)):
                return relay
        raise not_a_forward_proxy()

    def _fitting(self, url: URL) -> Relay | None:
        fitting = (relay for relay in self._by_name.values() if relay.routes.fit(url))
        return max(fitting, key=lambda relay: relay.routes.fit(url), default=None)
