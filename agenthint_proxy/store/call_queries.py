"""The questions that are put to a table of calls, whichever store has filled it."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.cache.prefill import Timing
from agenthint_proxy.facts.labels import OTHER, TRAITS
from agenthint_proxy.store.call_format import load_miss
from agenthint_proxy.store.call_storage import Filter, Selection
from agenthint_proxy.telemetry.calls import call_id
from agenthint_proxy.telemetry.totals import Bucket, Costliest, Group, Totals, bucket_starts

TIMED_CALLS, VALUES_KEPT_APART = 2000, 1000

_INPUT = (
    "ifnull(sum(input_tokens), 0), sum(cached_tokens),"
    " ifnull(sum(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL), 0)"
)
# Beside its only `max`, SQLite gives the id of the row that has that value.
_GROUPS = f"""
    SELECT {{value}} AS value, id, max(ifnull(lost_tokens, 0)),
        cause, agent_type, model, upstream, api, price_tier,
        count(*), sum(unreported OR input_tokens IS NOT NULL), count(lost_tokens),
        sum(unreported), sum(unreported AND input_tokens IS NULL),
        {_INPUT}, ifnull(sum(output_tokens), 0),
        sum(written_tokens), sum(hour_tokens), sum(lost_tokens),
        ifnull(sum(min(lost_tokens, written_tokens)), 0), ifnull(sum(min(lost_tokens, hour_tokens)), 0)
    FROM {{calls}} GROUP BY cause, agent_type, model, upstream, api, price_tier, place {{apart}}
"""
_AMONG_LARGEST = """
    CASE WHEN {value} IS NULL OR {value} IN (
        SELECT {value} FROM {calls} GROUP BY 1 ORDER BY sum(input_tokens) DESC, 1 LIMIT :kept
    ) THEN {value} ELSE :other END
"""
_LABEL_VALUE = "CASE WHEN json_valid(labels) THEN json_extract(labels, '$.' || :label) END"
_SESSION_IDS = f"""
    SELECT session_id FROM calls
    WHERE (:upstream IS NULL OR upstream = :upstream) AND (:failed IS NULL OR failed = :failed)
        AND (:cause IS NULL OR cause = :cause) AND (:label IS NULL OR {_LABEL_VALUE} = :value)
        AND typeof(session_id) = 'text'
    GROUP BY +session_id ORDER BY max(arrived_ms) DESC
"""
_COSTLIEST = """
    SELECT miss, proxy, number, session_id, call_index, CAST(arrived_ms AS INT), lost_tokens
    FROM calls WHERE id = ?
"""
_TIMINGS = f"""
    SELECT upstream, model, input_tokens - cached_tokens, output_tokens, prefill_ms, latency_ms
    FROM {{}} AND NOT failed AND typeof(input_tokens + cached_tokens + output_tokens + latency_ms) = 'integer'
    ORDER BY arrived_ms DESC LIMIT {TIMED_CALLS}
"""
_BUCKETS = f"""
    SELECT (arrived_ms - :first_ms) / :width_ms AS bucket, count(*), sum(failed), {_INPUT}
    FROM {{}} GROUP BY bucket
"""


def condition_for(selection: Selection) -> str:
    """Its parameters are the selection's members."""
    tests = ("session_id = :session_id", "arrived_ms >= :since_ms", "proxy = :proxy")
    chosen = [test for test, value in zip(tests, selection, strict=True) if value is not None]
    return " AND ".join(chosen) or "1"


def totals_in(db: sqlite3.Connection, selection: Selection, by: str | None) -> Totals:
    is_indexed = bool(db.execute("PRAGMA index_list(calls)").fetchall())

    def calls(index: str) -> str:
        if selection.session_id is not None:
            index = "calls_by_session"
        elif selection.proxy:
            index = "calls_by_time"
        return f"calls {f'INDEXED BY {index}' * is_indexed} WHERE {condition_for(selection)}"

    values, by_time = selection._asdict(), calls("calls_by_time")
    query = _GROUPS.format(value="NULL", calls=calls("calls_by_cause"), apart="")
    groups = [group for _, group in _groups(db, query, values)]
    totals = Totals(groups, _series(db, by_time, values), _timings(db, by_time, values))
    if by is None:
        return totals
    value = _AMONG_LARGEST.format(value=by if by in TRAITS else _LABEL_VALUE, calls=by_time)
    query, by_value = _GROUPS.format(value=value, calls=by_time, apart=", value"), defaultdict(list)
    for name, group in _groups(db, query, values | {"label": by, "kept": VALUES_KEPT_APART, "other": OTHER}):
        by_value[name].append(group)
    return totals._replace(by=by_value)


def session_ids_in(db: sqlite3.Connection, wanted: Filter) -> list[str]:
    return [session_id for (session_id,) in db.execute(_SESSION_IDS, wanted._asdict()).fetchall()]


def _groups(
    db: sqlite3.Connection, query: str, values: dict[str, object]
) -> Iterator[tuple[str | None, Group]]:
    for value, row_id, _, cause, *figures in db.execute(query, values).fetchall():
        miss, proxy, number, *call = db.execute(_COSTLIEST, (row_id,)).fetchone()
        costliest = Costliest(call_id(proxy, number), *call)
        with contextlib.suppress(ValueError):
            yield value, Group._make((cause and Cause(cause), *figures, costliest, load_miss(miss)))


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
