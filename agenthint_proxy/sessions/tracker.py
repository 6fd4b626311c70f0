"""Applies each request and reply to its session."""

from collections.abc import Callable

from msgspec import Struct, structs

from agenthint_proxy.facts.history import DIGEST_SIZE, FROM_AGENT, RESULT, TEXT, USER_TEXT, kinds_of
from agenthint_proxy.facts.ids import name_from, random_id
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.facts.request import Declarations, Prompt
from agenthint_proxy.prediction.statistics import unlearn
from agenthint_proxy.sessions import filing
from agenthint_proxy.sessions.compare import calls_since
from agenthint_proxy.sessions.identity import Identity
from agenthint_proxy.sessions.index import asked_key
from agenthint_proxy.sessions.learning import Learning
from agenthint_proxy.sessions.lifecycle import Signal, State
from agenthint_proxy.sessions.placement import Move, Placement
from agenthint_proxy.sessions.recognition import Recognition
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Call, CallRecord, Compaction, Priority, Session
from agenthint_proxy.sessions.turns import opens_turn

DETOUR_CALLS = 8
TOOLS_RECORDED = 16


class Attempt(Struct):
    """One request, from its arrival to the end of its reply."""

    session: Session | None
    call: Call | None
    """None for a side call."""
    record: CallRecord
    subjects: list[Session] = []
    side_history: bytes = b""
    """Set when the side call's tool calls, if it makes any, lead to more side calls."""


