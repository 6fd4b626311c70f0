"""Whose call it is: what the agent declares comes first, then what its history shows."""

from collections.abc import Callable

from agenthint_proxy.facts.history import NOTE
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import Declarations, Prompt
from agenthint_proxy.sessions import side_calls
from agenthint_proxy.sessions.compare import compare
from agenthint_proxy.sessions.index import Index, answered_key
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.placement import Move, Placement
from agenthint_proxy.sessions.recognition import Recognition, latest
from agenthint_proxy.sessions.session import Compaction, Session

MAX_SIDE_THREADS = 1024


class Identity:
    def __init__(self, index: Index, by_id: Callable[[str], Session | None]) -> None:
        self._index, self._by_id = index, by_id
        self._side_threads: dict[int, str | None] = {}

    def expect_side_call(self, history_and_reply: bytes, owner: Session | None) -> None:
        """A side call has asked for tools, so the request that answers them is a side call too."""
        self._side_threads[answered_key(history_and_reply)] = owner.id if owner else None
        if len(self._side_threads) > MAX_SIDE_THREADS:
            del self._side_threads[next(iter(self._side_threads))]

    def place(self, prompt: Prompt, declared: Declarations, now: float) -> tuple[Placement, Recognition]:
        seen = Recognition(prompt, declared, self._index, self._by_id)
        if (
            self._side_threads
            and (key := answered_key(prompt.history[: prompt.replied])) in self._side_threads
        ):
            return Placement(Move.SIDE, self._by_id(self._side_threads[key] or ""), "side_thread"), seen
        placement = self._declared(seen) if declared.session_id else seen.place()
        if (
            placement.move is Move.NEW
            and not declared.session_id
            and not prompt.replied
            and not prompt.partial
        ):
            return side_calls.standalone(seen, self._index, placement, now), seen
        owner = placement.session or (
            None if declared.session_id and not placement.own_id else placement.parent
        )
        if cause := side_calls.evidence(prompt, declared, placement, owner):
            return Placement(Move.SIDE, owner, cause), seen
        return placement, seen

    def _declared(self, seen: Recognition) -> Placement:
        declared = seen.declared
        session = self._by_id(declared.session_id or "")
        if session is None or session.call is None:
            origin = seen.origin() if not (session and session.call_index) else None
            placement = origin or Placement(Move.NEW, None, "")
            placement.session, placement.evidence = session, declared.evidence
            return placement
        placement = seen.within(session, declared.evidence)
        if declared.shared_id and not seen.prompt.partial and not placement.summary:
            return self._relative(seen, session) or placement
        return placement

    def _relative(self, seen: Recognition, root: Session) -> Placement | None:
        """Another conversation under the same id. Sharing the id would pile both on one replica."""
        prompt, call = seen.prompt, latest(root)
        overlap = compare(call, root.heard, prompt)
        if overlap.continues and overlap.shared:
            return None
        other = seen.place()
        if other.session is not None:
            return None if other.session is root else other
        compacted = root.side_calls or root.compaction is not Compaction.NONE or prompt.history[:1] == NOTE
        busy = call.outcome is Outcome.OPEN or root.life.state is State.TOOL
        another_agent = prompt.system != call.system and prompt.tools != call.tools
        runs_beside_it = busy and not compacted and not overlap.same_person
        if not (another_agent or runs_beside_it):
            return None
        if side_calls.evidence(prompt, seen.declared, Placement(Move.NEXT, root, ""), root):
            return None  # a side call stays with its owner
        other.own_id = True
        return other
