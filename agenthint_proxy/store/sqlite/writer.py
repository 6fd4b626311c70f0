"""Reads the store at start and writes changes behind the calls. Its failures only show in the status."""

import asyncio
import contextlib
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction.statistics import MAX_SCOPES, Observations, Scope, StatisticsByScope
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.store import session_format, statistics_format
from agenthint_proxy.store.call_storage import Unavailable
from agenthint_proxy.store.sqlite.calls import SqliteCalls
from agenthint_proxy.store.sqlite.database import (
    FILE_NAME,
    Database,
    ForeignFile,
    Retention,
    SessionRow,
    describe_failure,
)
from agenthint_proxy.store.sqlite.presence import Presence
from agenthint_proxy.store.sqlite.thread import StoreThread
from agenthint_proxy.telemetry.logs import Log, describe

SAVE_DELAY_S = 0.05
LOOK_FOR_FILE_S = 1.0  # as it may have been deleted
RETRY_S = 1.0
LAST_SAVE_S = 3.0
STATISTICS_EVERY_MS = 500
PRUNE_EVERY_MS = 60_000
SESSIONS_AT_ONCE = 200  # so that streams keep flowing


def _retention(config: Config) -> Retention:
    keys = {"age_ms": "forget_after_ms", "sessions": "max_sessions", "calls": "max_calls"}
    given = config.model_fields_set | config.limits.model_fields_set
    chosen = frozenset(name for name, key in keys.items() if key in given)
    return Retention(config.forget_after_ms, config.limits.max_sessions, config.limits.max_calls, chosen)


