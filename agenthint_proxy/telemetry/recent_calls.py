"""What the log does not have yet: open calls, finished ones, and what has been learned of earlier ones."""

import contextlib
import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterator

from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.call_storage import Amendment, Gap, TakeBack
from agenthint_proxy.telemetry.calls import SIDE, CallRecord

MAX_WAITING = 10_000


class RecentCalls:
    def __init__(self) -> None:
        self.proxy = f"p{secrets.token_hex(5)}"
        self.finished: deque[CallRecord] = deque()
        self.amendments: deque[Amendment] = deque(maxlen=MAX_WAITING)
        self.dropped = 0
        self.on_news: Callable[[], object] = lambda: None
        self._numbers = itertools.count(1)
        self._by_session: dict[str, dict[int, CallRecord]] = {}
        self._served: set[str] = set()
        self._being_written: set[int] = set()

    def __len__(self) -> int:
        """How many sessions have made a call."""
        return len(self._served)

    def of(self, session_id: str) -> list[CallRecord]:
        return list(self._by_session.get(session_id, {}).values())

    def add(self, session: Session | None, record: CallRecord) -> None:
        record.proxy, record.number = self.proxy, next(self._numbers)
        if session:
            record.session_id, record.agent_type = session.id, session.agent_type
            self._by_session.setdefault(session.id, {})[record.number] = record
            self._served.add(session.id)

    def finish(self, record: CallRecord) -> None:
        self.finished.append(record)
        self._drop_excess()
        self.on_news()

    def take_back(self, session_id: str, from_index: int, at_ms: float) -> None:
        """The main calls from this index on have turned out to be side calls."""
        for record in self.of(session_id):
            if record.kind != SIDE and (record.call_index or 0) >= from_index:
                record.take_back()
        self._amend(TakeBack(session_id, from_index, at_ms))

    def close_gap(
        self, session_id: str, call_index: int, gap: float | None, human_wait: float | None
    ) -> None:
        """The main call after the one of this index has come."""
        for record in reversed(self._by_session.get(session_id, {}).values()):
            if record.kind != SIDE and record.call_index == call_index:
                record.gap, record.human_wait = gap, human_wait
                if record.number not in self._being_written:
                    return
                break
        self._amend(Gap(session_id, call_index, gap, human_wait))

    def follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self._served.discard(old.id)

    @contextlib.contextmanager
    def writing(self, limit: int) -> Iterator[tuple[list[Amendment], list[CallRecord]]]:
        """All amendments and the oldest finished calls. They go on waiting if the block raises."""
        amendments = list(self.amendments)
        records = [self.finished.popleft() for _ in range(min(limit, len(self.finished)))]
        self.amendments.clear()
        self._being_written = {record.number for record in records}
        try:
            yield amendments, records
        except Exception:
            self.amendments = deque([*amendments, *self.amendments], MAX_WAITING)
            self.finished.extendleft(reversed(records))
            self._drop_excess()
            raise
        else:
            for record in records:
                self._forget(record)
        finally:
            self._being_written = set()

    def _amend(self, amendment: Amendment) -> None:
        self.amendments.append(amendment)
        self.on_news()

    def _drop_excess(self) -> None:
        while len(self.finished) > MAX_WAITING:
            self._forget(self.finished.popleft())
            self.dropped += 1

    def _forget(self, record: CallRecord) -> None:
        if record.session_id is not None:
            records = self._by_session[record.session_id]
            del records[record.number]
            if not records:
                del self._by_session[record.session_id]
