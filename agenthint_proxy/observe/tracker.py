"""Joins the two halves: matching decides, and `sessions` applies."""

import asyncio
import enum
import math
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from agenthint_proxy.config.keys import USUAL_POLICY, Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.details import NO_DETAILS, Details
from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.outline import Outline, SentPrompt
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.facts.request import UNKNOWN_AGENT, Declarations, Prompt, Request
from agenthint_proxy.facts.tenants import Tenant, Tenants
from agenthint_proxy.matching.events import keys_for, sessions_for
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import for_tenant
from agenthint_proxy.matching.place import place, repeats_open_call, usual_keys
from agenthint_proxy.matching.tenants import of_tenant
from agenthint_proxy.observe.open_streams import OpenStreams
from agenthint_proxy.prediction.statistics import StatisticsByScope
from agenthint_proxy.sessions import calls, events, side_calls
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.decision import Decision, MainDecision, SideDecision, Step
from agenthint_proxy.sessions.lifecycle import Signal
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import SPAWN, Call, Priority, Session, new_session, priority_of
from agenthint_proxy.sessions.timers import Delays, signalled
from agenthint_proxy.store.choice import new_sessions
from agenthint_proxy.store.doubt import may_know_more
from agenthint_proxy.store.local import Wanted
from agenthint_proxy.telemetry.calls import MAIN, RETRY, SIDE, UNPLACED, CallListener, CallRecord
from agenthint_proxy.telemetry.open_calls import OpenCalls

TOOLS_RECORDED = 16
PARENT_REFRESH_MS = 1000
DISCONNECT_S = 0.002


class NotPlaced(enum.Enum):
    """Why a request is not placed."""

    REPEATS_OPEN_CALL = enum.auto()
    """A retry can overtake the news that its client left, so it waits a moment."""
    MAY_BE_STORED = enum.auto()


class Attempt(Struct):
    """One request, from its arrival to the end of its reply. It holds none of the request's text."""

    record: CallRecord
    session: Session | None
    """As it stood once the request was placed. None when the session is not known."""
    call: Call | None = None
    side_call: SideDecision | None = None
    outline: Outline | None = None
    details: Details = NO_DETAILS
    quoted_phrases: frozenset[int] = frozenset()


def _delays(config: Config) -> Delays:
    suspend = config.suspend_after_ms or math.inf
    return Delays(
        min(config.pause_after_ms, suspend) or math.inf,
        config.tool_pause_after_ms or math.inf,
        suspend,
        config.finalize_after_ms,
        config.forget_after_ms,
    )


