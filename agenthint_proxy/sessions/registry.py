"""The sessions in memory, and the one place where a new version of one takes effect."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from agenthint_proxy.facts.ids import DIGEST_PREFIX, digest_id
from agenthint_proxy.prediction.statistics import StatisticsByScope
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.timers import Delays, Fate, next_timer, what_is_due

SessionListener = Callable[[Session | None, Session | None], None]
"""Is given a session's old and new version. The old one of a new session is None, as is the new one
of a forgotten session."""


class StaleChange(Exception):
    """The session has changed since it was read."""


class Registry:
    def __init__(self, max_sessions: int, delays: Delays, statistics: StatisticsByScope) -> None:
        self.max_sessions, self.delays, self.statistics = max_sessions, delays, statistics
        self._sessions: OrderedDict[str, Session] = OrderedDict()  # in order of last use
        self.get = self._sessions.get
        self.live: dict[str, Session] = {}
        """The sessions that this process has heard from, and that have not ended."""
        self.listeners: list[SessionListener] = []
        """They hear of each change that this process commits, and of each session that it forgets."""
        self.mirrors: list[SessionListener] = []
        """They follow what is in memory, whatever has put it there."""
        self.keeps_copies = False
        """The sessions are a fleet's, whose store runs their timers and decides when they end."""
        self.is_incomplete = False
        """The store is still being read or cannot be asked, so an unknown session may not be new."""
        # Most changes only put a timer off. So the heap keeps the earliest, and looks again when it is due.
        self._timers: list[tuple[float, str]] = []
        self._scheduled: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._sessions)

    def newest_first(self) -> Iterator[Session]:
        return reversed(self._sessions.values())

    def states(self) -> Counter[State]:
        return Counter([session.status.state for session in self._sessions.values()])

    def find(self, session_id: str) -> Session | None:
        """By its id, or by the digest that stands for a long id on the wire."""
        session = self.get(session_id)
        if session is None and session_id.startswith(DIGEST_PREFIX):
            return next((each for each in self.newest_first() if digest_id(each.id) == session_id), None)
        return session

    def commit(self, change: Change) -> Session:
        """Put the change into effect, and return the session as it now is."""
        old = self.get(change.session.id)
        if change.session.version != (old.version if old else 0):
            raise StaleChange
        return self.adopt(change, change.session.version + 1)

    def adopt(self, change: Change, version: int) -> Session:
        """The same, for a change whose version has been checked already."""
        new = replace(change.session, version=version)
        if new.id not in self._sessions and len(self._sessions) >= self.max_sessions:
            self._make_room(new.last_seen)
        self.put(new)
        if change.is_from_agent:
            self._sessions.move_to_end(new.id)
        if observed := change.observations:
            self.statistics.add(observed)
        for listener in self.listeners:
            listener(change.before, new)
        return new

    def restore(self, stored: Session) -> None:
        """Add a stored session, as older than all that are here."""
        if early := self.get(stored.id):
            self.commit(_continued(stored, early))
        elif len(self._sessions) < self.max_sessions:
            self.put(replace(stored, version=1, dormant=True, may_lag=True))
            self._sessions.move_to_end(stored.id, last=False)

    def set_delays(self, delays: Delays) -> None:
        if delays != self.delays:
            self.delays = delays
            for session in self._sessions.values():
                self._schedule(session)

    def run_next_timer(self, now: float) -> bool:
        """False when none is due."""
        if not self._timers or self._timers[0][0] > now:
            return False
        due, session_id = heapq.heappop(self._timers)
        if self._scheduled.get(session_id) == due:
            del self._scheduled[session_id]
            self._do_what_is_due(self._sessions[session_id], now)
        return True

    def _do_what_is_due(self, session: Session, now: float, has_no_room: bool = False) -> None:
        due = what_is_due(session, self.delays, now, has_no_room)
        if due is Fate.STAYS:
            self._schedule(session)
        elif due is Fate.FORGOTTEN or self.keeps_copies:
            self._forget(session)
        else:
            self.commit(due)

    def put(self, new: Session) -> None:
        """Keep a session in memory, as news to nobody."""
        old, self._sessions[new.id] = self.get(new.id), new
        if new.dormant or new.status.state is State.FINALIZE:
            self.live.pop(new.id, None)
        else:
            self.live[new.id] = new
        self._schedule(new)
        for mirror in self.mirrors:
            mirror(old, new)

    def _schedule(self, session: Session) -> None:
        due, _ = next_timer(session, self.delays)
        if not self.keeps_copies and due < self._scheduled.get(session.id, math.inf):
            self._scheduled[session.id] = due
            heapq.heappush(self._timers, (due, session.id))
            if len(self._timers) > 4 * len(self._scheduled):  # most are outdated
                self._timers = [(due, session_id) for session_id, due in self._scheduled.items()]
                heapq.heapify(self._timers)

    def _make_room(self, now: float) -> None:
        """Drop the least recently used sessions, but never one with a request open."""
        for _ in range(2 * len(self._sessions)):  # each may be ended, and then forgotten
            if len(self._sessions) < self.max_sessions:
                return
            oldest = next(iter(self._sessions.values()))
            if oldest.open_requests:
                self._sessions.move_to_end(oldest.id)
            else:
                self._do_what_is_due(oldest, now, has_no_room=True)

    def _forget(self, session: Session) -> None:
        del self._sessions[session.id]
        self._scheduled.pop(session.id, None)
        self.live.pop(session.id, None)
        for listener in self.mirrors + self.listeners:
            listener(session, None)


def _continued(stored: Session, early: Session) -> Change:
    """The session was heard from before its row was read, and has counted from nothing."""
    change = Change(early)
    change.set(call_index=early.call_index + stored.call_index, epoch=early.epoch + stored.epoch)
    if early.call:
        change.set_call(index=change.session.call_index, epoch=change.session.epoch, before=None)
    if not early.lineage.parent_id:
        change.set(lineage=stored.lineage)
    return change
