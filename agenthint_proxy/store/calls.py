"""The call log in the SQLite file.

A row holds the whole record, and beside it the members that queries need. `kind` and the two waits
are amended in their columns alone. SQLite lets one writer in at a time and never uses an id twice,
so the ids are a cursor that skips and repeats nothing, however many proxies write.
"""

import asyncio
import contextlib
import itertools
import re
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.store.call_format import dump_call, load_call
from agenthint_proxy.store.database import Database, ForeignFile, describe_failure, open_for_reading
from agenthint_proxy.store.thread import StoreThread
from agenthint_proxy.telemetry.call_storage import (
    FAILURES,
    NOT_MISSES,
    Amendment,
    BadCursor,
    Bucket,
    Gap,
    Group,
    Page,
    Selection,
    Totals,
    Unavailable,
    bucket_starts,
    place_of,
)
from agenthint_proxy.telemetry.calls import MAIN, SIDE, CallRecord

ROWS_AT_ONCE = 128

Result = TypeVar("Result")
Row = tuple[Any, ...]
Writer = Callable[[Callable[[Database], None]], Awaitable[None]]

# Each statement takes many rows, because the thread must wait for the interpreter after every step.
_APPEND = "INSERT INTO calls SELECT NULL, * FROM (VALUES {})"
_CLOSE_GAPS = f"""
    UPDATE calls SET gap_ms = column3, human_wait_ms = column4 FROM (VALUES {{}})
    WHERE id = (
        SELECT max(id) FROM calls WHERE session_id = column1 AND kind != '{SIDE}' AND call_index = column2
    )
"""
# A forgotten session's id may be used again, so this goes back no further than to the call named.
_TAKE_BACK = f"""
    UPDATE calls SET kind = '{SIDE}', cause = NULL, place = NULL, lost_tokens = NULL
    WHERE session_id = :id AND kind != '{SIDE}' AND call_index >= :index
    AND id >= (SELECT max(id) FROM calls WHERE session_id = :id AND kind = '{MAIN}' AND call_index <= :index)
"""
_RECORDS = "SELECT id, kind, gap_ms, human_wait_ms, record FROM calls"
_GROUPS = """
    SELECT cause, agent_type, model, upstream, api,
        count(*), coalesce(sum(input_tokens), 0), sum(lost_tokens), sum(unreported), max(id)
    FROM calls INDEXED BY {} WHERE {} GROUP BY cause, agent_type, model, upstream, api, place
"""
_BUCKET = """
    SELECT count(*), coalesce(sum(failed), 0), coalesce(sum(input_tokens), 0), sum(cached_tokens),
        coalesce(sum(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL), 0)
    FROM calls INDEXED BY {} WHERE {} AND started_ms < :end_ms
"""


class SqliteCalls:
    """Reads through a connection and a thread of its own, so that no query holds up a write."""

    def __init__(self, folder: Path, writer: Writer | None = None) -> None:
        self._folder, self._writer, self._in_thread = folder, writer, StoreThread()

    def close(self) -> None:
        self._in_thread.stop()

    async def write(self, amendments: Sequence[Amendment], calls: Sequence[CallRecord]) -> int:
        assert self._writer is not None
        rows: list[Row] = []
        for start in range(0, len(calls), ROWS_AT_ONCE):
            rows += rows_for(calls[start : start + ROWS_AT_ONCE])  # the thread would wait its turn for each
            await asyncio.sleep(0)
        with _as_unavailable():
            await self._writer(lambda database: write(database, amendments, rows))
        return len(rows)

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        if after and not re.fullmatch("[0-9]{1,18}", after):
            raise BadCursor
        return await self._read(lambda db: _page(db, selection, int(after or 0), limit))

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        query = f"{_RECORDS} WHERE session_id = ? ORDER BY id DESC LIMIT ?"
        return await self._read(lambda db: _records(db.execute(query, (session_id, limit)).fetchall())[::-1])

    async def totals(self, selection: Selection) -> Totals:
        return await self._read(lambda db: Totals(_groups(db, selection), _series(db, selection)))

    async def _read(self, query: Callable[[sqlite3.Connection], Result]) -> Result:
        def read() -> Result:
            with open_for_reading(self._folder) as db:
                return query(db)

        with _as_unavailable():
            return await self._in_thread(read)


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.DatabaseError, ForeignFile) as error:
        raise Unavailable(describe_failure(error)) from None


def rows_for(calls: Sequence[CallRecord]) -> list[Row]:
    rows = []
    for call in calls:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            rows.append(_row(call))
    return rows


