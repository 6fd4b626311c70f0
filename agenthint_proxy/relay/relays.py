"""A relay for each upstream. The request's URL alone chooses among them."""

import re
import secrets
from collections.abc import Iterator

from aiohttp import web
from yarl import URL

from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.loading import ConfigError
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.net.outbound import BAD_ENVIRONMENT
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.relay import Relay
from agenthint_proxy.relay.routes import Routes, not_a_forward_proxy
from agenthint_proxy.telemetry.health import UpstreamHealth

# A name in the wrong place is matched too. That request carries another provider's key, so it must not
# fall to the unnamed upstream.
_NAME = re.compile(r"(?i)/+(?:s/[^/?]+/+)?(?:v1/+)?u/([^/?]*)")


class Relays:
    def __init__(self, config: Config, observer: Observer) -> None:
        self._observer, self._via = observer, f"1.1 agenthint-{secrets.token_hex(4)}"
        self._by_name: dict[str, Relay] = {}
        self._retired: list[Relay] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        """New calls get new relays, and open ones end on the old. After a ConfigError nothing has changed."""
        by_name = {name: self._relay(name, own) for name, own in config.by_upstream().items()}
        if not by_name:
            raise ConfigError("no upstream: give --upstream URL, such as --upstream http://localhost:8000/v1")
        self._retired += self
        self._by_name = by_name

    async def close_retired(self) -> None:
        """Those on which no request is open any more."""
        for relay in [relay for relay in self._retired if not relay.open_requests]:
            self._retired.remove(relay)
            await relay.close()

    def _relay(self, name: str, config: Config) -> Relay:
        routes = Routes(config.upstream or "", "" if name == UNNAMED_UPSTREAM else f"/u/{name}")
        observer = self._observer.for_upstream(name, config)
        before = self._by_name.get(name)
        is_same = before and before.config.upstream == config.upstream
        health = (
            before.health
            if before and is_same
            else UpstreamHealth(name, observer.tracker.clock, observer.log)
        )
        try:
            return Relay(routes, config, observer, health, self._via)
        except (OSError, ValueError):
            raise ConfigError(BAD_ENVIRONMENT) from None

    def __iter__(self) -> Iterator[Relay]:
        return iter(self._by_name.values())

    @property
    def open_requests(self) -> int:
        return sum(relay.open_requests for relay in (*self, *self._retired))

    async def close(self) -> None:
        for relay in (*self, *self._retired):
            relay.health.flush_log()
            await relay.close()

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
        try:
            url = URL(target, encoded=True)
            relay = max(self, key=lambda each: each.routes.fit(url))
            if relay.routes.fit(url):
                return relay
        except ValueError:
            pass
        raise not_a_forward_proxy()