class Tracker:
    def __init__(
        self, registry: Registry, learning: Learning, clock: Callable[[], float], signatures: bool = False
    ) -> None:
        self.registry, self.learning, self.clock = registry, learning, clock
        self.restoring = False
        """Stored sessions are still being read, so an unknown one may not be new."""
        self._signatures = signatures
        self._index = registry.index
        self._identity = Identity(registry.index, registry.get)

    def repeats_open_call(self, prompt: Prompt) -> bool:
        return any(each.open_requests for each in self._index.tips.get(asked_key(prompt.history)))

    def begin(self, prompt: Prompt, declared: Declarations) -> Attempt | None:
        """Place a request. None when that cannot be done safely."""
        now = self.clock()
        self._drop_prefill(prompt)
        placement, seen = self._identity.place(prompt, declared, now)
        session = placement.session
        if session is None and self.restoring and (prompt.replied or prompt.partial):
            return None
        if placement.move is Move.SIDE:
            return self._begin_side(placement, prompt, declared, now)

        if session is None:
            session_id = random_id() if placement.own_id else declared.session_id or random_id()
            session = self.registry.create(session_id, declared.agent_type, now)
        if placement.retracts:
            self._retract(session)
        if placement.replaces:
            self._discard(placement.replaces, now)
        last = session.call
        if last is None:
            self._introduce(session, placement, prompt, declared)
        if placement.move is Move.RETRY and last:
            call = structs.replace(last, outcome=Outcome.OPEN, reply=b"", response=b"", started=now)
            call.epoch = session.epoch
        else:
            call = self._next_call(session, last, placement, seen, now)
        self._open(session, call, prompt, now)

        kind = "retry" if placement.move is Move.RETRY else "main"
        record = CallRecord(kind, placement.evidence, call.index, call.epoch, now)
        self.registry.record(session, record)
        return Attempt(session, call, record)

    def _drop_prefill(self, prompt: Prompt) -> None:
        """Words put in the model's mouth at the end of a request are the start of its reply, not history."""
        last_two = kinds_of(prompt.history[-2 * DIGEST_SIZE :])
        if (
            last_two[1:] == TEXT
            and last_two[0] in FROM_AGENT
            and not self._index.replies.get(prompt.history[-DIGEST_SIZE:])
        ):
            prompt.history, prompt.latest = prompt.history[:-DIGEST_SIZE], prompt.latest[:-1]

    def _begin_side(
        self, placement: Placement, prompt: Prompt, declared: Declarations, now: float
    ) -> Attempt:
        session = placement.session
        if session is None and declared.session_id:
            session = self.registry.get(declared.session_id)
            session = session or self.registry.create(declared.session_id, declared.agent_type, now)
        record = CallRecord("side", placement.evidence, 1, 0, now)
        if session:
            record.call_index, record.epoch = max(1, session.call_index), session.epoch
            session.open_requests += 1
            self.registry.record(session, record)
            self.registry.touch(session, now)
        # Under the session's own instructions, what follows a tool call is the session itself.
        apart = not session or not session.call or session.call.system != prompt.system
        subjects = [session] if session else placement.subjects
        summarises = placement.evidence != "cache_warming" and not declared.takes_notes
        return Attempt(
            session, None, record, subjects if summarises else [], prompt.history if apart else b""
        )

    def _introduce(
        self, session: Session, placement: Placement, prompt: Prompt, declared: Declarations
    ) -> None:
        """Settle a session's type and lineage at its first call."""
        session.agent_type = declared.agent_type
        origin = placement.parent
        if declared.parent_id and declared.parent_id != session.id and not placement.own_id:
            session.parent_id, session.relation = declared.parent_id, declared.relation or session.relation
        elif origin and origin is not session and not session.parent_id:
            session.parent_id, session.relation = origin.id, "fork"
        if session.parent_id and not session.relation:
            session.relation = "fork" if prompt.replied or prompt.previous else "spawn"
        if origin and origin.id == session.parent_id and placement.inherited:
            session.fork_point = prompt.source.messages_holding(placement.inherited)
        if prompt.replied:
            filing.file_past(self._index, session, prompt)
        if placement.subjects:
            session.quoted_id = placement.subjects[0].id

    def _next_call(
        self, session: Session, last: Call | None, placement: Placement, seen: Recognition, now: float
    ) -> Call:
        prompt, declared = seen.prompt, seen.declared
        rewritten = placement.move is Move.REWRITE
        if last and last.window and declared.window:
            rewritten |= last.window != declared.window
        counted = session.compaction is Compaction.DECLARED
        # After a crash the history shows the calls that the store missed, and any may have been a rewrite.
        steps = max(1, calls_since(last, prompt)) if last and session.restored else 1
        opening = opens_turn(session, last, placement, seen)

        call = Call(
            history=prompt.history,
            index=session.call_index + steps,
            epoch=session.epoch + (steps if rewritten and not counted else 0),
            partial=prompt.partial,
            previous=prompt.previous,
            system=prompt.system,
            tools=prompt.tools,
            max_tokens=prompt.max_tokens,
            signature=prompt.source.signature() if self._signatures else None,
            turn_id=declared.turn_id,
            window=declared.window,
            chore=declared.chore,
            priority=Priority.OPENING if opening else Priority.CONTINUING,
            turn_started=now,
            started=now,
            rewrote=rewritten or counted,
        )
        if session.life.answered and not session.turn_declared:
            call.priority = Priority.ANSWERED
        session.compaction = Compaction.OBSERVED if rewritten and not counted else Compaction.NONE
        if last is None:
            call.fresh = not (prompt.replied or prompt.partial or session.call_index)
            call.same_prefix = call.fresh or bool(session.parent_id)
        else:
            self._follow(session, last, call, opening, prompt)
        return call

    def _follow(self, session: Session, last: Call, call: Call, opening: bool, prompt: Prompt) -> None:
        """Link a call to the one before it, and learn from the gap between them."""
        call.fresh = last.fresh and last.outcome is Outcome.FAILED and not prompt.replied
        call.same_prefix = not call.rewrote and call.signature == last.signature
        new_turn = opening or (last.ended_turn and session.relation == "spawn")
        if not new_turn:
            call.position, call.turn_started = last.position + 1, last.turn_started
            if last.ended_turn:
                self.learning.next_action(session, State.RUNNING.value)
        ending = prompt.latest[-1][0] if prompt.latest else RESULT
        self.learning.from_gap(session, last, call, tools_answered=not opening)
        if record := _latest_main_record(session):
            waited = session.life.time_waited(call.started)
            record.gap, record.human_wait = call.gap, call.gap if opening and last.ended_turn else waited

        # A request that ends in user text may yet prove to be a side call, and so may its tool loop.
        before, last.before = last.before, None
        if ending in USER_TEXT:
            call.before = last
        elif (
            before
            and before.system != call.system == last.system
            and call.index <= before.index + DETOUR_CALLS
        ):
            call.before = before
            call.lessons += last.lessons + last.sequel
        last.lessons = []

    def _open(self, session: Session, call: Call, prompt: Prompt, now: float) -> None:
        session.call, session.call_index, session.epoch = call, call.index, call.epoch
        session.restored = session.turn_declared = session.ended_unstarted = False
        session.side_calls = 0
        session.open_requests += 1
        session.life.reset(Signal.CALL, now)
        session.life.waited = 0
        filing.file_request(self._index, session, call, prompt)
        self.registry.touch(session, now)

    def _retract(self, session: Session) -> None:
        """Take back the latest call, which was a side call after all."""
        call = session.call
        assert call is not None and call.before is not None
        unlearn(call.lessons)
        unlearn(call.sequel)
        session.call, session.call_index = call.before, call.before.index
        session.side_calls += 1
        if session.epoch > call.before.epoch:  # an epoch is never taken back, so let it serve
            session.compaction = Compaction.DECLARED
        for record in session.records:
            if record.call_index > call.before.index and record.kind != "side":
                record.kind, record.evidence = "side", "seen_afterwards"

    def _discard(self, session: Session, now: float) -> None:
        if session.call:
            unlearn(session.call.lessons)
            unlearn(session.call.sequel)
        self._index.file_last_words(session, ())
        self.registry.end(session, now)

    def finish(self, attempt: Attempt, reply: Reply) -> None:
        now = self.clock()
        session, call, record = attempt.session, attempt.call, attempt.record
        record.outcome, record.ended, record.usage = reply.outcome, now, reply.usage
        record.tools = tuple(
            [name_from(tool.name) or "unknown" for tool in reply.tool_calls[:TOOLS_RECORDED]]
        )
        if session:
            session.open_requests -= 1
        if call is None:
            self._finish_side(attempt, reply)
        elif session and session.call is call:
            call.outcome, call.ended = reply.outcome, now
            call.reply, call.reply_length, call.response = reply.digests, len(reply.text), reply.response
            self._index.file_call(session)
            if reply.outcome is Outcome.COMPLETE:
                filing.file_reply(self._index, session, reply)
                self._settle(session, call, reply, now)
            elif reply.response:  # it goes on in the background, and the next call will name it
                self._index.file_reply(session, reply.response)
        if session:
            self.registry.touch(session, now)

    def _finish_side(self, attempt: Attempt, reply: Reply) -> None:
        if reply.outcome is not Outcome.COMPLETE:
            return
        if reply.tool_calls and attempt.side_history:
            self._identity.expect_side_call(attempt.side_history + reply.digests, attempt.session)
        for session in attempt.subjects:
            if self.registry.get(session.id) is session:
                session.side_calls += 1
                filing.file_summary(self._index, session, reply)
                self.registry.save(session)

    def _settle(self, session: Session, call: Call, reply: Reply, now: float) -> None:
        """Tool calls open a tool wait, whatever the finish reason. Any other reply ends the turn."""
        life = session.life
        tools = [(name_from(tool.call_id), name_from(tool.name) or "unknown") for tool in reply.tool_calls]
        self.learning.from_reply(session, call, reply, tuple([name for _, name in tools]))
        # Some agents start a tool, or even finish it, before the reply has ended.
        known = {*life.settled, *[tool.call_id for tool in life.tools]}
        for call_id, name in tools:
            if not call_id or call_id not in known:
                life.open_tool(call_id, name, now)
        if tools or life.tools:
            life.work(now)
        else:
            life.signal(Signal.WAIT, now)
            self.learning.turn_ended(session, now)


def _latest_main_record(session: Session) -> CallRecord | None:
    return next((record for record in reversed(session.records) if record.kind != "side"), None)