def write(database: Database, amendments: Sequence[Amendment], rows: Sequence[Row]) -> None:
    with database.changing_calls() as db:
        for kind, alike in itertools.groupby(amendments, type):
            if kind is Gap:
                _execute_for(db, _CLOSE_GAPS, list(alike))
            else:
                db.executemany(_TAKE_BACK, [{"id": each[0], "index": each[1]} for each in alike])
        _execute_for(db, _APPEND, rows)


def _execute_for(db: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> None:
    """In parts of 1, 2, 4... rows, so that only a few statements are compiled and kept."""
    done = 0
    while left := len(rows) - done:
        part = rows[done : done + min(ROWS_AT_ONCE, 1 << left.bit_length() - 1)]
        done += len(part)
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        db.execute(statement.format(marks), list(itertools.chain.from_iterable(part)))


def _row(call: CallRecord) -> Row:
    """Encoding the record also proves that SQLite will take each of its texts."""
    usage, cache = call.usage or Usage(), call.cache
    return (
        int(call.arrived),
        call.session_id,
        call.call_index,
        call.kind,
        call.proxy,
        call.agent_type,
        call.model,
        call.upstream,
        call.api,
        int(call.outcome in FAILURES),
        int(call.outcome is Outcome.COMPLETE and usage.cached is None),
        usage.input,
        usage.cached,
        cache and cache.lost_tokens,
        cache and str(cache.cause),
        place_of(cache) if cache and cache.cause not in NOT_MISSES else None,
        call.gap,
        call.human_wait,
        dump_call(call),
    )


def _records(rows: list[Row]) -> list[CallRecord]:
    records = []
    for _, kind, gap, human_wait, data in rows:
        with contextlib.suppress(ValueError, TypeError):
            record = load_call(data)
            record.gap, record.human_wait = gap and float(gap), human_wait and float(human_wait)
            if kind != record.kind:
                record.take_back()
            records.append(record)
    return records


def _condition(selection: Selection) -> str:
    tests = ("session_id = :session_id", "started_ms >= :since_ms", "proxy = :proxy")
    return (
        " AND ".join(test for test, value in zip(tests, selection, strict=True) if value is not None) or "1"
    )


def _page(db: sqlite3.Connection, selection: Selection, after: int, limit: int) -> Page:
    index = "NOT INDEXED" if selection.session_id is None else "INDEXED BY calls_by_session"
    query = f"{_RECORDS} {index} WHERE id > :after AND {_condition(selection)} ORDER BY id LIMIT :limit"
    while rows := db.execute(query, {**selection._asdict(), "after": after, "limit": limit}).fetchall():
        after = rows[-1][0]
        if records := _records(rows):
            return Page(records, str(after))
    return Page([], str(after))


def _index_for(selection: Selection, otherwise: str) -> str:
    if selection.session_id is not None:
        return "calls_by_session"
    return "calls_by_time" if selection.proxy else otherwise


def _groups(db: sqlite3.Connection, selection: Selection) -> list[Group]:
    query = _GROUPS.format(_index_for(selection, "calls_by_cause"), _condition(selection))
    groups = []
    for name, *figures, example_id in db.execute(query, selection._asdict()).fetchall():
        with contextlib.suppress(ValueError):
            cause = Cause(name) if name else None
            example = _explanation(db, example_id) if cause and cause not in NOT_MISSES else None
            groups.append(Group._make((cause, *figures, example)))
    return groups


def _explanation(db: sqlite3.Connection, row_id: int) -> Explanation | None:
    records = _records(db.execute(f"{_RECORDS} WHERE id = ?", (row_id,)).fetchall())
    return records[0].cache if records else None


def _series(db: sqlite3.Connection, selection: Selection) -> list[Bucket]:
    index = _index_for(selection, "calls_by_time")
    among = f"FROM calls INDEXED BY {index} WHERE {_condition(selection)} AND started_ms < 1e15"
    span = f"SELECT (SELECT min(started_ms) {among}), (SELECT max(started_ms) {among})"
    first, last = db.execute(span, selection._asdict()).fetchone()
    if first is None:
        return []
    starts, series = bucket_starts(first, last), []
    for start in starts:
        within = selection._replace(since_ms=max(start, first))
        query, end = _BUCKET.format(index, _condition(within)), start + starts.step
        series.append(Bucket(start, *db.execute(query, {**within._asdict(), "end_ms": end}).fetchone()))
    return series
