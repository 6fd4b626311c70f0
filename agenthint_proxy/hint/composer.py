"""Gathers a call's facts under the configuration, and writes its headers."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from agenthint_proxy.config.environment import setting_in
from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.routers import Router
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.request import Request
from agenthint_proxy.hint import encoding, pi, strict, v1
from agenthint_proxy.hint.model import Hint
from agenthint_proxy.prediction import simple_ttl
from agenthint_proxy.prediction.statistics import Estimates, StatisticsByScope
from agenthint_proxy.sessions.session import Call, Priority, Session, priority_of

STRICT_TOKEN_HEADER = "X-Strict-Priority-Token"


class Dialect(NamedTuple):
    document: Callable[[Hint], Document | None]
    simple_ttl: Callable[[float | None, Estimates], int]
    shedding: tuple[str, ...] = ()
    has_strict_priority: bool = False


DIALECTS = {
    "pi": Dialect(pi.document, simple_ttl.from_estimates, pi.SHEDDING, has_strict_priority=True),
    "v1": Dialect(v1.document, simple_ttl.from_last_gap),
}


def _router(config: Config) -> Router:
    preset, own = config.router_preset, config.router_headers
    return Router(
        own.session or preset.session,
        own.parent or preset.parent,
        own.priority or (preset.priority if config.router_priority else None),
        own.priority_order == "lowerFirst" if own.priority else preset.lower_first,
    )


def routing_key(session_id: str) -> str:
    """What a router knows a session by."""
    return header_value(pi.wire_id(session_id))


class Composer:
    """Writes for one upstream, whose own configuration it is given."""

    def __init__(self, config: Config, statistics: StatisticsByScope, clock: Clock) -> None:
        self._config, self._statistics, self._clock = config, statistics, clock
        self.dialect, self._router = DIALECTS[config.dialect], _router(config)
        self._strict, self.strict_status = None, "disabled by configuration"
        if config.strict_priority and self.dialect.has_strict_priority:
            self._strict, self.strict_status = strict.read_binding(setting_in(config.strict_priority_env))

    def headers(self, session: Session, call: Call | None, request: Request) -> dict[str, str]:
        """The hint itself is left out when the dialect has none for this call, or it cannot fit."""
        hint = self._facts(session, call, request)
        headers, document = self._other_headers(hint), self.dialect.document(hint)
        if document and (value := encoding.encode(document, self.dialect.shedding)):
            headers[encoding.HEADER] = value
        return headers

    def _facts(self, session: Session, call: Call | None, request: Request) -> Hint:
        config, offset = self._config, self._clock.unix_offset
        hint = Hint(session, call, request.prompt, offset, strict_priority=self._strict)
        if config.priority:
            hint.priority = priority_of(call, request.declared.attended)
        if call is None:
            if session.call and session.call.upstream != request.declared.upstream:
                hint.session = replace(session, status=replace(session.status, tools=()))  # not this one's
            return hint
        learned = self._statistics[session.scope]
        estimates = learned.estimates(call.position, call.started - call.turn_started)
        if config.prediction:
            hint.estimates = estimates
        if not config.cache_control or config.cache_ttl_s is not None:
            hint.ttl_s = config.cache_ttl_s if config.cache_control else None
        elif config.cache_ttl_rule == "simple":
            hint.ttl_s = self.dialect.simple_ttl(call.gap, estimates)
        else:
            hint.ttl_s = learned.ttl.ttl_s(session.long_gaps, (call.gap or 0) / 1000)
        return hint

    def session_header(self, session_id: str) -> dict[str, str]:
        """What makes the router keep a session on one server."""
        name = self._router.session
        return {name: routing_key(session_id)} if name else {}

    def batch_header(self, attended: bool) -> dict[str, str]:
        """For a call without a hint. With no priority, a router would rank batch work with people's."""
        return {} if attended or not self._config.priority else self._priority_header(Priority.UNATTENDED)

    def _priority_header(self, priority: Priority) -> dict[str, str]:
        name = self._router.priority
        return {name: str(self._router.priority_value(priority))} if name else {}

    def _other_headers(self, hint: Hint) -> dict[str, str]:
        router, session = self._router, hint.session
        headers = self.session_header(session.id)
        if router.parent and session.lineage.parent_id:
            headers[router.parent] = routing_key(session.lineage.parent_id)
        if hint.priority is not None:
            headers |= self._priority_header(hint.priority)
        if self._strict:
            token = setting_in(self._config.strict_priority_token_env)
            if token and token.isprintable():
                headers[STRICT_TOKEN_HEADER] = token
        return headers
