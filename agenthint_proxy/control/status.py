"""The JSON that describes the proxy and its sessions."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from agenthint_proxy import __version__
from agenthint_proxy.cache.remedies import remedy
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.ids import is_found_by
from agenthint_proxy.hint import encoding, pi
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.prediction.statistics import LATENCY, POOLED
from agenthint_proxy.relay.relays import Relays
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.store.call_log import CallLog
from agenthint_proxy.store.call_storage import Filter
from agenthint_proxy.store.local import Listing
from agenthint_proxy.telemetry.calls import SIDE, CallRecord, document
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log

SESSIONS_SHOWN = 100


class Search(NamedTuple):
    """Which sessions to list. The most recent come first."""

    containing: str = ""
    wanted: Filter | None = None
    whole_id_first: bool = False
    """But for the one whose id is `containing`."""


@dataclass
class ProxyStatus:
    settings: Settings
    relays: Relays
    tracker: Tracker
    counters: Counters
    log: Log
    reporting: Callable[[], Document]
    releases: Callable[[], Document]
    store: Callable[[], Document]
    calls: CallLog

    @property
    def limits(self) -> Limits:
        return self.settings.config.limits

    async def overview(
        self, limit: int = SESSIONS_SHOWN, search: Search | None = None, skip: int = 0
    ) -> Document:
        sessions, offset = self.tracker.sessions, self.tracker.clock.unix_offset
        states, found = await sessions.states(), await self._listed(search or Search(), skip, limit)
        latest = next(iter((await sessions.newest("", 0, 1)).sessions), None)
        config, counters = self.settings.config, self.counters
        upstreams = [relay.describe() for relay in self.relays]
        return {
            "version": __version__,
            "enabled": any(each["enabled"] for each in upstreams) if upstreams else config.enabled,
            "config_source": self.settings.source,
            "config_error": self.settings.error,
            "upstream": upstreams[0]["url"] if config.upstream else None,
            "upstreams": upstreams,
            "header": encoding.HEADER,
            "dialect": config.dialect,
            "router": config.router,
            "tenant_header": config.tenant_header,
            "labels": list(config.label_headers),
            "now_ms": self._now_ms(),
            "injected": counters.injected,
            "unanswered": counters.unanswered_hints,
            "skipped": counters.skips.total(),
            "last_skip": counters.last_skip,
            "skips": counters.skips,
            "relay_errors": counters.relay_errors,
            "last_relay_error": counters.last_relay_error,
            "last_relay_error_ms": counters.last_relay_error_at
            and int(counters.last_relay_error_at + offset),
            "faults": dict(self.log.faults),
            "last_fault": self.log.last_fault,
            "tokens": counters.describe_tokens(),
            "strict_priority": upstreams[0]["strict_priority"] if upstreams else "no upstream yet",
            "reporting": self.reporting(),
            "releases": self.releases(),
            "store": self.store(),
            "call_log": self.calls.health(),
            "last": counters.last_hint and encoding.decode(counters.last_hint),
            "prediction_inputs": self._prediction_inputs(latest) if latest else None,
            "session_count": states.total(),
            "states": {state.value: states[state] for state in State},
            "found_count": found.total,
            "sessions": [self._summary(session) for session in found.sessions],
        }

    async def _listed(self, search: Search, skip: int, limit: int) -> Listing:
        sessions, (containing, wanted, whole_id_first) = self.tracker.sessions, search
        if wanted:
            ids = (await self.calls.session_ids(wanted))[: self.limits.max_sessions]
            ids = [each for each in ids if is_found_by(containing, each)]
            ids.sort(key=lambda each: not (whole_id_first and each == containing))
            fitting = await asyncio.gather(*map(sessions.find, ids[skip : skip + limit]))
            return Listing(len(ids), [each for each in fitting if each])  # the log may outlast a session
        if not (containing and whole_id_first and (exact := await sessions.find(containing))):
            return await sessions.newest(containing, skip, limit)
        total, found = await sessions.newest(containing, 0, skip + limit)
        ranked = [exact, *(each for each in found if each.id != exact.id)]
        return Listing(max(1, total), ranked[skip : skip + limit])

    async def session(self, session: Session) -> Document:
        calls = await self.calls.of_session(session.id)
        sessions = self.tracker.sessions
        session = await sessions.find(session.id) or session  # it may have moved on meanwhile
        children = await sessions.children(session.id, SESSIONS_SHOWN)
        now_ms, listed = self._now_ms(), _with_remedies(calls)
        held = {call.id for call in self._held_calls(session)}
        for call in listed["calls"]:
            if call["id"] in held:  # its record has the hold only once that is over
                call |= {"is_held": True, "held_ms": now_ms - call["started_ms"]}
        return self._summary(session) | {
            "now_ms": now_ms,
            "prediction_inputs": self._prediction_inputs(session),
            "human_wait_ms": round(session.status.time_waited(self.tracker.clock())),
            "child_count": children.total,
            "children": [self._summary(child) for child in children.sessions],
            **listed,
        }

    async def page_of_calls(
        self, session_id: str | None, age_ms: float | None, after: str | None, limit: int
    ) -> Document:
        found = await self.calls.page(session_id, age_ms, after, limit)
        return _with_remedies(found.calls) | {"next": found.next}

    def has_failing_upstream(self) -> bool:
        """At any replica, since a load balancer decides which one is asked."""
        views = [relay.health.describe() for relay in self.relays]
        views += [view for other in self.store().get("other_replicas", ()) for view in other["upstreams"]]
        return not all(view["ok"] for view in views)

    def schedules(self) -> Document:
        """Each scheduled server, with more than the overview has room for."""
        statistics = self.relays.gates.statistics()
        upstreams = {each["url"]: each for each in (relay.describe() for relay in self.relays)}
        servers = [
            {"url": url, **upstreams[url]["schedule"], **each.describe()} for url, each in statistics.items()
        ]
        return {"now_ms": self._now_ms(), "servers": servers}

    def _now_ms(self) -> int:
        return int(self.tracker.clock() + self.tracker.clock.unix_offset)

    def _held_calls(self, session: Session) -> list[CallRecord]:
        return list(filter(self.relays.gates.is_holding, self.tracker.open_calls.of(session.id)))

    def _summary(self, session: Session) -> Document:
        is_held = any(call.kind != SIDE for call in self._held_calls(session))
        offset = self.tracker.clock.unix_offset
        return {
            "session_id": session.id,
            "agent_type": session.agent_type,
            "reason": None,
            "tools": [],
            **pi.agent_status(session.status, offset),
            "call_index": session.call_index,
            "epoch": session.epoch,
            "parent_session_id": session.lineage.parent_id,
            "relation": session.lineage.relation,
            "fork_point": session.lineage.fork_point,
            "upstream": session.call and session.call.upstream,
            "last_outcome": session.call and session.call.outcome,
            "last_seen_ms": int(session.last_seen + offset),
            **({"is_held": True} if is_held else {}),
        }

    def _prediction_inputs(self, session: Session) -> Document:
        learned, call = self.tracker.statistics[session.scope], session.call
        position = call.position if call else 1
        turn_ms = max(0, call.started - call.turn_started) if call else 0
        return {
            "agent_type": session.agent_type,
            "policy": learned.policy,
            "window": learned.window,
            "min_samples": learned.min_samples,
            "samples": len(learned.series.get((LATENCY, POOLED), ())),
            "position": position,
            **pi.prediction(learned.estimates(position, turn_ms)),
        }


def _with_remedies(calls: list[CallRecord]) -> Document:
    return {
        "calls": [document(call) for call in calls],
        "remedies": {call.id: remedy(call.miss, call.agent_type) for call in calls if call.miss},
    }
