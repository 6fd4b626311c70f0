"""What a stored row holds. This is a released format: add members with defaults, and rename none.

Times are stored as Unix milliseconds. `unix_offset` is the clock's; see `facts/clock.py`.
"""

from collections.abc import Container
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from agenthint_proxy.facts.history import DIGEST_SIZE, HUMAN, RESPONSE, digests_in, kinds_of
from agenthint_proxy.facts.ids import tool_call_id_from, tool_name_from
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.phrases import Phrases
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction.adaptive_ttl import CANDIDATES_S, Tally
from agenthint_proxy.prediction.statistics import (
    ACTION,
    TOOL_ACTION,
    Scope,
    Statistics,
    StatisticsByScope,
    Window,
)
from agenthint_proxy.sessions.fingerprints import Fingerprints
from agenthint_proxy.sessions.flat_prompts import Point
from agenthint_proxy.sessions.lifecycle import Compaction, State
from agenthint_proxy.sessions.session import Call, Exchange, Lineage, Priority, Session
from agenthint_proxy.sessions.status import OpenTool, Status
from agenthint_proxy.store.database import SessionRow

FORMAT_1_NOTE = b"n"  # the kind that format 1 gave to user text which the agent had written
MAX_NUMBER = 2**53

Count = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
Time = Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Scores = Annotated[tuple[Time, ...], Meta(min_length=len(CANDIDATES_S), max_length=len(CANDIDATES_S))]
Windows = list[tuple[str, int, list[Time | str]]]


class StoredCall(Struct, omit_defaults=True):
    history: bytes
    index: Count
    epoch: Count
    outcome: Outcome
    reply: bytes = b""
    other_replies: tuple[bytes, ...] = ()
    reply_length: int = 0
    reply_without_ids: int = 0
    response: bytes = b""
    partial: bool = False
    previous: bytes = b""
    system: int = 0
    tools: int = 0
    limits_tool_choice: bool = False
    max_tokens: int | None = None
    signature: int | None = None
    turn_id: str | None = None
    window: str | None = None
    end_hook_is_final: bool = True
    reads_like_an_order: bool = False
    priority: Priority = Priority.CONTINUING
    position: Count = 1
    turn_started: Time = 0
    ended: Time = 0
    gap: Time | None = None
    fresh: bool = False
    same_prefix: bool = True
    ended_turn: bool = False
    last_prompt: SentPrompt | None = None
    before: Exchange | None = None
    upstream: str = ""
    end_in_doubt: bool = False


class StoredSession(Struct, omit_defaults=True):
    id: str
    agent_type: str
    seen: Time
    call_index: Count
    epoch: Count
    state: State
    since: Time
    tenant: int = 0
    parent_id: str | None = None
    relation: str | None = None
    fork_point: Count | None = None
    call: StoredCall | None = None
    open_tools: tuple[tuple[str, str], ...] = ()
    rewrite_declared: bool = False
    long_gaps: Scores | None = None
    upstreams: tuple[str, ...] = ()
    written_by: str | None = None
    """The proxy that has its call open or failed; see `proxies.py`."""

    # The session's fingerprints.
    heard: bytes = b""
    """`reply_digests` and `response_ids`."""
    phrases: Phrases = ()
    """`questions`."""
    errands: Phrases = ()
    """`tool_call_ids`. Format 1 has `arguments` among them."""
    arguments: Phrases | None = None
    opening: int = 0
    exchanges: Phrases = ()
    last_reply: Phrases = ()
    summaries: Phrases = ()
    side_exchange: bytes = b""
    points: tuple[Point, ...] = ()


class StoredTally(Struct):
    scores: Scores
    gaps: Annotated[float, Meta(ge=0, le=MAX_NUMBER)]


class StoredStatistics(Struct):
    series: Windows
    tools: Windows
    retention: tuple[StoredTally, StoredTally, StoredTally]


_encode = msgspec.msgpack.Encoder().encode
_decode_session = msgspec.msgpack.Decoder(StoredSession).decode
_decode_statistics = msgspec.msgpack.Decoder(StoredStatistics).decode


def _shifted(call: StoredCall, by: float) -> StoredCall:
    if not by:
        return call
    sent = call.last_prompt and replace(call.last_prompt, cached_at=call.last_prompt.cached_at + by)
    return replace(call, turn_started=call.turn_started + by, ended=call.ended + by, last_prompt=sent)


def dump_session(session: Session, unix_offset: float = 0, proxy: str | None = None) -> SessionRow:
    status, call, kept = session.status, session.call, session.fingerprints
    stored = StoredSession(
        id=session.id,
        agent_type=session.agent_type,
        seen=session.last_seen + unix_offset,
        call_index=session.call_index,
        epoch=session.epoch,
        tenant=session.tenant,
        state=status.state,
        since=status.since + unix_offset,
        **asdict(session.lineage),
        call=_shifted(msgspec.convert(call, StoredCall, from_attributes=True), unix_offset) if call else None,
        open_tools=tuple([(tool.call_id, tool.name) for tool in status.tools]),
        rewrite_declared=session.compaction in (Compaction.COUNTED, Compaction.COUNTED_EARLY),
        long_gaps=session.long_gaps,
        upstreams=session.upstreams,
        written_by=proxy if call and (call.is_open or call.failed) else None,
        heard=kept.reply_digests + b"".join(kept.response_ids),
        phrases=kept.questions,
        errands=kept.tool_call_ids,
        arguments=kept.arguments,
        opening=kept.opening,
        exchanges=kept.exchanges,
        last_reply=kept.last_reply,
        summaries=kept.summaries,
        side_exchange=kept.side_exchange,
        points=kept.points,
    )
    return session.id, stored.seen, session.call_index, _encode(stored)


