"""The statements on a table of calls that its writers and readers share."""

import itertools
import sqlite3
from collections.abc import Iterable, Sequence

from msgspec.structs import astuple

from agenthint_proxy.store.call_format import StoredCall, Summary
from agenthint_proxy.store.call_storage import Selection

ROWS_AT_ONCE = 128


def condition_for(selection: Selection) -> str:
    """Its parameters are the selection's members."""
    tests = ("session_id = :session_id", "arrived_ms >= :since_ms", "proxy = :proxy")
    chosen = [test for test, value in zip(tests, selection, strict=True) if value is not None]
    return " AND ".join(chosen) or "1"


def append(db: sqlite3.Connection, calls: Iterable[StoredCall]) -> None:
    rows = ((call.number, call.record, *astuple(call.summary)) for call in calls)
    insert(db, ("id", "record", *Summary.__struct_fields__), rows)


def insert(db: sqlite3.Connection, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Many rows to a statement, because the thread must wait for the interpreter after every step.

    The last go in parts of 64, 32, 16... rows, so that only a few statements are compiled and kept.
    """
    marks, rows = f"({','.join('?' * len(columns))})", iter(rows)
    while left := list(itertools.islice(rows, ROWS_AT_ONCE)):
        while left:
            count = 1 << len(left).bit_length() - 1
            statement = f"INSERT INTO calls ({','.join(columns)}) VALUES {','.join([marks] * count)}"
            db.execute(statement, list(itertools.chain.from_iterable(left[:count])))
            del left[:count]
