"""What the log does not have yet: open calls, and finished ones that wait to be written."""

import contextlib
import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterator

from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.calls import CallRecord

MAX_WAITING = 10_000


class RecentCalls:
    def __init__(self) -> None:
        self.proxy = f"p{secrets.token_hex(5)}"
        self.finished: deque[CallRecord] = deque()
        self.dropped = 0
        self.on_news: Callable[[], object] = lambda: None
        self._numbers = itertools.count(1)
        self._by_session: dict[str, dict[int, CallRecord]] = {}
        self._served: set[str] = set()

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

    def follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self._served.discard(old.id)

    @contextlib.contextmanager
    def writing(self, limit: int) -> Iterator[list[CallRecord]]:
        """The oldest finished calls. They go on waiting if the block raises."""
        records = [self.finished.popleft() for _ in range(min(limit, len(self.finished)))]
        try:
            yield records
        except Exception:
            self.finished.extendleft(reversed(records))
            self._drop_excess()
            raise
        for record in records:
            self._forget(record)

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
