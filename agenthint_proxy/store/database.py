"""The SQLite file. Every method blocks, so the proxy calls them from a thread."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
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
        # These two hold all that a report adds up, so it need not read the records.
        "CREATE INDEX calls_by_time ON calls (started_ms, failed, input_tokens, cached_tokens)",
        "CREATE INDEX calls_by_cause ON calls (cause, agent_type, model, upstream, api, place,"
        " started_ms, input_tokens, lost_tokens, unreported)",
    ),
)
"""The statements that lead from each format to the next. Those of a released format never change."""
VERSION = len(MIGRATIONS)
FIRST_WITH_CALLS = 2

# Several proxies may share the file. One that knows less of a session must not set it back.
_SAVE_SESSION = """
    INSERT INTO sessions VALUES (?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE
    SET seen_ms = excluded.seen_ms, call_index = excluded.call_index, data = excluded.data
    WHERE excluded.call_index >= call_index OR typeof(call_index) != 'integer'
"""

SessionRow = tuple[str, float, int, bytes]


class Retention(NamedTuple):
    """How old and how many the stored sessions and calls may be."""

    age_ms: float
    sessions: int
    calls: int
    chosen: frozenset[str] = frozenset()
    """Those that the configuration sets. A default gives way to what another proxy has chosen."""


class ForeignFile(Exception):
    """The file is not one that this release may write to."""


def describe_failure(error: OSError | sqlite3.DatabaseError | ForeignFile) -> str:
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"{FILE_NAME}: {error.strerror if isinstance(error, OSError) else error}"
    cause = error if isinstance(error, ForeignFile) else "corrupt"
    return f"{FILE_NAME}: {cause}; move it away to start afresh"


def _connect(address: str) -> sqlite3.Connection:
    db = sqlite3.connect(address, timeout=BUSY_TIMEOUT_S, check_same_thread=False, uri=True)
    db.text_factory = lambda text: text.decode(errors="replace")  # so a bad row is one row
    return db


def _version(db: sqlite3.Connection) -> int:
    version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > VERSION:
        raise ForeignFile(f"written by a newer release (format {version}; this one reads {VERSION})")
    if version < 1 and tables:
        raise ForeignFile("some other program's database")
    return int(version)


@contextlib.contextmanager
def open_for_reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """One moment's view of the calls. Nothing is created or migrated: a missing or older store has none."""
    path = (folder / FILE_NAME).absolute()
    if path.exists():
        # Unlike mode=ro, mode=rw removes its side files as it closes. A read-only folder can have none.
        is_frozen = not os.access(folder, os.W_OK) and not Path(f"{path}-wal").exists()
        with contextlib.closing(
            _connect(f"{path.as_uri()}?{'immutable=1' if is_frozen else 'mode=rw'}")
        ) as db:
            db.execute("BEGIN")
            if _version(db) >= FIRST_WITH_CALLS:
                yield db
                return
    with contextlib.closing(_connect(":memory:")) as empty:
        for statements in MIGRATIONS:
            empty.executescript(";".join(statements))
        yield empty


class Database:
    def __init__(self, folder: Path, max_calls: int | None = None) -> None:
        self._max_calls = max_calls
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / FILE_NAME
        if not path.exists():  # SQLite would create it readable by all
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._files = {path: path.stat()}
        self._db = _connect(path.absolute().as_uri())
        try:
            self._prepare()
            with contextlib.suppress(FileNotFoundError):  # it holds the newest writes
                log = Path(f"{path}-wal")
                self._files[log] = log.stat()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        if _version(self._db) < VERSION:
            self._use_write_ahead_log()
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                for statements in MIGRATIONS[_version(db) :]:  # another proxy may have been quicker
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {VERSION}")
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

    @contextlib.contextmanager
    def changing_calls(self) -> Iterator[sqlite3.Connection]:
        """A transaction, at whose end the oldest calls make room for the new ones."""
        with self._db as db:
            yield db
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
            db.execute("DELETE FROM calls WHERE started_ms < ?", (now_ms - age_ms,))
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