class StoreWriter:
    def __init__(
        self,
        folder: Path,
        config: Config,
        registry: Registry,
        statistics: StatisticsByScope,
        clock: Clock,
        log: Log,
    ) -> None:
        self._folder, self._registry, self._statistics = folder, registry, statistics
        self._clock, self._log = clock, log
        self._retention = _retention(config)
        self._database: Database | None = None
        self._presence, self._in_thread = Presence(folder), StoreThread()
        self.calls = SqliteCalls(folder, self._write_calls, lambda: self._is_converting and not self._error)
        self.ready = asyncio.Event()
        """The newest sessions have been read, or cannot be."""
        self._read = self._given_up = False
        self._is_converting = True
        self._read_up_to = (math.inf, 0)

        self._changed = asyncio.Event()
        self._unsaved: set[str] = set()
        self._statistics_unsaved: set[Scope] = set()
        self._statistics_saved_at = self._pruned_at = self._checked_at = -math.inf
        self._forgotten = 0
        registry.listeners.append(self._follow)
        statistics.on_observations = self._note

        self._restored = self._written = self._damaged = self._failures = 0
        self._error: str | None = None

    def health(self) -> dict[str, Any]:
        return {
            "path": str(self._folder / FILE_NAME),
            "ok": self._error is None,
            "error": self._error,
            "restoring": self._registry.restoring,
            "restored": self._restored,
            "written": self._written,
            "damaged": self._damaged,
            "failures": self._failures,
        }

    def _follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self._unsaved.discard(old.id)
            self._forgotten += 1
        elif new and not new.dormant:  # one that is may be alive in another proxy, which knows better
            self._unsaved.add(new.id)
            self._changed.set()

    def _note(self, observed: Observations) -> None:
        self._statistics_unsaved.add(observed.scope)
        if len(self._statistics_unsaved) > 2 * MAX_SCOPES:  # the store cannot be written
            self._statistics_unsaved.intersection_update(self._statistics)

    async def run(self) -> None:
        while not self._given_up:
            with self._reporting_failure():
                await (self._keep_up() if self._read else self._restore())
                self._error = None
            self.ready.set()
            if self._error:
                await asyncio.sleep(RETRY_S)
                continue
            pending_s = STATISTICS_EVERY_MS / 1000 if self._statistics_unsaved else LOOK_FOR_FILE_S
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pending_s):  # `wait_for` can lose a cancellation on Python 3.11
                    await self._changed.wait()
                await asyncio.sleep(SAVE_DELAY_S)

    async def close(self) -> None:
        self._statistics_saved_at = self._pruned_at = self._checked_at = -math.inf
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_SAVE_S):
                if not self._given_up and (self._read or self._database):
                    with self._reporting_failure():
                        await self._keep_up()
                with self._reporting_failure():
                    await self._in_thread(self._close_database)
        self._in_thread.stop()
        self.calls.close()

    async def _write_calls(self, write: Callable[[Database], None]) -> None:
        def write_unless_gone() -> None:
            if (database := self._open()).is_gone():
                raise Unavailable(f"{FILE_NAME}: deleted or replaced")
            write(database)

        if self._given_up:
            raise Unavailable(self._error)
        await self._in_thread(write_unless_gone)

    def _open(self) -> Database:
        if self._database is None:
            self._database = Database(self._folder, self._retention.calls)
            self._presence.announce()
        return self._database

    def _close_database(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
            self._presence.withdraw()

    def _now(self) -> float:
        """A wall clock that has jumped ahead must not make every session look old."""
        return self._clock() + min(0, self._clock.unix_offset)

    async def _restore(self) -> None:
        self._registry.restoring, is_locked = True, False
        try:
            self._is_converting = await self._in_thread(lambda: self._open().has_calls_to_convert())
            for key, data in await self._in_thread(lambda: self._open().statistics()):
                with self._costing_one_row():
                    statistics_format.load_statistics(key, data, self._statistics)
            running = await self._in_thread(self._presence.others)
            while await self._restore_page(running):
                self.ready.set()
            self._read = True
        except sqlite3.OperationalError as error:
            is_locked = error.sqlite_errorcode == sqlite3.SQLITE_BUSY  # as while another proxy upgrades it
            raise
        finally:
            self._registry.restoring = is_locked

    async def _restore_page(self, running: set[str]) -> bool:
        """Whether there may be more."""
        since, offset = self._now() - self._retention.age_ms, self._clock.unix_offset
        rows = await self._in_thread(lambda: self._open().sessions(self._read_up_to, since, SESSIONS_AT_ONCE))
        damaged = {row_id for _, row_id, *_ in rows}
        for seen_ms, row_id, data, called_through in rows:
            self._read_up_to = seen_ms, row_id
            with self._costing_one_row():
                session = session_format.load_session(data, offset)
                if session.call and called_through in running:  # as its reply or its retry will be
                    session = replace(session, call=replace(session.call, outcome=Outcome.UNREAD))
                self._registry.restore(session)
                self._restored += 1
                damaged.remove(row_id)
        if damaged:  # its call index would keep a session of that id from being stored again
            await self._in_thread(lambda: self._open().delete(damaged))
        return len(rows) == SESSIONS_AT_ONCE and len(self._registry) < self._retention.sessions

    async def _keep_up(self) -> None:
        self._changed.clear()
        if time.monotonic() - self._checked_at >= LOOK_FOR_FILE_S:
            if await self._in_thread(lambda: self._open().is_gone()):
                await self._start_afresh()
            self._checked_at = time.monotonic()
        for _ in range(0, len(self._unsaved), SESSIONS_AT_ONCE):
            await self._write_page()
        now = self._clock()
        if self._statistics_unsaved and now - self._statistics_saved_at >= STATISTICS_EVERY_MS:
            await self._write_statistics()
            self._statistics_saved_at = now
        if self._is_converting:
            self._is_converting = await self._in_thread(lambda: self._open().convert_some_calls())
            self._changed.set()
        # Each prune counts the rows, so a busy proxy that is full lets a page of them gather first.
        is_quiet = not self._unsaved and not self._statistics_unsaved
        if now - self._pruned_at >= PRUNE_EVERY_MS or self._forgotten >= (
            1 if is_quiet else SESSIONS_AT_ONCE
        ):
            self._forgotten, unix_now = 0, self._now()
            await self._in_thread(lambda: self._open().prune(self._retention, unix_now))
            self._pruned_at = now

    async def _start_afresh(self) -> None:
        self._failures += 1
        self._log("warning", "the store was deleted or replaced; writing this proxy's sessions to it again")
        self._unsaved.update(session.id for session in self._registry.newest_first())
        self._statistics_unsaved, self._pruned_at = set(self._statistics), -math.inf
        await self._in_thread(self._close_database)

    async def _write_statistics(self) -> None:
        unsaved, self._statistics_unsaved = self._statistics_unsaved, set()
        rows = statistics_format.statistics_rows(self._statistics, unsaved)
        try:
            await self._in_thread(lambda: self._open().save_statistics(rows, MAX_SCOPES))
        except Exception:
            self._statistics_unsaved |= unsaved
            raise

    async def _write_page(self) -> None:
        ids = [self._unsaved.pop() for _ in range(min(SESSIONS_AT_ONCE, len(self._unsaved)))]
        rows: list[SessionRow] = []
        for session in filter(None, map(self._registry.get, ids)):
            with self._costing_one_row():
                rows.append(SessionRow.of(session, self._clock.unix_offset, self._presence.name))
        try:
            await self._in_thread(lambda: self._open().save(rows))
        except Exception:
            self._unsaved.update(filter(self._registry.get, ids))
            raise
        self._written += len(rows)

    @contextlib.contextmanager
    def _costing_one_row(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            self._damaged += 1
            if self._damaged == 1:
                self._log("warning", "a row of the store was left out", error=describe(error))

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """A full, locked or read-only store is tried again. A damaged or foreign one is left as it is."""
        try:
            yield
            return
        except (sqlite3.OperationalError, OSError) as error:
            message = describe_failure(error)
        except (ForeignFile, sqlite3.DatabaseError) as error:
            self._given_up, message = True, describe_failure(error)
        except Exception as error:
            message = f"{FILE_NAME}: {describe(error)}"
            self._log.fault("store", error)
        self._failures += 1
        if self._error != message:
            self._error = message
            self._log("warning", "the store cannot be used; sessions are kept in memory", cause=message)
