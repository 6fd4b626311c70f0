"""Adds up calls for a report, from a table of their summaries."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import astuple

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.cache.prefill import Timing
from agenthint_proxy.store.call_format import Summary, load_miss
from agenthint_proxy.store.call_table import condition_for, insert
from agenthint_proxy.telemetry.call_storage import Bucket, Costliest, Group, Selection, Totals, bucket_starts

TIMED_CALLS = 2000

# Beside its only `max`, SQLite gives the id of the row that has that value.
_GROUPS = """
    SELECT id, max(ifnull(lost_tokens, 0)), cause, agent_type, model, upstream, api, price_tier,
        count(*), sum(unreported OR input_tokens IS NOT NULL), count(lost_tokens),
        sum(unreported), sum(unreported AND input_tokens IS NULL),
        ifnull(sum(input_tokens), 0), ifnull(sum(output_tokens), 0), ifnull(sum(cached_tokens), 0),
        sum(written_tokens), sum(hour_tokens), sum(lost_tokens),
        ifnull(sum(min(lost_tokens, written_tokens)), 0), ifnull(sum(min(lost_tokens, hour_tokens)), 0)
    FROM {} GROUP BY cause, agent_type, model, upstream, api, price_tier, place
"""
_COSTLIEST = """
    SELECT miss, proxy || '-' || number, session_id, call_index, CAST(arrived_ms AS INT), lost_tokens
    FROM calls WHERE id = ?
"""
_TIMINGS = f"""
    SELECT upstream, model, input_tokens - cached_tokens, output_tokens, prefill_ms, latency_ms
    FROM {{}} AND NOT failed AND typeof(input_tokens + cached_tokens + output_tokens + latency_ms) = 'integer'
    ORDER BY arrived_ms DESC LIMIT {TIMED_CALLS}
"""
_BUCKETS = """
    SELECT (arrived_ms - :first_ms) / :width_ms AS bucket,
        count(*), sum(failed), coalesce(sum(input_tokens), 0), sum(cached_tokens),
        coalesce(sum(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL), 0)
    FROM {} GROUP BY bucket
"""


def totals_in(db: sqlite3.Connection, selection: Selection, is_indexed: bool = True) -> Totals:
    def calls(index: str) -> str:
        if selection.session_id is not None:
            index = "calls_by_session"
        elif selection.proxy:
            index = "calls_by_time"
        return f"calls {f'INDEXED BY {index}' * is_indexed} WHERE {condition_for(selection)}"

    values = selection._asdict()
    groups, by_time = _groups(db, calls("calls_by_cause"), values), calls("calls_by_time")
    return Totals(groups, _series(db, by_time, values), _timings(db, by_time, values))


def totals_of(summaries: Iterable[Summary], selection: Selection) -> Totals:
    """For a store that cannot add up by itself."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE calls (id INTEGER PRIMARY KEY, {', '.join(Summary.__struct_fields__)})")
        insert(db, Summary.__struct_fields__, map(astuple, summaries))
        return totals_in(db, selection, is_indexed=False)


def _groups(db: sqlite3.Connection, calls: str, values: dict[str, object]) -> list[Group]:
    groups = []
    for row_id, _, cause, *figures in db.execute(_GROUPS.format(calls), values).fetchall():
        miss, *call = db.execute(_COSTLIEST, (row_id,)).fetchone()
        with contextlib.suppress(ValueError):
            groups.append(Group._make((cause and Cause(cause), *figures, Costliest(*call), load_miss(miss))))
    return groups


def _timings(
    db: sqlite3.Connection, calls: str, values: dict[str, object]
) -> dict[tuple[str, str | None], list[Timing]]:
    timings = defaultdict(list)
    for upstream, model, *figures in db.execute(_TIMINGS.format(calls), values).fetchall():
        timings[upstream, model].append(Timing(*figures))
    return timings


def _series(db: sqlite3.Connection, calls: str, values: dict[str, object]) -> list[Bucket]:
    calls += " AND arrived_ms < 1e15"  # which leaves out a damaged one
    span = f"SELECT (SELECT min(arrived_ms) FROM {calls}), (SELECT max(arrived_ms) FROM {calls})"
    first, last = db.execute(span, values).fetchone()
    if first is None:
        return []
    starts = bucket_starts(first, last)
    found = db.execute(_BUCKETS.format(calls), values | {"first_ms": starts.start, "width_ms": starts.step})
    sums = {place: figures for place, *figures in found}
    return [Bucket(start, *sums.get(place, (0, 0, 0, None, 0))) for place, start in enumerate(starts)]
