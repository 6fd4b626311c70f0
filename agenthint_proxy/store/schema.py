"""The tables of the SQLite file, and the way to them from each earlier format."""

import sqlite3

from agenthint_proxy.store.earlier.calls import convert_calls
from agenthint_proxy.store.earlier.sessions import convert_sessions

MIGRATIONS = (
    (
        "CREATE TABLE sessions"
        " (id TEXT NOT NULL UNIQUE, seen_ms REAL NOT NULL, call_index INTEGER NOT NULL, data BLOB NOT NULL)",
        "CREATE INDEX sessions_by_age ON sessions (seen_ms)",
        "CREATE TABLE statistics (agent_type TEXT PRIMARY KEY, data BLOB NOT NULL)",
    ),
    (
        "CREATE TABLE retention (name TEXT PRIMARY KEY, value INTEGER NOT NULL, until_ms REAL NOT NULL)",
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY AUTOINCREMENT, started_ms INTEGER, session_id TEXT, call_index INTEGER,
            kind TEXT, proxy TEXT, agent_type TEXT, model TEXT, upstream TEXT, api TEXT, failed INTEGER,
            unreported INTEGER, input_tokens INTEGER, cached_tokens INTEGER, lost_tokens INTEGER,
            cause TEXT, place TEXT, gap_ms REAL, human_wait_ms REAL, record BLOB
        )""",
        # Ids start at the time, so that a cursor into a deleted store skips nothing of the next one.
        "INSERT INTO sqlite_sequence VALUES ('calls', CAST((julianday() - 2440587.5) * 86400e6 AS INT))",
        "CREATE INDEX calls_by_session ON calls (session_id)",
        "CREATE INDEX calls_by_time ON calls (started_ms, failed, input_tokens, cached_tokens)",
        "CREATE INDEX calls_by_cause ON calls (cause, agent_type, model, upstream, api, place,"
        " started_ms, input_tokens, lost_tokens, unreported)",
    ),
    (
        # Release 0.2 fails to write to these tables, so one that is still running adds no row of its own.
        "ALTER TABLE sessions ADD COLUMN called_through TEXT",
        "ALTER TABLE calls RENAME TO calls_2",
        *[f"DROP INDEX calls_by_{name}" for name in ("session", "time", "cause")],
        # Between the id and the record stand the members of `Summary`.
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY AUTOINCREMENT, arrived_ms INTEGER, session_id TEXT, proxy TEXT,
            agent_type TEXT, model TEXT, upstream TEXT, api TEXT, failed INTEGER, unreported INTEGER,
            input_tokens INTEGER, cached_tokens INTEGER, lost_tokens INTEGER, cause TEXT, place TEXT,
            miss BLOB, number INTEGER, call_index INTEGER, price_tier INTEGER, output_tokens INTEGER,
            written_tokens INTEGER, hour_tokens INTEGER, prefill_ms INTEGER, latency_ms INTEGER, labels TEXT,
            record BLOB
        )""",
        "UPDATE sqlite_sequence SET name = 'calls' WHERE name = 'calls_2'",
        "CREATE INDEX calls_by_session ON calls (session_id)",
        # These two hold all that a report adds up, so it need not read the records.
        "CREATE INDEX calls_by_time ON calls (arrived_ms, failed, input_tokens, cached_tokens)",
        "CREATE INDEX calls_by_cause ON calls (cause, agent_type, model, upstream, api, price_tier, place,"
        " arrived_ms, input_tokens, output_tokens, cached_tokens, written_tokens, hour_tokens, lost_tokens,"
        " unreported)",
    ),
)
"""The statements that lead from each format to the next. Those of a released format never change."""
VERSION = len(MIGRATIONS)


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Within the caller's transaction."""
    for statements in MIGRATIONS[version:]:
        for statement in statements:
            db.execute(statement)
    if version < 3:
        convert_sessions(db)
        convert_calls(db)
    db.execute(f"PRAGMA user_version = {VERSION}")
