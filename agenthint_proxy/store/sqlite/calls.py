"""The call log in the SQLite file.

SQLite lets one writer in at a time and never uses an id twice, so the ids are a cursor that skips and
repeats nothing, however many proxies write.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from agenthint_proxy.store.call_format import StoredCall, load_call
from agenthint_proxy.store.call_queries import condition_for, session_ids_in, totals_in
from agenthint_proxy.store.call_storage import Filter, Page, Selection, Unavailable, serial_in
from agenthint_proxy.store.sqlite.database import FAILURES, describe_failure
from agenthint_proxy.store.sqlite.reader import DatabaseReader
from agenthint_proxy.store.sqlite.thread import StoreThread
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.totals import Totals

CONVERSION_CHECK_S = 0.02

Result = TypeVar("Result")
Writer = Callable[[Sequence[StoredCall]], Awaitable[None]]


class SqliteCalls:
    """Reads through a connection and a thread of its own, so that no query holds up a write."""

    def __init__(
        self, folder: Path, writer: Writer | None = None, is_converting: Callable[[], bool] = lambda: False
    ) -> None:
        self._is_converting = is_converting
        self._reader, self._writer, self._in_thread = DatabaseReader(folder), writer, StoreThread()

    def close(self) -> None:
        self._in_thread.stop(self._reader.close)

    async def append(self, calls: Sequence[StoredCall]) -> None:
        assert self._writer is not None
        with _as_unavailable():
            await self._writer(calls)

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        return await self._read(lambda db: _page(db, selection, serial_in(after), limit))

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        query = "SELECT record FROM calls WHERE session_id = ? ORDER BY id DESC LIMIT ?"
        rows = await self._read(
            lambda db: db.execute(query, (session_id, limit)).fetchall(), needs_oldest=False
        )
        return [call for (record,) in reversed(rows) if (call := load_call(record))]

    async def totals(self, selection: Selection, by: str | None = None) -> Totals:
        return await self._read(lambda db: totals_in(db, selection, by), needs_oldest=not selection.proxy)

    async def session_ids(self, wanted: Filter) -> list[str]:
        return await self._read(lambda db: session_ids_in(db, wanted))

    async def _read(self, query: Callable[[sqlite3.Connection], Result], needs_oldest: bool = True) -> Result:
        def read() -> Result:
            with self._reader.view(needs_oldest) as db:
                return query(db)

        while needs_oldest and self._is_converting():  # a copy would take as long, and miss new calls
            await asyncio.sleep(CONVERSION_CHECK_S)
        with _as_unavailable():
            return await self._in_thread(read)


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise Unavailable(describe_failure(error)) from None


def _page(db: sqlite3.Connection, selection: Selection, after: int, limit: int) -> Page:
    index = "NOT INDEXED" if selection.session_id is None else "INDEXED BY calls_by_session"
    query = (
        f"SELECT id, record FROM calls {index} WHERE id > :after AND {condition_for(selection)}"
        " ORDER BY id LIMIT :limit"
    )
    while rows := db.execute(query, {**selection._asdict(), "after": after, "limit": limit}).fetchall():
        after = rows[-1][0]
        if calls := [call for _, record in rows if (call := load_call(record))]:
            return Page(calls, str(after))
    return Page([], str(after))
