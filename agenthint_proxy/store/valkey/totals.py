"""Adds up the call log's summaries, as a query would in SQLite."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.store.valkey.rows import name_of
from agenthint_proxy.telemetry.call_storage import (
    FAILURES,
    NOT_MISSES,
    Bucket,
    Group,
    Totals,
    bucket_starts,
    place_of,
)
from agenthint_proxy.telemetry.calls import CallRecord

SECOND_MS = 1000  # the narrowest bucket


class Summary(Struct, array_like=True, gc=False):
    """Stored by position: add members at the end, with defaults. `append_calls.lua` reads the first two."""

    arrived: int
    name: str
    proxy: str
    call_index: int | None
    alike: tuple[Cause | None, str | None, str | None, str, str, str | None]
    """The first five members of its `Group`, and its `place_of`."""
    failed: bool
    unreported: bool
    input_tokens: int
    cached_tokens: int | None
    lost_tokens: int | None
    miss: Explanation | None

    @classmethod
    def of(cls, call: CallRecord) -> "Summary":
        usage, cache = call.usage or Usage(), call.cache
        miss = cache if cache and cache.cause not in NOT_MISSES else None
        cause, place = cache.cause if cache else None, place_of(miss) if miss else None
        return cls(
            int(call.arrived),
            name_of(call.session_id).decode() if call.session_id else "",
            call.proxy,
            call.call_index,
            (cause, call.agent_type, call.model, call.upstream, call.api, place),
            call.outcome in FAILURES,
            call.outcome is Outcome.COMPLETE and usage.cached is None,
            usage.input or 0,
            usage.cached,
            cache.lost_tokens if cache else None,
            miss,
        )


class _Sum(Struct, gc=False):
    calls: int = 0
    failed: int = 0
    unreported: int = 0
    input_tokens: int = 0
    cached_tokens: int | None = None
    cache_reported_tokens: int = 0
    lost_tokens: int | None = None
    miss: Explanation | None = None

    def add(self, call: Summary) -> None:
        self.calls += 1
        self.failed += call.failed
        self.unreported += call.unreported
        self.input_tokens += call.input_tokens
        self.miss = call.miss
        if call.cached_tokens is not None:
            self.cached_tokens = (self.cached_tokens or 0) + call.cached_tokens
            self.cache_reported_tokens += call.input_tokens
        if call.lost_tokens is not None:
            self.lost_tokens = (self.lost_tokens or 0) + call.lost_tokens


class Tally:
    def __init__(self, taken_back: Iterable[tuple[str, str, float]]) -> None:
        """`taken_back` gives a session's name, the first call index, and the moment."""
        self._taken_back: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for name, index, at_ms in taken_back:
            self._taken_back[name].append((int(index), at_ms))
        self._groups: dict[tuple[Cause | None, str | None, str | None, str, str, str | None], _Sum] = (
            defaultdict(_Sum)
        )
        self._buckets: dict[int, _Sum] = defaultdict(_Sum)

    def add(self, summaries: list[Summary]) -> None:
        for call in summaries:
            if call.name in self._taken_back and self._is_taken_back(call):
                call.alike, call.lost_tokens, call.miss = (None, *call.alike[1:5], None), None, None
            self._groups[call.alike].add(call)
            self._buckets[call.arrived // SECOND_MS].add(call)

    def _is_taken_back(self, call: Summary) -> bool:
        return any(
            (call.call_index or 0) >= index and call.arrived + 1 <= at_ms
            for index, at_ms in self._taken_back[call.name]
        )

    def totals(self) -> Totals:
        groups = [
            Group(*alike[:5], each.calls, each.input_tokens, each.lost_tokens, each.unreported, each.miss)
            for alike, each in self._groups.items()
        ]
        return Totals(groups, self._series() if self._buckets else [])

    def _series(self) -> list[Bucket]:
        starts = bucket_starts(min(self._buckets) * SECOND_MS, max(self._buckets) * SECOND_MS)
        within: list[list[_Sum]] = [[] for _ in starts]
        for second, each in self._buckets.items():
            within[(second * SECOND_MS - starts.start) // starts.step].append(each)
        return [_bucket(start, seconds) for start, seconds in zip(starts, within, strict=True)]


def _bucket(start_ms: int, seconds: list[_Sum]) -> Bucket:
    cached = [each.cached_tokens for each in seconds if each.cached_tokens is not None]
    return Bucket(
        start_ms,
        sum([each.calls for each in seconds]),
        sum([each.failed for each in seconds]),
        sum([each.input_tokens for each in seconds]),
        sum(cached) if cached else None,
        sum([each.cache_reported_tokens for each in seconds]),
    )
