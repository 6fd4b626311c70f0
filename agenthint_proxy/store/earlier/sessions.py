"""The sessions in SQLite's formats 1 and 2, which had names of their own for a part of each session."""

import contextlib
import sqlite3
from typing import Any

import msgspec

from agenthint_proxy.facts.history import DIGEST_SIZE, HUMAN, RESPONSE, digests_in, kinds_of
from agenthint_proxy.facts.ids import tool_call_id_from, tool_name_from
from agenthint_proxy.sessions.lifecycle import Compaction
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.store.session_format import dump_session

NOTE = b"n"  # the kind that format 1 gave to user text which the agent had written


def convert_sessions(db: sqlite3.Connection) -> None:
    """A damaged row stays as it is, and is counted when it is read."""
    for (row_id,) in db.execute("SELECT rowid FROM sessions").fetchall():
        (data,) = db.execute("SELECT data FROM sessions WHERE rowid = ?", (row_id,)).fetchone()
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
            old = msgspec.msgpack.decode(data, type=dict[str, Any])
            new = (dump_session(_session(old)), old.get("written_by"), row_id)
            db.execute("UPDATE sessions SET data = ?, called_through = ? WHERE rowid = ?", new)


def _session(old: dict[str, Any]) -> Session:
    """Each part takes from `old` the members that have kept their names."""
    since, heard = old["since"], digests_in(old.get("heard", b""))
    tools = [
        {"call_id": tool_call_id_from(call_id), "name": tool_name_from(name), "started": since}
        for call_id, name in old.get("open_tools", ())
    ]
    fingerprints = {
        "reply_digests": b"".join([digest for digest in heard if digest[:1] != RESPONSE]),
        "response_ids": [digest for digest in heard if digest[:1] == RESPONSE],
        "questions": old.get("phrases", ()),
        "tool_call_ids": old.get("errands", ()),
        "arguments": old.get("arguments", old.get("errands", ())),  # format 1 kept both together
        "summarised_at": old["call_index"],
    }
    parts = {
        "last_seen": old["seen"],
        "status": {"since": since, "wait_began": since, "state": old["state"], "tools": tools},
        "lineage": old,
        "call": _call(old.get("call")),
        "fingerprints": old | fingerprints,
        "compaction": Compaction.COUNTED if old.get("rewrite_declared") else Compaction.NONE,
    }
    return msgspec.convert(old | parts, Session)


def _call(old: dict[str, Any] | None) -> dict[str, Any] | None:
    if old is None:
        return None
    history = bytearray(old["history"])
    history[::DIGEST_SIZE] = kinds_of(old["history"]).replace(NOTE, HUMAN)
    return old | {"history": bytes(history), "before": _call(old.get("before"))}
