"""The SQLite file. Every method blocks, so the proxy calls them from a thread."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agenthint_proxy.sessions.session import Session
from agenthint_proxy.store import call_table
from agenthint_proxy.store.call_format import StoredCall
from agenthint_proxy.store.earlier.calls import convert_calls, has_calls_to_convert
from agenthint_proxy.store.session_format import dump_session, load_session
from agenthint_proxy.store.sqlite.schema import VERSION, ForeignFile, upgrade, version_of

FILE_NAME = "state.sqlite3"
BUSY_TIMEOUT_S = 2
FAILURES = (OSError, sqlite3.DatabaseError)

# Several proxies may share the file. One that knows less of a session must not set it back.
_SAVE_SESSION = """
    INSERT INTO sessions VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE
    SET seen_ms = excluded.seen_ms, call_index = excluded.call_index, data = excluded.data,
        called_through = excluded.called_through
    WHERE excluded.call_index >= call_index OR typeof(call_index) != 'integer'
"""


class SessionRow(NamedTuple):
    id: str
    seen_ms: float
    call_index: int
    data: bytes
    called_through: str | None
    """The proxy that has its call open or failed; see `presence.py`."""

    @classmethod
    def of(cls, session: Session, unix_offset: float = 0, proxy: str | None = None) -> "SessionRow":
        call, data = session.call, dump_session(session, unix_offset)
        called_through = proxy if call and (call.is_open or call.failed) else None
        return cls(session.id, session.last_seen + unix_offset, session.call_index, data, called_through)


class Retention(NamedTuple):
    """How old and how many the stored sessions and calls may be."""

    age_ms: float
    sessions: int
    calls: int
    chosen: frozenset[str] = frozenset()
    """Those that the configuration sets. A default gives way to what another proxy has chosen."""


def may_pass(error: Exception) -> bool:
    """A full, locked or read-only store is tried again. A damaged or foreign one is left as it is."""
    return isinstance(error, OSError | sqlite3.OperationalError)


def describe_failure(error: Exception) -> str:
    if may_pass(error):
        return f"{FILE_NAME}: {error.strerror if isinstance(error, OSError) else error}"
    cause = error if isinstance(error, ForeignFile) else "corrupt"
    return f"{FILE_NAME}: {cause}; move it away to start afresh"


def connect(address: str) -> sqlite3.Connection:
    db = sqlite3.connect(address, timeout=BUSY_TIMEOUT_S, check_same_thread=False, uri=True)
    db.text_factory = lambda text: text.decode(errors="replace")  # so a bad row is one row
    return db


class Database:
    def __init__(self, folder: Path, max_calls: int | None = None) -> None:
        self._max_calls = max_calls
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / FILE_NAME
        if not path.exists():  # SQLite would create it readable by all
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._files = {path: path.stat()}
        self._db = connect(path.absolute().as_uri())
        try:
            self._prepare()
            with contextlib.suppress(FileNotFoundError):  # it holds the newest writes
                log = Path(f"{path}-wal")
                self._files[log] = log.stat()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        if version_of(self._db) < VERSION:
            self._use_write_ahead_log()
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                upgrade(db)  # unless another proxy has been quicker
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA temp_store = MEMORY")  # else a statement of many rows writes a journal file
        self._db.execute("PRAGMA cache_size = -8000")  # KiB: room for the pages that one batch touches

    def is_gone(self) -> bool:
        """SQLite writes on happily to a file that has been deleted."""
        try:
            return not all(os.path.samestat(opened, path.stat()) for path, opened in self._files.items())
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
    ) -> list[tuple[float, int, bytes, str | None]]:
        """The newest rows older than `before`, each led by its own place in that order."""
        return self._db.execute(
            "SELECT seen_ms, rowid, data, called_through FROM sessions"
            " WHERE (seen_ms, rowid) < (?, ?) AND seen_ms >= ?"
            " ORDER BY seen_ms DESC, rowid DESC LIMIT ?",
            (*before, since_ms, count),
        ).fetchall()

    def session(self, session_id: str) -> Session | None:
        """A damaged one is deleted, as its call index would keep that id from being stored again."""
        row = self._db.execute("SELECT rowid, data FROM sessions WHERE id = ?", (session_id,)).fetchone()
        try:
            return load_session(row[1]) if row else None
        except (ValueError, TypeError):
            self.delete([row[0]])
            return None

    def statistics(self) -> list[tuple[str, bytes]]:
        return self._db.execute("SELECT agent_type, data FROM statistics ORDER BY rowid").fetchall()

    def save(self, sessions: Iterable[SessionRow]) -> None:
        with self._db as db:
            db.executemany(_SAVE_SESSION, sessions)

    def save_statistics(self, rows: Iterable[tuple[str, bytes]], newest_kept: int) -> None:
        with self._db as db:
            db.executemany("INSERT OR REPLACE INTO statistics VALUES (?, ?)", rows)
            db.execute(
                "DELETE FROM statistics WHERE rowid IN"
                " (SELECT rowid FROM statistics ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (newest_kept,),
            )

    def delete(self, row_ids: Iterable[int]) -> None:
        with self._db as db:
            db.executemany("DELETE FROM sessions WHERE rowid = ?", [(row_id,) for row_id in row_ids])

    def has_calls_to_convert(self) -> bool:
        return has_calls_to_convert(self._db)

    def convert_some_calls(self) -> bool:
        """Of those that an earlier release has logged. Says whether any is left."""
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            return convert_calls(db)

    def append_calls(self, calls: Iterable[StoredCall]) -> None:
        with self._db as db:
            call_table.append(db, calls)
            self._drop_excess_calls()

    def _drop_excess_calls(self) -> None:
        self._db.execute(
            "DELETE FROM calls WHERE id <= (SELECT max(id) FROM calls)"
            " - max(?, coalesce((SELECT value FROM retention WHERE name = 'calls'), 0))",
            (self._max_calls,),  # with None, nothing is deleted
        )

    def prune(self, retention: Retention, now_ms: float) -> None:
        with self._db as db:
            db.execute("DELETE FROM retention WHERE until_ms < ? OR typeof(value) != 'integer'", (now_ms,))
            age_ms = self._agreed("age_ms", retention, now_ms + retention.age_ms)
            count = self._agreed("sessions", retention, now_ms + age_ms)
            self._agreed("calls", retention, now_ms + age_ms)
            db.execute("DELETE FROM sessions WHERE seen_ms <= ?", (now_ms - age_ms,))
            db.execute(
                "DELETE FROM sessions WHERE rowid IN"
                " (SELECT rowid FROM sessions ORDER BY seen_ms DESC LIMIT -1 OFFSET ?)",
                (count,),
            )
            db.execute("DELETE FROM calls WHERE arrived_ms < ?", (now_ms - age_ms,))
            self._drop_excess_calls()

    def _agreed(self, name: str, retention: Retention, until_ms: float) -> float:
        """A limit for the folder. One that this proxy has chosen is noted for the others."""
        own: float = getattr(retention, name)
        if name in retention.chosen:
            self._db.execute("INSERT OR REPLACE INTO retention VALUES (?, ?, ?)", (name, own, until_ms))
        chosen = self._db.execute("SELECT value FROM retention WHERE name = ?", (name,)).fetchone()
        return max(own, *chosen) if chosen else own

    def close(self) -> None:
        self._db.close()
