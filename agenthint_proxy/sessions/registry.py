"""The sessions in memory: by id, in order of last use, bounded, with their timers."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator

from agenthint_proxy.facts.ids import DIGEST_PREFIX, digest_id
from agenthint_proxy.sessions.index import Index
from agenthint_proxy.sessions.lifecycle import Lifecycle, Signal, State
from agenthint_proxy.sessions.session import CallRecord, Session

RECORDS_PER_SESSION = 100
RECORDS = 10_000
EXPIRIES_PER_TICK = 500


class Registry:
    def __init__(
        self, max_sessions: int, suspend_after_ms: int, finalize_after_ms: int, forget_after_ms: int
    ) -> None:
        self._max_sessions = max_sessions
        self._suspend_after, self._finalize_after = suspend_after_ms, finalize_after_ms
        self._forget_after = forget_after_ms
        self.index = Index()
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        # Every timer of a kind runs equally long, so each queue is in order of expiry.
        self.live: OrderedDict[str, Session] = OrderedDict()
        """Sessions that this process has seen and that have not ended."""
        self._paused: OrderedDict[str, Session] = OrderedDict()
        self._dormant: OrderedDict[str, Session] = OrderedDict()  # restored, and not heard from since
        self._recorded: deque[tuple[list[CallRecord], CallRecord]] = deque()
        self.unsaved: dict[str, Session] = {}
        self.on_unsaved: Callable[[], None] | None = None
        self.on_status: Callable[[Session, float], None] | None = None
        self.get = self._sessions.get

    def __len__(self) -> int:
        return len(self._sessions)

    def newest_first(self) -> Iterator[Session]:
        return reversed(self._sessions.values())

    def states(self) -> Counter[State]:
        return Counter([session.life.state for session in self._sessions.values()])

    def create(self, session_id: str, agent_type: str, now: float) -> Session:
        for _ in range(len(self._sessions)):
            if len(self._sessions) < self._max_sessions:
                break
            oldest = next(iter(self._sessions.values()))
            if oldest.open_requests:
                self._sessions.move_to_end(oldest.id)
            else:
                self.forget(oldest, now)
        session = self._sessions[session_id] = Session(session_id, agent_type, Lifecycle(now), now)
        return session

    def find(self, session_id: str) -> Session | None:
        """By its id, or by the digest that stands for a long id on the wire."""
        session = self.get(session_id)
        if session is None and session_id.startswith(DIGEST_PREFIX):
            return next((each for each in self.newest_first() if digest_id(each.id) == session_id), None)
        return session

    def restore(self, stored: Session) -> None:
        """Add a stored session, as older than all that are here."""
        if early := self._sessions.get(stored.id):
            _continue_from(stored, early)
        elif len(self._sessions) < self._max_sessions:
            self.index.add(stored)
            queues = [self._sessions] + [self._dormant] * (stored.life.state is not State.FINALIZE)
            for queue in queues + [self._paused] * bool(
                stored.life.state is State.PAUSE and self._suspend_after
            ):
                queue[stored.id] = stored
                queue.move_to_end(stored.id, last=False)

    def forget(self, session: Session, now: float) -> None:
        if session.id in self.live:
            self.end(session, now)
        del self._sessions[session.id]
        self._dormant.pop(session.id, None)
        self._paused.pop(session.id, None)
        self.unsaved.pop(session.id, None)
        self.index.remove(session)
        session.records.clear()

    def end(self, session: Session, now: float) -> None:
        session.life.reset(Signal.END, now)
        self.changed(session, now)

    def record(self, session: Session, record: CallRecord) -> None:
        session.records.append(record)
        del session.records[:-RECORDS_PER_SESSION]
        self._recorded.append((session.records, record))
        if len(self._recorded) > RECORDS:
            records, oldest = self._recorded.popleft()
            if records and records[0] is oldest:
                del records[0]

    def touch(self, session: Session, now: float) -> None:
        """The agent has been heard from."""
        session.seen = now
        self._dormant.pop(session.id, None)
        self._sessions.move_to_end(session.id)
        self.live[session.id] = session
        self.live.move_to_end(session.id)
        self.changed(session, now)

    def save(self, session: Session) -> None:
        if self.on_unsaved and not self.unsaved:
            self.on_unsaved()
        self.unsaved[session.id] = session

    def changed(self, session: Session, now: float) -> None:
        life = session.life
        self.save(session)
        if life.state is State.FINALIZE:
            self.live.pop(session.id, None)
        status = (life.state, life.since, life.asking, life.tools)
        if status == session.announced:
            return
        session.announced = status
        if life.state is not State.PAUSE or life.wait_began == now:
            self._paused.pop(session.id, None)
        if life.state is State.PAUSE and self._suspend_after:
            self._paused[session.id] = session
        if self.on_status:
            self.on_status(session, now)

    def tick(self, now: float) -> None:
        """Run the timers that are due."""
        for _ in range(EXPIRIES_PER_TICK):
            if (session := _first(self._paused)) and now - session.life.wait_began >= self._suspend_after:
                session.life.signal(Signal.OVERDUE, session.life.wait_began + self._suspend_after)
                if self._paused.pop(session.id).id in self.live:
                    self.changed(session, now)
            elif (session := _first(self.live)) and now - session.seen >= self._finalize_after:
                if session.open_requests:
                    self.touch(session, now)
                else:
                    self.end(session, now)
            elif (session := _first(self._dormant)) and now - session.seen >= self._finalize_after:
                # Nothing is reported or stored: it may be alive in another proxy that shares the store.
                self._dormant.pop(session.id).life.reset(Signal.END, session.seen + self._finalize_after)
            elif (session := _first(self._sessions)) and now - session.seen >= self._forget_after:
                if session.open_requests:
                    self.touch(session, now)
                else:
                    self.forget(session, now)
            else:
                return


def _continue_from(stored: Session, early: Session) -> None:
    """The session was heard from before its row was read, and has counted from nothing."""
    early.call_index += stored.call_index
    early.epoch += stored.epoch
    if early.call:
        early.call.index, early.call.epoch, early.call.before = early.call_index, early.epoch, None
    if not early.parent_id:
        early.parent_id, early.relation, early.fork_point = (
            stored.parent_id,
            stored.relation,
            stored.fork_point,
        )


def _first(queue: OrderedDict[str, Session]) -> Session | None:
    return next(iter(queue.values()), None)
