"""Reads the store at start and writes changes behind the calls. Its failures only show in the status."""

import asyncio
import contextlib
import math
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from agenthint_proxy.config.keys import Config
from agenthint_proxy.sessions.tracker import Tracker
from agenthint_proxy.store import format
from agenthint_proxy.store.database import FILE_NAME, Database, ForeignFile
from agenthint_proxy.telemetry.logs import Log, describe

WRITE_DELAY_S = 0.05
RETRY_S = 1.0
STATISTICS_EVERY_MS = 500
PAGE = 200
PRUNE_EVERY = 2000  # rows written
FLUSH_S = 3.0

Result = TypeVar("Result")


class _Worker:
    """One daemon thread. An executor's would be joined at exit, which a hung disk would block."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="store", daemon=True).start()

    def __call__(self, job: Callable[[], Result]) -> "asyncio.Future[Result]":
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # a write that has been handed over is not called off
        self._jobs.put((future, job))
        return asyncio.wrap_future(future)

    def stop(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)


class StoreWriter:
    def __init__(self, folder: Path, config: Config, tracker: Tracker, log: Log) -> None:
        self._folder, self._config, self._tracker, self._log = folder, config, tracker, log
        self._registry = tracker.registry
        self._database: Database | None = None
        self._in_thread = _Worker()
        self._changed = asyncio.Event()
        self._registry.on_unsaved = self._changed.set
        self.ready = asyncio.Event()
        """The newest sessions have been read, or cannot be."""
        self._read = self._given_up = self._statistics_unsaved = False
        self._place = (math.inf, 0)  # how far the reading has got
        self._statistics_saved_at = -math.inf
        self._unpruned = PRUNE_EVERY
        self._restored = self._written = self._failures = 0
        self._error: str | None = None

    def health(self) -> dict[str, Any]:
        return {
            "path": str(self._folder / FILE_NAME),
            "ok": self._error is None,
            "error": self._error,
            "restoring": self._tracker.restoring,
            "restored": self._restored,
            "written": self._written,
            "failures": self._failures,
        }

    async def run(self) -> None:
        while not self._read and not self._given_up:
            self._tracker.restoring = True
            try:
                await self._restore()
                self._read, self._error = True, None
            except Exception as error:
                self._failed(error)
            self._tracker.restoring = False
            self.ready.set()
            if not self._read:
                await asyncio.sleep(RETRY_S)
        while not self._given_up and await self._changed.wait():
            await asyncio.sleep(WRITE_DELAY_S)
            if not await self._write():
                await asyncio.sleep(RETRY_S)

    async def close(self) -> None:
        self._statistics_saved_at = -math.inf
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_S):
                if not self._given_up and (self._read or self._database):
                    await self._write()
                if self._database:
                    await self._in_thread(self._database.close)
        self._in_thread.stop()

    def _open(self) -> Database:
        self._database = self._database or Database(self._folder)
        return self._database

    def _oldest_kept(self) -> float:
        return self._tracker.clock() - self._config.forget_after_ms

    async def _restore(self) -> None:
        for agent_type, data in await self._in_thread(lambda: self._open().statistics()):
            format.load_statistics(data, self._tracker.learning.of(agent_type))
        while len(self._registry) < self._config.limits.max_sessions and (
            rows := await self._in_thread(
                lambda: self._open().sessions(self._place, self._oldest_kept(), PAGE)
            )
        ):
            for _, _, data in rows:
                self._registry.restore(format.load_session(data))
            self._place, self._restored = rows[-1][:2], self._restored + len(rows)
            if len(rows) < PAGE:
                return
            self.ready.set()

    async def _write(self) -> bool:
        registry, now = self._registry, self._tracker.clock()
        sessions, registry.unsaved = registry.unsaved, {}
        self._statistics_unsaved |= bool(sessions)
        with_statistics = self._statistics_unsaved and now - self._statistics_saved_at >= STATISTICS_EVERY_MS
        if with_statistics or not self._statistics_unsaved:
            self._changed.clear()
        if not sessions and not with_statistics:
            return True
        try:
            rows = list(map(format.dump_session, sessions.values()))
            learned = self._tracker.learning.by_agent_type.items() if with_statistics else ()
            statistics = [(agent_type, format.dump_statistics(each)) for agent_type, each in learned]
            await self._in_thread(lambda: self._open().save(rows, statistics))
            self._unpruned += len(rows)
            if self._unpruned >= min(PRUNE_EVERY, self._config.limits.max_sessions):
                self._unpruned, since = 0, self._oldest_kept()
                await self._in_thread(lambda: self._open().prune(since, self._config.limits.max_sessions))
        except Exception as error:
            self._failed(error)
            registry.unsaved |= {key: s for key, s in sessions.items() if registry.get(key) is s}
            self._changed.set()
            return False
        if with_statistics:
            self._statistics_unsaved, self._statistics_saved_at = False, now
        self._written, self._error = self._written + len(rows), None
        return True

    def _failed(self, error: Exception) -> None:
        """A full, locked or read-only store is tried again. A damaged or foreign one is left as it is."""
        if isinstance(error, sqlite3.OperationalError | OSError):
            cause = error.strerror if isinstance(error, OSError) else str(error)
        elif isinstance(error, ForeignFile | sqlite3.DatabaseError | ValueError):
            self._given_up = True
            cause = f"{error if isinstance(error, ForeignFile) else 'corrupt'}; move it away to start afresh"
        else:
            cause = describe(error)
            self._log.fault("store", error)
        self._failures += 1
        if self._error != (message := f"{FILE_NAME}: {cause}"):
            self._error = message
            self._log("warning", "the store cannot be used; sessions are kept in memory", cause=message)