def load_session(data: bytes, unix_offset: float = 0, running: Container[str | None] = ()) -> Session:
    """`running` names the other proxies that are alive. Raises ValueError for a damaged row."""
    stored = _decode_session(data)
    call = _load_call(_shifted(stored.call, -unix_offset)) if stored.call else None
    if call and stored.written_by in running:
        call = replace(call, outcome=Outcome.UNREAD)  # its reply, or its retry, goes through that proxy
    elif call and call.is_open:
        call = replace(call, outcome=Outcome.ABANDONED)  # it ended with its proxy
    since = stored.since - unix_offset
    tools = [
        OpenTool(tool_call_id_from(call_id), tool_name_from(name), since)
        for call_id, name in stored.open_tools
    ]
    return Session(
        stored.id,
        stored.agent_type,
        Status(since, stored.state, tuple(tools), wait_began=since),
        stored.seen - unix_offset,
        tenant=stored.tenant,
        call_index=stored.call_index,
        epoch=stored.epoch,
        lineage=Lineage(stored.parent_id, stored.relation, stored.fork_point),
        call=call,
        fingerprints=_load_fingerprints(stored),
        compaction=Compaction.COUNTED if stored.rewrite_declared else Compaction.NONE,
        long_gaps=stored.long_gaps,
        upstreams=stored.upstreams,
    )


def _load_call(stored: StoredCall) -> Call:
    if any(len(digests) % DIGEST_SIZE for digests in (stored.history, stored.reply, *stored.other_replies)):
        raise ValueError("a digest is cut short")
    history = bytearray(stored.history)
    history[::DIGEST_SIZE] = kinds_of(stored.history).replace(FORMAT_1_NOTE, HUMAN)
    return replace(Call(**asdict(stored)), history=bytes(history))


def _load_fingerprints(stored: StoredSession) -> Fingerprints:
    replies, response_ids = stored.heard, []
    if RESPONSE in kinds_of(replies):
        response_ids = [digest for digest in digests_in(replies) if digest[:1] == RESPONSE]
        replies = b"".join([digest for digest in digests_in(replies) if digest[:1] != RESPONSE])
    return Fingerprints(
        reply_digests=replies,
        response_ids=tuple(response_ids),
        tool_call_ids=stored.errands,
        opening=stored.opening,
        questions=stored.phrases,
        exchanges=stored.exchanges,
        last_reply=stored.last_reply,
        arguments=stored.errands if stored.arguments is None else stored.arguments,
        summaries=stored.summaries,
        summarised_at=stored.call_index,
        side_exchange=stored.side_exchange,
        points=stored.points,
    )


def dump_scope(scope: Scope) -> str:
    return msgspec.json.encode(scope).decode()


def statistics_rows(statistics: StatisticsByScope, scopes: Container[Scope]) -> list[tuple[str, bytes]]:
    return [
        (dump_scope(scope), dump_statistics(each)) for scope, each in statistics.items() if scope in scopes
    ]


def load_scope(key: str, only_upstream: str | None) -> Scope | None:
    """Releases up to 0.2 kept statistics by agent type alone, mixing all upstreams. Those serve only one."""
    try:
        return msgspec.json.decode(key, type=Scope)
    except ValueError:
        return Scope(0, only_upstream, key) if only_upstream else None


def dump_statistics(learned: Statistics) -> bytes:
    series, tools = (
        [(name, position, list(samples)) for (name, position), samples in windows.items()]
        for windows in (learned.series, learned.tools)
    )
    ttl = learned.ttl
    pooled, after_short, after_long = (
        StoredTally(tally.scores, tally.gaps) for tally in (ttl.pooled, ttl.after_short, ttl.after_long)
    )
    return _encode(StoredStatistics(series, tools, (pooled, after_short, after_long)))


def load_statistics(data: bytes, into: Statistics) -> None:
    """Raises ValueError for a damaged row, and then changes nothing."""
    stored = _decode_statistics(data)
    series = {
        (name, position): Window(_checked(samples, name == ACTION), into.window)
        for name, position, samples in stored.series
    }
    tools = {
        (tool_name_from(name), position): Window(_checked(samples, False), into.window)
        for name, position, samples in stored.tools
    }
    if not stored.retention[0].gaps:
        raise ValueError("the tally of all gaps is empty")
    into.series |= series
    into.tools |= tools
    ttl = into.ttl
    ttl.pooled, ttl.after_short, ttl.after_long = (Tally(each.scores, each.gaps) for each in stored.retention)


def _checked(samples: list[float | str], are_actions: bool) -> list[float | str]:
    if any(isinstance(sample, str) != are_actions for sample in samples):
        raise ValueError("a sample is of the wrong type")
    return [
        TOOL_ACTION + tool_name_from(sample.removeprefix(TOOL_ACTION))
        if isinstance(sample, str) and sample.startswith(TOOL_ACTION)
        else sample
        for sample in samples
    ]
