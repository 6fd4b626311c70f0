"""The call log of release 0.2, which wrote a gap into the call before it, and could take a call back."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from agenthint_proxy.sessions.session import Priority
from agenthint_proxy.store import call_table
from agenthint_proxy.store.call_format import DAMAGE, StoredCall, decompress, hint_from, store_call
from agenthint_proxy.telemetry.calls import MAIN, SIDE, CallRecord

Waits = tuple[float | None, float | None]
"""A gap, and a person's part of it."""
NO_WAITS: Waits = (None, None)


def final_record(old: dict[str, Any], was_taken_back: bool, before: Waits) -> CallRecord:
    """`before` followed the session's previous main call. Raises one of DAMAGE."""
    new = old | {"arrived": old.get("started"), "sent": old.get("started")}
    if was_taken_back or old.get("evidence") == "seen_afterwards":
        new |= {"kind": SIDE, "evidence": "detour", "cache": None}
    if new.get("kind") == SIDE:
        new["priority"] = int(Priority.BACKGROUND)
    elif new.get("kind") == MAIN and old.get("call_index") != 1:
        new["gap_before"], new["human_wait_before"] = before
    return msgspec.convert(new, CallRecord)


def convert_calls(db: sqlite3.Connection) -> None:
    """From the table `calls_2` into `calls`. Ids stay, so that a reader's cursor does."""
    call_table.append(db, _converted(db))
    db.execute("DROP TABLE calls_2")


def _converted(db: sqlite3.Connection) -> Iterator[StoredCall]:
    waits: dict[str, Waits] = {}
    query = "SELECT id, session_id, kind, gap_ms, human_wait_ms, record FROM calls_2 ORDER BY id LIMIT 1000"
    while rows := db.execute(query).fetchall():
        db.execute("DELETE FROM calls_2 WHERE id <= ?", (rows[-1][0],))  # so that the file need not grow
        for number, session_id, kind, gap, human_wait, data in rows:
            with contextlib.suppress(*DAMAGE):
                old, hint = msgspec.msgpack.decode(decompress(data), type=tuple[dict[str, Any], bytes])
                old["hint"] = hint_from(hint)
                call = final_record(old, kind != old.get("kind"), waits.get(session_id, NO_WAITS))
                yield store_call(call, number)
            if kind != SIDE:
                waits[session_id] = gap, human_wait
