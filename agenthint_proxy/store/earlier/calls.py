"""The call log of release 0.2, which wrote a gap into the call before it, and could take a call back."""

import contextlib
import sqlite3
from typing import Any

import msgspec

from agenthint_proxy.sessions.session import Priority
from agenthint_proxy.store import call_table
from agenthint_proxy.store.call_format import DAMAGE, store_call, unpack
from agenthint_proxy.telemetry.calls import MAIN, SIDE, CallRecord

Waits = tuple[float | None, float | None]
"""A gap, and a person's part of it."""
NO_WAITS: Waits = (None, None)
CALLS_AT_ONCE = 1000

_LAST_CALLS = f"""
    SELECT call.id, call.kind, call.record, previous.gap_ms, previous.human_wait_ms
    FROM calls_2 AS call LEFT JOIN calls_2 AS previous ON previous.id = (
        SELECT max(id) FROM calls_2 WHERE session_id = call.session_id AND id < call.id AND kind != '{SIDE}'
    )
    ORDER BY call.id DESC LIMIT ?
"""
_decode = msgspec.msgpack.Decoder(tuple[dict[str, Any], bytes]).decode


def final_record(old: dict[str, Any], was_taken_back: bool, before: Waits) -> CallRecord:
    """`before` followed the session's previous main call. Raises one of DAMAGE."""
    new = old | {"arrived": old.get("started"), "sent": old.get("started")}
    if was_taken_back or old.get("evidence") == "seen_afterwards":
        new |= {"kind": SIDE, "evidence": "detour", "cache": None}
    if new.get("kind") == SIDE:
        new["priority"] = Priority.BACKGROUND.level
    elif new.get("kind") == MAIN and old.get("call_index") != 1:
        new["gap_before"], new["human_wait_before"] = before
    return msgspec.convert(new, CallRecord)


def has_calls_to_convert(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'calls_2'").fetchone())


def convert_calls(db: sqlite3.Connection) -> bool:
    """The newest few of `calls_2`, into `calls`. A whole log takes seconds, and sessions cannot wait.

    Ids stay, so that a reader's cursor does. Says whether any is left.
    """
    if not has_calls_to_convert(db):
        return False
    db.execute("CREATE INDEX IF NOT EXISTS calls_2_by_session ON calls_2 (session_id)")
    rows, stored = db.execute(_LAST_CALLS, (CALLS_AT_ONCE,)).fetchall(), []
    for serial, kind, data, gap, human_wait in reversed(rows):
        with contextlib.suppress(*DAMAGE):
            old, old["hint"] = unpack(data, _decode)
            stored.append(store_call(final_record(old, kind != old.get("kind"), (gap, human_wait)), serial))
    if len(rows) < CALLS_AT_ONCE:
        db.execute("DROP TABLE calls_2")
    else:
        db.execute("DELETE FROM calls_2 WHERE id >= ?", (rows[-1][0],))
    call_table.append(db, stored)
    return len(rows) == CALLS_AT_ONCE
