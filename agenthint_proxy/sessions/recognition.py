"""Recognises a conversation from its history, strongest evidence first."""

from collections.abc import Callable

from agenthint_proxy.facts.history import DIGEST_SIZE, FROM_MODEL, UNIQUE_CALL, digests_in, kinds_of
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import Declarations, Prompt
from agenthint_proxy.sessions.compare import Overlap, Relation, compare, reply_starts
from agenthint_proxy.sessions.index import CANDIDATES, Index, answered_key, asked_key, echo_key, failed_key
from agenthint_proxy.sessions.placement import Move, Placement
from agenthint_proxy.sessions.quotes import Quotes
from agenthint_proxy.sessions.session import Call, Session

ADDED_UNITS = 16  # how much an agent may add to a request that got no reply, or whose reply it dropped
RECENT_UNITS = 64
UNSEEN_REPLIES = 3


def latest(session: Session) -> Call:
    assert session.call is not None  # a session is only filed once it has made a call
    return session.call


class Recognition:
    """One request, held against the sessions."""

    def __init__(
        self, prompt: Prompt, declared: Declarations, index: Index, by_id: Callable[[str], Session | None]
    ) -> None:
        self.prompt, self.declared, self.quotes = prompt, declared, Quotes(prompt, index)
        self._index, self._by_id = index, by_id
        self._replied = prompt.replied

    def place(self) -> Placement:
        if self.prompt.partial:
            return self._retry() or self._by_response_id()
        if placement := self._retry() or self._reply_came_back():
            return placement
        kin = self._kin()
        return (
            self._awaited_summary(kin)
            or self._request_came_back()
            or self._continuation(kin)
            or self._summary_came_back()
            or self._after_detour(kin)
            or self._reply_edited()
            or self._handoff()
            or self._fork(kin)
            or self._reply_reworded()
            or Placement(Move.NEW, None, "new_history")
        )

    def origin(self) -> Placement | None:
        """Where a conversation that is known to be new was forked from."""
        if self.prompt.partial:
            parents = self._index.replies.get(self.prompt.previous)
            return Placement(Move.NEW, None, "previous_response_id", parent=parents[0]) if parents else None
        return self._fork(self._kin())

    def within(self, session: Session, evidence: str) -> Placement:
        """What kind of call this is, for a session that is known to be the right one."""
        prompt, call = self.prompt, session.call
        if call is None:
            return Placement(Move.NEXT, session, evidence)
        if prompt.history == call.history and prompt.previous == call.previous:
            return Placement(
                Move.RETRY if call.failed or self.declared.retry else Move.NEXT, session, evidence
            )
        if prompt.partial or call.partial:
            return Placement(Move.NEXT, session, evidence)

        overlap = compare(call, session.heard, prompt)
        relation = overlap.relation
        # With nothing lost, words that come back are a quotation (a commit message, say) and no summary.
        if (
            relation is Relation.EXTENDS
            and not call.failed
            and (overlap.common or self._opens_alike(session))
        ):
            return Placement(Move.NEXT, session, evidence)
        if summary := self._summary_for(session, evidence):
            return summary
        if relation is not Relation.EXTENDS and self._returns_from_detour(session):
            return Placement(Move.NEXT, session, evidence, retracts=True)
        rewritten = relation in (Relation.REWRITES, Relation.REPLACES) and call.outcome is not Outcome.OPEN
        return Placement(Move.REWRITE if rewritten else Move.NEXT, session, evidence)

    def _opens_alike(self, session: Session) -> bool:
        return not self.quotes.by_user.isdisjoint(session.phrases[:1])

    def _same_system(self, sessions: list[Session]) -> list[Session]:
        return [session for session in sessions if latest(session).system == self.prompt.system]

    def _preferring_same_system(self, sessions: list[Session]) -> list[Session]:
        """Once the model has spoken, the system prompt may change. Before that it is all there is."""
        return self._same_system(sessions) or (sessions if self._replied or self.prompt.previous else [])

    def _retry(self) -> Placement | None:
        failed = self._index.tips.get(failed_key(self.prompt.previous, self.prompt.history))
        failed = failed and self._preferring_same_system(failed)
        return Placement(Move.RETRY, failed[0], "same_request") if failed else None

    def _by_response_id(self) -> Placement:
        previous = self.prompt.previous
        for session in self._index.replies.get(previous):
            call = latest(session)
            again = call.previous == previous and call.outcome is not Outcome.OPEN
            if call.response == previous or (again and (call.failed or call.history == self.prompt.history)):
                return self.within(session, "previous_response_id")
        return self.origin() or Placement(Move.NEW, None, "new_history")

    def _reply_came_back(self) -> Placement | None:
        """The ordinary next call: the last request, the model's reply to it, and something new."""
        if self._replied and (
            found := self._index.tips.get(answered_key(self.prompt.history[: self._replied]))
        ):
            session = found[0] if len(found) == 1 else self._preferring_same_system(found)[0]
            return Placement(Move.NEXT, session, "reply_returned")
        return None

    def _request_came_back(self) -> Placement | None:
        """The last request again, or with more added and no reply between."""
        history = memoryview(self.prompt.history)
        shortest = max(self._replied, len(history) - ADDED_UNITS * DIGEST_SIZE, DIGEST_SIZE)
        for end in range(len(history), shortest - 1, -DIGEST_SIZE):
            repeats = end == len(history)
            for session in self._preferring_same_system(self._index.tips.get(asked_key(history[:end]))):
                if repeats and not self._is_under_way(session):  # another run of the same task
                    break
                if latest(session).outcome is not Outcome.OPEN or (repeats and self.declared.retry):
                    return self.within(session, "request_returned")
        return None

    def _is_under_way(self, session: Session) -> bool:
        """Its latest request held the model's own words, and not just a greeting or examples."""
        call = latest(session)
        heard_earlier = len(session.heard) > len(call.reply + call.response)
        return bool(self._replied) and (heard_earlier or UNIQUE_CALL in kinds_of(call.history))

    def _kin(self) -> list[tuple[Session, Overlap]]:
        """Sessions that were sent one of this history's replies, closest first."""
        history, end = self.prompt.history, self._replied
        if not end:
            return []
        reply_start = len(kinds_of(history[:end]).rstrip(FROM_MODEL)) * DIGEST_SIZE
        found = dict.fromkeys(
            self._index.tips.get(echo_key(history[max(0, reply_start - DIGEST_SIZE) : end]))
        )
        recent = max(0, end - RECENT_UNITS * DIGEST_SIZE)
        replies = self._index.replies
        for unit in reversed(
            replies.known(digests_in(history[recent:end])) or replies.known(digests_in(history[:recent]))
        ):
            if len(found) >= 2 * CANDIDATES:
                break
            found.update(dict.fromkeys(replies.get(unit)))
        kin = [(session, compare(latest(session), session.heard, self.prompt)) for session in found]
        return sorted(kin, key=lambda pair: (pair[1].shared, pair[1].continues), reverse=True)

    def _awaited_summary(self, kin: list[tuple[Session, Overlap]]) -> Placement | None:
        """A session's summary beside its latest reply outweighs equal words in another, but not a call id."""
        for session, overlap in kin if kin and not kin[0][1].minted else ():
            if overlap.relation is Relation.REWRITES and (
                found := self._side_summary_for(session, "summary_returned")
            ):
                return found
        return None

    def _continuation(self, kin: list[tuple[Session, Overlap]]) -> Placement | None:
        """The next call of an agent that edits its history."""
        for session, overlap in kin:
            if overlap.shared < kin[0][1].shared:
                break
            if overlap.continues and self._is_tied(session, overlap):
                return self.within(session, "shared_history")
        return None

    def _is_tied(self, session: Session, overlap: Overlap) -> bool:
        """Replies repeat and so do some providers' call ids, so one of them alone ties nothing."""
        call, history = latest(session), self.prompt.history
        if overlap.minted > 1 or (call.partial and overlap.shared > 1):
            return True
        if overlap.relation is Relation.REWRITES:
            if overlap.shared == 1:  # a window that keeps only the last tool call
                return bool(overlap.minted) and history[0] in FROM_MODEL
            return bool(overlap.minted) or overlap.shared > 2 or call.system == self.prompt.system
        question_kept = call.history[-DIGEST_SIZE:] in history
        if overlap.same_person and (overlap.minted or question_kept or self._is_under_way(session)):
            return True
        return not self.quotes.by_user.isdisjoint(session.phrases)

    def _side_summary_for(self, session: Session, evidence: str) -> Placement | None:
        if self.quotes.has_summary_of(session) and not self.prompt.history.startswith(
            latest(session).history
        ):
            return Placement(Move.REWRITE, session, evidence, summary=session.summaries)
        return None

    def _summary_for(self, session: Session, evidence: str) -> Placement | None:
        if awaited := self._side_summary_for(session, evidence):
            return awaited
        before = latest(session).before
        if before and self._same_agent(before) and self.quotes.has_last_words_of(session):
            return Placement(Move.REWRITE, session, evidence, retracts=True, summary=session.last_words)
        return None

    def _summary_came_back(self) -> Placement | None:
        idle = [
            s
            for s in self.quotes.summarised()[: 2 * CANDIDATES]
            if s.call and s.call.outcome is not Outcome.OPEN
        ]
        # Runs of one task may get the same summary. What was kept beside it tells them apart.
        for session in sorted(idle, key=lambda each: -compare(latest(each), each.heard, self.prompt).shared):
            call = latest(session)
            if self._same_agent(call.before or call) and (
                found := self._summary_for(session, "summary_returned")
            ):
                return found
            owner = self._by_id(session.quoted_id) if session.quoted_id and call.index == 1 else None
            if (
                owner
                and owner.call
                and self._same_agent(owner.call)
                and self.quotes.has_last_words_of(session)
            ):
                return Placement(
                    Move.REWRITE, owner, "summary_returned", summary=session.last_words, replaces=session
                )
        return None

    def _same_agent(self, call: Call) -> bool:
        return call.system == self.prompt.system or call.tools == self.prompt.tools != 0

    def _returns_from_detour(self, session: Session) -> bool:
        """The latest call had other instructions, and this one goes on as if it had not been made."""
        call, prompt = latest(session), self.prompt
        before = call.before
        if before is None or (before.system, before.tools) == (call.system, call.tools):
            return False
        return (
            before.tools == prompt.tools
            and (before.tools != call.tools or before.system == prompt.system)
            and prompt.history.startswith(before.history + before.reply)
        )

    def _after_detour(self, kin: list[tuple[Session, Overlap]]) -> Placement | None:
        for session, _ in kin:
            if self._returns_from_detour(session):
                return Placement(Move.NEXT, session, "reply_returned", retracts=True)
        return None

    def _fork(self, kin: list[tuple[Session, Overlap]]) -> Placement | None:
        history = self.prompt.history
        for session, overlap in kin:
            shared = digests_in(history[: overlap.common * DIGEST_SIZE])
            if not set(digests_in(session.heard)).isdisjoint(shared):
                return Placement(Move.NEW, None, "forked_history", parent=session, inherited=overlap.common)
            if overlap.minted and overlap.shared > 1 and overlap.same_person:
                return Placement(Move.NEW, None, "forked_history", parent=session)
        return None

    def _reply_edited(self) -> Placement | None:
        """Text-based agents trim, reformat or add to a reply before they send it back."""
        history = self.prompt.history
        if not self._replied or self._index.replies.get(history[self._replied - DIGEST_SIZE : self._replied]):
            return None
        candidates = [
            session
            for session in self._same_system(self.quotes.with_reply_edited())
            if history.startswith(latest(session).history) or self._opens_alike(session)
        ]
        if not candidates:
            return None
        best = max(candidates, key=lambda each: self.quotes.begins_with_reply_of(latest(each)))
        return self.within(best, "reply_edited")

    def _handoff(self) -> Placement | None:
        """A session has asked to be handed over, and this retells its history or repeats its question."""
        if not self._index.handoffs:
            return None
        asking = [session for mark in self.quotes.by_user for session in self._index.handoffs.get(mark)]
        waiting = [s for s in dict.fromkeys(self.quotes.callers or asking) if s.handoff and s.life.tools]
        if len(waiting) != 1 or latest(waiting[0]).system == self.prompt.system:
            return None
        return Placement(Move.REWRITE, waiting[0], "handoff")

    def _reply_reworded(self) -> Placement | None:
        """A session's last request, then a reply that is nobody's: changed on the way, or never read."""
        history = self.prompt.history
        starts = reply_starts(history)
        for start in dict.fromkeys([*starts[::-1][:UNSEEN_REPLIES], *starts[:1]]):
            asked = self._index.tips.get(asked_key(history[: start * DIGEST_SIZE]))
            # A first request is shared by every run of a task, so it needs more to go on.
            for session in asked if start > starts[0] else self._same_system(asked):
                is_near = start > starts[0] or start == starts[-1] or session.restored
                if is_near and latest(session).outcome is not Outcome.OPEN:
                    return Placement(Move.NEXT, session, "request_returned")
        return None