class Tracker:
    def __init__(self, config: Config, clock: Clock) -> None:
        self.clock = clock
        self.statistics = StatisticsByScope(
            config.prediction_window, config.prediction_policy or USUAL_POLICY, config.prediction_min_samples
        )
        self.registry = Registry(config.limits.max_sessions, _delays(config), self.statistics)
        self.sessions = new_sessions(config, self.registry, clock)
        self.tenants, self.open_calls = Tenants(config.tenant_header), OpenCalls()
        self.registry.listeners.append(self.open_calls.follow)
        self.open_streams = OpenStreams()
        self.on_placing: Callable[[CallRecord, Prompt], None] | None = None
        self.first_token_listeners: list[CallListener] = []
        """They hear of a streamed reply's first token."""
        self.ending_listeners: list[CallListener] = [self.open_calls.remove]
        """They hear once of every call, however it ends, after its session has been told."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._agent_type = config.agent_type or UNKNOWN_AGENT
        upstreams = list(config.by_upstream())
        self.statistics.only_upstream = (
            upstreams[0] if len(upstreams) == 1 and not config.tenant_header else None
        )
        self.registry.set_delays(_delays(config))

    async def begin(self, request: Request) -> Attempt | None:
        """Place a request. None when that cannot be done safely."""
        for session_id, tool_calls in self.open_streams.new_tool_calls(request):
            if commit := self.sessions.update(session_id, partial(calls.note_tool_calls, tool_calls)):
                await asyncio.wait([commit])
        wanted = partial(_wanted_for, request)
        session, decision = await self.sessions.transact(partial(self._decide, request, True), wanted)
        if decision is NotPlaced.REPEATS_OPEN_CALL:
            await asyncio.sleep(DISCONNECT_S)
            session, decision = await self.sessions.transact(partial(self._decide, request, False), wanted)
        if isinstance(decision, NotPlaced):
            return None
        if isinstance(decision, SideDecision):
            counters = (session.published_index, session.epoch) if session else (1, 0)
            now = self.clock()
            record = CallRecord(SIDE, decision.evidence, *counters, now, now)
            attempt = Attempt(record, session, side_call=decision)
        else:
            assert session is not None
            record = _record_of(decision, session, request.declared.attended)
            attempt = Attempt(record, session, session.call, quoted_phrases=decision.quoted_phrases)
            if session.lineage.relation == SPAWN and session.lineage.parent_id:
                self.sessions.update(session.lineage.parent_id, partial(_kept_busy, session.last_seen))
        record.model = request.prompt.model
        record.priority = priority_of(attempt.call, request.declared.attended).level
        self._open(record, session, request.declared)
        if self.on_placing:
            self.on_placing(record, request.prompt)
        return attempt

    def _decide(
        self, request: Request, may_wait: bool, everyones: Candidates
    ) -> tuple[Change | None, Decision | NotPlaced]:
        prompt, candidates, now = request.prompt, of_tenant(everyones, request.declared.tenant), self.clock()
        if may_wait and repeats_open_call(prompt, candidates):
            return None, NotPlaced.REPEATS_OPEN_CALL
        decision = place(request, candidates, now)
        if self.registry.is_incomplete and may_know_more(decision, prompt, self.registry.keeps_copies):
            return None, NotPlaced.MAY_BE_STORED
        if isinstance(decision, SideDecision):
            return side_calls.begin(decision, request.declared, now), decision
        return calls.begin(decision, request, now), decision

    def begin_unplaced(self, cause: str, declared: Declarations) -> Attempt:
        """A call that belongs to no session, and is followed only for the log."""
        now, priority = self.clock(), None if declared.attended else Priority.UNATTENDED.level
        record = CallRecord(UNPLACED, cause, None, None, now, now, priority=priority)
        self._open(record, None, declared)
        return Attempt(record, None)

    def _open(self, record: CallRecord, session: Session | None, declared: Declarations) -> None:
        record.upstream, record.attended = declared.upstream, declared.attended
        record.agent_type = declared.agent_type
        self.open_calls.add(session, record)

    def finish(
        self, attempt: Attempt, reply: Reply, now: float, prompt: SentPrompt | None
    ) -> list[asyncio.Future[object]]:
        """Returns what must be awaited before another replica is sure to know of the reply."""
        record, owner, side_call = attempt.record, attempt.session, attempt.side_call
        record.outcome, record.ended, record.usage = reply.outcome, now, reply.usage
        record.tools = tuple([tool.name for tool in reply.tool_calls[:TOOLS_RECORDED]])

        def change_of(session: Session) -> Change:
            if side_call:
                return side_calls.finish(session, side_call, owner is not None, reply, now)
            assert attempt.call is not None
            return calls.finish(
                session, attempt.call.request_number, reply, now, prompt, attempt.quoted_phrases, record.held
            )

        served = [owner] if owner else side_call.subjects if side_call else ()
        return [commit for session in served if (commit := self.sessions.update(session.id, change_of))]

    def finalize(self, session_id: str) -> None:
        self.sessions.update(session_id, lambda session: signalled(session, Signal.END, self.clock()))

    async def declare(
        self, event: Event, tenant: Tenant, amend: Callable[[Session], Event | None] | None = None
    ) -> list[Session]:
        """Apply an event, if it speaks of exactly one session. Returns all that it may speak of.

        `amend` gives the event that it amounts to in that session, if any.
        """

        def decide(candidates: Candidates) -> tuple[Change | None, list[Session]]:
            now, found = self.clock(), sessions_for(event, of_tenant(candidates, tenant))
            if not found and event.session_id and event.name == "session_start":
                found = [new_session(event.session_id, self._agent_type, tenant, now)]
            meant = amend(found[0]) if amend and found else event
            return events.apply(found[0], meant, now) if meant and len(found) == 1 else None, found

        def wanted() -> Wanted:
            if event.session_id:
                return Wanted([event.session_id], rivals=event.session_id)
            return Wanted(keys=for_tenant(keys_for(event), tenant))

        session, found = await self.sessions.transact(decide, wanted)
        return [session] if session else found


def _kept_busy(now: float, parent: Session) -> Change | None:
    """A parent is silent while its sub-agent works, and has not stopped."""
    is_due = now - parent.last_seen > PARENT_REFRESH_MS
    return Change(parent, now) if is_due and parent.status.tools and not parent.dormant else None


def _wanted_for(request: Request) -> Wanted:
    prompt, declared = request.prompt, request.declared
    keys = for_tenant(usual_keys(prompt), declared.tenant)
    ids = [declared.session_id] if declared.session_id else []
    # Rollouts that are so far equal in every word all find the same sessions.
    rivals = declared.session_id or (keys[-1] if prompt.replied else None)
    return Wanted(ids, keys, prompt.system_and_tools, rivals)


def _record_of(decision: MainDecision, session: Session, attended: bool) -> CallRecord:
    before, call, now = decision.session, session.call, session.last_seen
    assert call is not None
    is_retry = decision.step is Step.RETRY
    record = CallRecord(RETRY if is_retry else MAIN, decision.evidence, call.index, call.epoch, now, now)
    if before and before.call and not is_retry:
        awaited_person = attended and call.position == 1 and before.call.ended_turn and decision.opens_turn
        record.gap_before = call.gap
        record.human_wait_before = call.gap if awaited_person else before.status.time_waited(now)
    return record
