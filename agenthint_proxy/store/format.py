"""What a stored row holds. This is a released format: add members with defaults, and rename none."""

import msgspec
from msgspec import Struct

from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction.retention import Tally
from agenthint_proxy.prediction.statistics import Statistics, Window
from agenthint_proxy.sessions.lifecycle import Lifecycle, OpenTool, State
from agenthint_proxy.sessions.session import Call, Compaction, Priority, Session
from agenthint_proxy.store.database import SessionRow

Marks = tuple[int, ...]
Windows = list[tuple[str, int, list[float | str]]]


class StoredCall(Struct, omit_defaults=True):
    history: bytes
    index: int
    epoch: int
    outcome: Outcome
    reply: bytes = b""
    response: bytes = b""
    partial: bool = False
    previous: bytes = b""
    system: int = 0
    tools: int = 0
    max_tokens: int | None = None
    signature: int | None = None
    turn_id: str | None = None
    window: str | None = None
    priority: Priority = Priority.CONTINUING
    position: int = 1
    turn_started: float = 0
    ended: float = 0
    gap: float | None = None
    fresh: bool = False
    same_prefix: bool = True
    ended_turn: bool = False


class StoredSession(Struct, omit_defaults=True):
    id: str
    agent_type: str
    seen: float
    call_index: int
    epoch: int
    state: State
    since: float
    parent_id: str | None = None
    relation: str | None = None
    fork_point: int | None = None
    call: StoredCall | None = None
    open_tools: tuple[tuple[str, str], ...] = ()
    rewrite_declared: bool = False
    long_gaps: tuple[float, ...] | None = None
    heard: bytes = b""
    phrases: Marks = ()
    summaries: Marks = ()
    errands: Marks = ()


class StoredStatistics(Struct):
    series: Windows
    tools: Windows
    retention: tuple[Tally, Tally, Tally]


_encode = msgspec.msgpack.Encoder().encode
_decode_session = msgspec.msgpack.Decoder(StoredSession).decode
_decode_statistics = msgspec.msgpack.Decoder(StoredStatistics).decode


def dump_session(session: Session) -> SessionRow:
    life, call = session.life, session.call
    stored = StoredSession(
        id=session.id,
        agent_type=session.agent_type,
        seen=session.seen,
        call_index=session.call_index,
        epoch=session.epoch,
        state=life.state,
        since=life.since,
        parent_id=session.parent_id,
        relation=session.relation,
        fork_point=session.fork_point,
        call=msgspec.convert(call, StoredCall, from_attributes=True) if call else None,
        open_tools=tuple([(tool.call_id, tool.name) for tool in life.tools]),
        rewrite_declared=session.compaction is Compaction.DECLARED,
        long_gaps=session.long_gaps,
        heard=session.heard,
        phrases=session.phrases,
        summaries=session.summaries,
        errands=session.errands,
    )
    return session.id, session.seen, session.call_index, _encode(stored)


def load_session(data: bytes) -> Session:
    """Raises ValueError for a damaged row."""
    members = msgspec.structs.asdict(stored := _decode_session(data))
    for name in ("state", "since", "call", "open_tools", "rewrite_declared"):
        del members[name]
    call = Call(**msgspec.structs.asdict(stored.call)) if stored.call else None
    if call and call.outcome is Outcome.OPEN:  # it ended with the process
        call.outcome = Outcome.ABANDONED
    tools = tuple([OpenTool(call_id, name, stored.since, 0) for call_id, name in stored.open_tools])
    return Session(
        **members,
        life=Lifecycle(stored.since, stored.state, tools, wait_began=stored.since),
        call=call,
        compaction=Compaction.DECLARED if stored.rewrite_declared else Compaction.NONE,
        summarised_at=stored.call_index,
        restored=True,
    )


def dump_statistics(learned: Statistics) -> bytes:
    series, tools = (
        [(name, position, list(samples)) for (name, position), samples in windows.items()]
        for windows in (learned.series, learned.tools)
    )
    retention = learned.retention
    return _encode(
        StoredStatistics(series, tools, (retention.pooled, retention.after_short, retention.after_long))
    )


def load_statistics(data: bytes, into: Statistics) -> None:
    stored = _decode_statistics(data)
    for windows, rows in ((into.series, stored.series), (into.tools, stored.tools)):
        for name, position, samples in rows:
            windows[name, position] = Window(samples, into.window)
    into.retention.pooled, into.retention.after_short, into.retention.after_long = stored.retention
