"""Joins the two halves: matching decides, and `sessions` applies."""

import math

from msgspec import Struct

from agenthint_proxy.cache.difference import outline_after
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.ids import tool_name_from
from agenthint_proxy.facts.outline import Outline, SentPrompt
from agenthint_proxy.facts.reply import Reply
from agenthint_proxy.facts.request import Prompt, Request
from agenthint_proxy.hint.composer import DIALECTS
from agenthint_proxy.matching.index import Index
from agenthint_proxy.matching.keys import request_key
from agenthint_proxy.matching.place import place
from agenthint_proxy.prediction.statistics import StatisticsByAgent
from agenthint_proxy.sessions import calls, events, side_calls
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.decision import Decision, MainCall, SideCall, Step
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Call, Session
from agenthint_proxy.sessions.timers import Delays
from agenthint_proxy.telemetry.calls import MAIN, RETRY, SIDE, UNPLACED, CallRecord
from agenthint_proxy.telemetry.recent_calls import RecentCalls

TOOLS_RECORDED = 16
PARENT_REFRESH_MS = 1000


class Attempt(Struct):
    """One request, from its arrival to the end of its reply. It holds none of the request's text."""

    record: CallRecord
    session: Session | None
    """As it stood once the request was placed. None when the session is not known."""
    side_call: SideCall | None = None
    outline: Outline | None = None

    @property
    def call(self) -> Call | None:
        return None if self.side_call or not self.session else self.session.call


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
        self.statistics = StatisticsByAgent(
            config.prediction_window, config.prediction_policy or "p90", config.prediction_min_samples
        )
        self.registry = Registry(config.limits.max_sessions, _delays(config), self.statistics)
        self.index, self.recent_calls = Index(self.registry.get), RecentCalls()
        self.registry.listeners += [self.index.follow, self.recent_calls.follow]
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._agent_type, self.delays = config.agent_type or "agent", _delays(config)
        self._needs_signature = any(
            DIALECTS[each.dialect].watches_signature for each in (config, *config.upstreams.values())
        )
        self.registry.set_delays(self.delays)

    def repeats_open_call(self, prompt: Prompt) -> bool:
        found = self.index.by_keys((request_key(prompt.history),), (prompt.system, prompt.tools))
        return any(session.open_requests for sessions in found.values() for session in sessions)

    def begin(self, request: Request) -> Attempt | None:
        """Place a request. None when that cannot be done safely."""
        now = self.clock()
        decision = place(request, self.index, now)
        if self.registry.restoring and _may_be_stored(decision, request.prompt):
            return None
        if isinstance(decision, SideCall):
            attempt = self._begin_side_call(decision, request, now)
        else:
            attempt = self._begin_main_call(decision, request, now)
        attempt.record.model, call = request.prompt.model, attempt.call
        attempt.outline = outline_after(call.last_prompt, request.prompt) if call else None
        self.recent_calls.add(attempt.session, attempt.record)
        return attempt

    def begin_unplaced(self, cause: str) -> Attempt:
        """A call that belongs to no session, and is followed only for the log."""
        record = CallRecord(UNPLACED, cause, None, None, self.clock())
        self.recent_calls.add(None, record)
        return Attempt(record, None)

    def _begin_main_call(self, decision: MainCall, request: Request, now: float) -> Attempt:
        signature = request.prompt.source.signature() if self._needs_signature else None
        session = self.registry.commit(calls.begin(decision, request, signature, now))
        before, call = decision.session, session.call
        assert call is not None
        if decision.takes_back:
            self.recent_calls.take_back(session.id, call.index)
        if before and before.call and decision.step is not Step.RETRY:
            waited_for_turn = call.position == 1 and before.call.ended_turn and decision.opens_turn
            human_wait = call.gap if waited_for_turn else before.status.time_waited(now)
            self.recent_calls.close_gap(session.id, call.index - decision.calls_made, call.gap, human_wait)
        self._keep_parent_busy(session, now)
        kind = RETRY if decision.step is Step.RETRY else MAIN
        return Attempt(CallRecord(kind, decision.evidence, call.index, call.epoch, now), session)

    def _keep_parent_busy(self, session: Session, now: float) -> None:
        """A parent is silent while its sub-agent works, and has not stopped."""
        parent = self.registry.live.get(session.lineage.parent_id or "")
        if parent and parent.status.tools and now - parent.last_seen > PARENT_REFRESH_MS:
            self.registry.commit(Change(parent, now))

    def _begin_side_call(self, decision: SideCall, request: Request, now: float) -> Attempt:
        change = side_calls.begin(decision, request.declared, now)
        owner = self.registry.commit(change) if change else None
        counters = (max(1, owner.call_index), owner.epoch) if owner else (1, 0)
        return Attempt(CallRecord(SIDE, decision.evidence, *counters, now), owner, decision)

    def finish(self, attempt: Attempt, reply: Reply, sent: SentPrompt | None = None) -> None:
        now, record, owner, side_call = self.clock(), attempt.record, attempt.session, attempt.side_call
        record.outcome, record.ended, record.usage = reply.outcome, now, reply.usage
        record.tools = tuple([tool_name_from(tool.name) for tool in reply.tool_calls[:TOOLS_RECORDED]])
        for read in [owner] if owner else side_call.subjects if side_call else ():
            if (session := self.registry.get(read.id)) is None:
                continue
            if side_call:
                self.registry.commit(side_calls.finish(session, side_call, read is owner, reply, now))
            elif read.call:
                self.registry.commit(calls.finish(session, read.call.request_number, reply, now, sent))

    def declare(self, session: Session | None, event: Event) -> Session:
        """Apply an event. With no session, it is the start of one."""
        now = self.clock()
        session = session or Change.of_new_session(event.session_id or "", self._agent_type, now).session
        change = events.apply(session, event, now)
        return self.registry.commit(change) if change else session


def _may_be_stored(decision: Decision, prompt: Prompt) -> bool:
    """It has a history, or may have, and no session in memory has it."""
    is_known = decision.subjects if isinstance(decision, SideCall) else decision.session
    return not is_known and bool(prompt.replied or prompt.partial or prompt.flat)
