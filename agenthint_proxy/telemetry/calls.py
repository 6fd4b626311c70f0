"""The record of each recent request, as the status shows it."""

from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from agenthint_proxy.cache.explanation import Explanation
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.sessions.session import Session

PER_SESSION = 100
IN_ALL = 10_000
MAIN, RETRY, SIDE = "main", "retry", "side"


class CallRecord(Struct, gc=False):
    kind: str
    evidence: str
    call_index: int
    epoch: int
    started: float
    upstream: str = "default"
    model: str | None = None
    cache: Explanation | None = None
    hint: str | None = None
    outcome: Outcome = Outcome.OPEN
    status: int | None = None
    first_token: float | None = None
    ended: float | None = None
    usage: Usage | None = None
    tools: tuple[str, ...] = ()
    gap: float | None = None
    """The gap after it."""
    human_wait: float | None = None


class RecentCalls:
    def __init__(self) -> None:
        self._by_session: dict[str, list[CallRecord]] = {}
        self._in_order: deque[tuple[list[CallRecord], CallRecord]] = deque()

    def __len__(self) -> int:
        """How many sessions have made a call."""
        return len(self._by_session)

    def of(self, session_id: str) -> Sequence[CallRecord]:
        return self._by_session.get(session_id, ())

    def add(self, session_id: str, record: CallRecord) -> None:
        records = self._by_session.setdefault(session_id, [])
        records.append(record)
        del records[:-PER_SESSION]
        self._in_order.append((records, record))
        if len(self._in_order) > IN_ALL:
            records, oldest = self._in_order.popleft()
            if records and records[0] is oldest:
                del records[0]

    def take_back(self, session_id: str, from_index: int) -> None:
        """The main calls from this index on have turned out to be side calls."""
        for record in self.of(session_id):
            if record.call_index >= from_index and record.kind != SIDE:
                record.kind, record.evidence = SIDE, "seen_afterwards"

    def close_gap(self, session_id: str, gap: float | None, human_wait: float | None) -> None:
        """The next main call has come."""
        if record := next((each for each in reversed(self.of(session_id)) if each.kind != SIDE), None):
            record.gap, record.human_wait = gap, human_wait

    def follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self._by_session.pop(old.id, None)
