"""The tables of the SQLite file, and the way to them from each earlier format."""

import sqlite3

from agenthint_proxy.store.call_table import SUMMARY_COLUMNS
from agenthint_proxy.store.earlier.calls import convert_calls
from agenthint_proxy.store.earlier.sessions import convert_sessions

VERSION = 3

_TABLES = (
    "CREATE TABLE IF NOT EXISTS sessions"
    " (id TEXT NOT NULL UNIQUE, seen_ms REAL NOT NULL, call_index INTEGER NOT NULL, data BLOB NOT NULL)",
    # The column also makes an earlier release that is still running fail to add a row of its own.
    "ALTER TABLE sessions ADD COLUMN called_through TEXT",
    "CREATE INDEX IF NOT EXISTS sessions_by_age ON sessions (seen_ms)",
    "CREATE TABLE IF NOT EXISTS statistics (agent_type TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS retention"
    " (name TEXT PRIMARY KEY, value INTEGER NOT NULL, until_ms REAL NOT NULL)",
    f"CREATE TABLE calls (id INTEGER PRIMARY KEY AUTOINCREMENT, {SUMMARY_COLUMNS}, record BLOB)",
    "CREATE INDEX calls_by_session ON calls (session_id)",
    # These two hold all that a report adds up, so it need not read the records.
    "CREATE INDEX calls_by_time ON calls (arrived_ms, failed, input_tokens, cached_tokens)",
    "CREATE INDEX calls_by_cause ON calls (cause, agent_type, model, upstream, api, price_tier, place,"
    " arrived_ms, input_tokens, output_tokens, cached_tokens, written_tokens, hour_tokens, lost_tokens,"
    " unreported)",
    # Ids go on from format 2's. Else they start at the time, above any cursor into a deleted store.
    "INSERT INTO sqlite_sequence SELECT 'calls',"
    " ifnull(max(seq), CAST((julianday() - 2440587.5) * 86400e6 AS INT)) FROM sqlite_sequence",
)


class ForeignFile(sqlite3.DatabaseError):
    """The file is not one that this release may write to."""


def version_of(db: sqlite3.Connection) -> int:
    """0 for an empty file. Raises ForeignFile."""
    version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > VERSION:
        raise ForeignFile(f"written by a newer release (format {version}; this one reads {VERSION})")
    if version < 1 and tables:
        raise ForeignFile("some other program's database")
    return int(version)


def upgrade(db: sqlite3.Connection) -> None:
    """From an empty file or an earlier format, within the caller's transaction."""
    if (version := version_of(db)) == VERSION:
        return
    if version == 2:
        db.execute("ALTER TABLE calls RENAME TO calls_2")
        for name in ("session", "time", "cause"):
            db.execute(f"DROP INDEX calls_by_{name}")
    for statement in _TABLES:
        db.execute(statement)
    convert_sessions(db)
    convert_calls(db)
    db.execute(f"PRAGMA user_version = {VERSION}")
