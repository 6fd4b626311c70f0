"""Learned statistics as both stores keep them. Add members with defaults, and rename none."""

from collections.abc import Container
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agenthint_proxy.facts.ids import tool_name_from
from agenthint_proxy.prediction.adaptive_ttl import CANDIDATES_S, Tally
from agenthint_proxy.prediction.statistics import (
    ACTION,
    TOOL_ACTION,
    Scope,
    Statistics,
    StatisticsByScope,
    Window,
)
from agenthint_proxy.store.session_format import MAX_NUMBER

Windows = list[tuple[str, int, list[Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] | str]]]


class StoredStatistics(Struct):
    series: Windows
    tools: Windows
    retention: tuple[Tally, Tally, Tally]


_encode = msgspec.msgpack.Encoder().encode
_decode_statistics = msgspec.msgpack.Decoder(StoredStatistics).decode


def dump_scope(scope: Scope) -> str:
    return msgspec.json.encode(scope).decode()


def statistics_rows(statistics: StatisticsByScope, scopes: Container[Scope]) -> list[tuple[str, bytes]]:
    return [
        (dump_scope(scope), _dump_statistics(each)) for scope, each in statistics.items() if scope in scopes
    ]


def _dump_statistics(learned: Statistics) -> bytes:
    series, tools = (
        [(name, position, list(samples)) for (name, position), samples in windows.items()]
        for windows in (learned.series, learned.tools)
    )
    ttl = learned.ttl
    return _encode(StoredStatistics(series, tools, (ttl.pooled, ttl.after_short, ttl.after_long)))


def load_statistics(key: str, data: bytes, statistics: StatisticsByScope) -> None:
    """Raises ValueError for a damaged row, and then changes nothing."""
    stored = _decode_statistics(data)
    if not (stored.retention[0].gaps and all(map(_is_sound, stored.retention))):
        raise ValueError("a tally of gaps is damaged")
    series = {(name, at): _checked(samples, name == ACTION) for name, at, samples in stored.series}
    tools = {(tool_name_from(name), at): _checked(samples, False) for name, at, samples in stored.tools}
    try:
        into = statistics.to_add_to(msgspec.json.decode(key, type=Scope))
    except ValueError:
        into = statistics.to_inherit(agent_type=key)
    for windows, loaded in ((into.series, series), (into.tools, tools)):
        windows |= {name: Window(samples, into.window) for name, samples in loaded.items()}
    into.ttl.pooled, into.ttl.after_short, into.ttl.after_long = stored.retention


def _is_sound(tally: Tally) -> bool:
    is_in_range = all(abs(number) <= MAX_NUMBER for number in (*tally.scores, tally.gaps))
    return is_in_range and tally.gaps >= 0 and len(tally.scores) == len(CANDIDATES_S)


def _checked(samples: list[float | str], are_actions: bool) -> list[float | str]:
    if any(isinstance(sample, str) != are_actions for sample in samples):
        raise ValueError("a sample is of the wrong type")
    return [
        TOOL_ACTION + tool_name_from(sample.removeprefix(TOOL_ACTION))
        if isinstance(sample, str) and sample.startswith(TOOL_ACTION)
        else sample
        for sample in samples
    ]
