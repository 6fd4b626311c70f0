"""The SQLite file. Every method blocks, so the proxy calls them from a thread."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

FILE_NAME = "state.sqlite3"
BUSY_TIMEOUT_S = 2

MIGRATIONS = (
    (
        "CREATE TABLE sessions"
        " (id TEXT NOT NULL UNIQUE, seen_ms REAL NOT NULL, call_index INTEGER NOT NULL, data BLOB NOT NULL)",
        "CREATE INDEX sessions_by_age ON sessions (seen_ms)",
        "CREATE TABLE statistics (agent_type TEXT PRIMARY KEY, data BLOB NOT NULL)",
    ),
    ("CREATE TABLE retention (age_ms REAL NOT NULL, count INTEGER NOT NULL, chosen_ms REAL NOT NULL)",),
)
"""The statements that lead from each format to the next. Those of a released format never change."""
VERSION = len(MIGRATIONS)

# Several proxies may share the file. One that knows less of a session must not set it back.
_SAVE_SESSION = """
    INSERT INTO sessions VALUES (?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE
    SET seen_ms = excluded.seen_ms, call_index = excluded.call_index, data = excluded.data
    WHERE excluded.call_index >= call_index
"""

SessionRow = tuple[str, float, int, bytes]


class Retention(NamedTuple):
    """How old and how many the stored sessions may be."""

    age_ms: float
    sessions: int
    is_chosen: bool
    """The configuration says so. The defaults give way to what another proxy has chosen for the folder."""


class ForeignFile(Exception):
    """The file is not one that this release may write to."""


class Database:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._path = path = folder / FILE_NAME
        if not path.exists():  # SQLite would create it readable by all
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._file = path.stat()
        self._db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
        self._db.text_factory = lambda text: text.decode(errors="replace")  # so a bad row is one row
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        if self._version() < VERSION:
            self._use_write_ahead_log()
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                for statements in MIGRATIONS[self._version() :]:  # another proxy may have been quicker
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {VERSION}")
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _version(self) -> int:
        version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        ).fetchone()
        if version > VERSION:
            raise ForeignFile(f"written by a newer release (format {version}; this one reads {VERSION})")
        if version < 1 and tables:
            raise ForeignFile("some other program's database")
        return int(version)

    def is_gone(self) -> bool:
        """SQLite writes on happily to a file that has been deleted."""
        try:
            return not os.path.samestat(self._file, self._path.stat())
        except (FileNotFoundError, NotADirectoryError):
            return True

    def _use_write_ahead_log(self) -> None:
        """SQLite does not wait for this lock, and two proxies that start together both want it."""
        for _ in range(20):
            with contextlib.suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
                return
            time.sleep(0.01)

    def sessions(
        self, before: tuple[float, int], since_ms: float, count: int
    ) -> list[tuple[float, int, bytes]]:
        """The newest rows older than `before`, each led by its own place in that order."""
        return self._db.execute(
            "SELECT seen_ms, rowid, data FROM sessions WHERE (seen_ms, rowid) < (?, ?) AND seen_ms >= ?"
            " ORDER BY seen_ms DESC, rowid DESC LIMIT ?",
            (*before, since_ms, count),
        ).fetchall()

    def session(self, session_id: str) -> bytes | None:
        row = self._db.execute("SELECT data FROM sessions WHERE id = ?", (session_id,)).fetchone()
        return bytes(row[0]) if row else None

    def statistics(self) -> list[tuple[str, bytes]]:
        return self._db.execute("SELECT agent_type, data FROM statistics").fetchall()

    def save(self, sessions: Iterable[SessionRow], statistics: Iterable[tuple[str, bytes]] = ()) -> None:
        with self._db as db:
            db.executemany(_SAVE_SESSION, sessions)
            db.executemany("INSERT OR REPLACE INTO statistics VALUES (?, ?)", statistics)

    def delete(self, row_ids: Iterable[int]) -> None:
        with self._db as db:
            db.executemany("DELETE FROM sessions WHERE rowid = ?", [(row_id,) for row_id in row_ids])

    def prune(self, retention: Retention, now_ms: float) -> None:
        age_ms, count = retention.age_ms, retention.sessions
        with self._db as db:
            db.execute(
                "DELETE FROM retention WHERE ? OR chosen_ms + age_ms < ?", (retention.is_chosen, now_ms)
            )
            if retention.is_chosen:
                db.execute("INSERT INTO retention VALUES (?, ?, ?)", (age_ms, count, now_ms))
            for chosen_age_ms, chosen_count in db.execute("SELECT age_ms, count FROM retention").fetchall():
                age_ms, count = max(age_ms, chosen_age_ms), max(count, chosen_count)
            db.execute("DELETE FROM sessions WHERE seen_ms <= ?", (now_ms - age_ms,))
            db.execute(
                "DELETE FROM sessions WHERE rowid IN"
                " (SELECT rowid FROM sessions ORDER BY seen_ms DESC LIMIT -1 OFFSET ?)",
                (count,),
            )

    def close(self) -> None:
        self._db.close()
