"""Fills an SQL table of calls: the one in the SQLite file, or one in memory for Valkey's summaries."""

import contextlib
import itertools
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import astuple

from agenthint_proxy.store.call_format import StoredCall, Summary

SUMMARY_COLUMNS = ", ".join(Summary.__struct_fields__)
ROWS_AT_ONCE = 128

Result = TypeVar("Result")


def append(db: sqlite3.Connection, calls: Iterable[StoredCall]) -> None:
    _insert(db, ((call.serial, *astuple(call.summary), call.record) for call in calls))


def query_in_memory(summaries: Iterable[Summary], query: Callable[[sqlite3.Connection], Result]) -> Result:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE calls (id INTEGER PRIMARY KEY, {SUMMARY_COLUMNS})")
        _insert(db, ((None, *astuple(summary)) for summary in summaries))
        return query(db)


def _insert(db: sqlite3.Connection, rows: Iterator[Sequence[object]]) -> None:
    """Many rows to a statement, because the thread must wait for the interpreter after every step.

    The last go in parts of 64, 32, 16... rows, so that only a few statements are compiled and kept.
    """
    while left := list(itertools.islice(rows, ROWS_AT_ONCE)):
        marks = f"({','.join('?' * len(left[0]))})"
        while left:
            count = 1 << len(left).bit_length() - 1
            statement = f"INSERT INTO calls VALUES {','.join([marks] * count)}"
            db.execute(statement, list(itertools.chain.from_iterable(left[:count])))
            del left[:count]
