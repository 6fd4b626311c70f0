"""Reads the SQLite file, and creates and changes nothing. An earlier format is read through a copy."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from agenthint_proxy.store.earlier.calls import convert_calls, has_calls_to_convert
from agenthint_proxy.store.sqlite.database import FILE_NAME, connect
from agenthint_proxy.store.sqlite.schema import VERSION, upgrade, version_of


class DatabaseReader:
    def __init__(self, folder: Path) -> None:
        self._path = (folder / FILE_NAME).absolute()
        self._copy: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def view(self, needs_oldest: bool) -> Iterator[sqlite3.Connection]:
        """The store at one moment. A missing one is empty. The oldest calls are converted last."""
        with contextlib.closing(connect(self._address())) as db:
            db.execute("BEGIN")
            if version_of(db) == VERSION and not (needs_oldest and has_calls_to_convert(db)):
                self.close()
                yield db
            else:
                self._copy = self._copy or _upgraded_copy(db)
                yield self._copy

    def _address(self) -> str:
        if not self._path.exists():
            return ":memory:"
        # Unlike mode=ro, mode=rw removes its side files as it closes. A read-only folder can have none.
        is_frozen = not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()
        return f"{self._path.as_uri()}?{'immutable=1' if is_frozen else 'mode=rw'}"

    def close(self) -> None:
        if self._copy:
            self._copy.close()
            self._copy = None


def _upgraded_copy(db: sqlite3.Connection) -> sqlite3.Connection:
    copy = connect("")  # a temporary file, which SQLite deletes
    try:
        db.backup(copy)
        with copy:
            upgrade(copy)
            while convert_calls(copy):
                pass
    except BaseException:
        copy.close()
        raise
    return copy
