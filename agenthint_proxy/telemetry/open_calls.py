"""The calls that this process has begun and not yet ended. Each gets its id here."""

import itertools
import secrets

from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.calls import CallRecord


class OpenCalls:
    def __init__(self) -> None:
        self.proxy = f"p{secrets.token_hex(5)}"
        self._numbers = itertools.count(1)
        self.by_session: dict[str, list[CallRecord]] = {}
        """Each session that has made a call, until it is forgotten."""

    def of(self, session_id: str) -> list[CallRecord]:
        return self.by_session.get(session_id, [])

    def add(self, session: Session | None, record: CallRecord) -> None:
        record.proxy, record.number = self.proxy, next(self._numbers)
        if session:
            record.session_id, record.agent_type = session.id, session.agent_type
            self.by_session.setdefault(session.id, []).append(record)

    def remove(self, record: CallRecord) -> None:
        if calls := self.of(record.session_id or ""):
            calls[:] = [each for each in calls if each is not record]

    def follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self.by_session.pop(old.id, None)
