"""Reads the store at start and writes changes behind the calls. Its failures only show in the status."""

import asyncio
import contextlib
import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction.statistics import MAX_SCOPES, Observations, Scope
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.store import session_format, statistics_format
from agenthint_proxy.store.base import Store
from agenthint_proxy.store.call_format import StoredCall
from agenthint_proxy.store.call_storage import Unavailable
from agenthint_proxy.store.sqlite.calls import SqliteCalls
from agenthint_proxy.store.sqlite.database import (
    FAILURES,
    FILE_NAME,
    Database,
    Retention,
    SessionRow,
    describe_failure,
    may_pass,
)
from agenthint_proxy.store.sqlite.presence import Presence
from agenthint_proxy.store.sqlite.thread import StoreThread
from agenthint_proxy.telemetry.logs import Log, Outage, type_and_place

SAVE_DELAY_S = 0.05
TIDY_EVERY_S = 1.0
RETRY_S = 1.0
LAST_SAVE_S = 3.0
PRUNE_EVERY_MS = 60_000
SESSIONS_AT_ONCE = 200  # so that streams keep flowing

Result = TypeVar("Result")


def _retention(config: Config) -> Retention:
    keys = {"age_ms": "forget_after_ms", "sessions": "max_sessions", "calls": "max_calls"}
    given = config.model_fields_set | config.limits.model_fields_set
    chosen = frozenset(name for name, key in keys.items() if key in given)
    return Retention(config.forget_after_ms, config.limits.max_sessions, config.limits.max_calls, chosen)


class SqliteStore(Store):
    calls: SqliteCalls

    def __init__(self, folder: Path, config: Config, registry: Registry, clock: Clock, log: Log) -> None:
        outage = Outage(log, "the store cannot be used; sessions are kept in memory")
        super().__init__(str(folder / FILE_NAME), registry, outage)
        self._folder, self._statistics, self._clock, self._log = folder, registry.statistics, clock, log
        self._retention = _retention(config)
        self._database: Database | None = None
        self._presence, self._in_thread = Presence(folder), StoreThread()
        self.calls = SqliteCalls(folder, self._append_calls, lambda: self._is_converting and not outage.cause)
        self._read = self._given_up = False
        self._is_converting = True
        self._read_up_to = (math.inf, 0)

        self._changed = asyncio.Event()
        self._unsaved: set[str] = set()
        self._statistics_unsaved: set[Scope] = set()
        self._tidied_at = self._pruned_at = -math.inf
        self._has_forgotten = False
        registry.listeners.append(self._follow)
        registry.statistics.on_observations = self._note

    def _follow(self, old: Session | None, new: Session | None) -> None:
        if old and not new:
            self._unsaved.discard(old.id)
            self._has_forgotten = True
        elif new and not new.dormant:  # a dormant one may be alive in another proxy, which knows better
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
                self._outage.cause = None
            self.ready.set()
            if self._outage.cause:
                await asyncio.sleep(RETRY_S)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TIDY_EVERY_S):  # `wait_for` can lose a cancellation on Python 3.11
                    await self._changed.wait()
                await asyncio.sleep(SAVE_DELAY_S)

    async def close(self) -> None:
        self._tidied_at = self._pruned_at = -math.inf
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_SAVE_S):
                if not self._given_up and (self._read or self._database):
                    with self._reporting_failure():
                        await self._keep_up()
                with self._reporting_failure():
                    await self._in_thread(self._close_database)
        self._in_thread.stop()
        self.calls.close()

    async def _append_calls(self, calls: Sequence[StoredCall]) -> None:
        def append_unless_gone(database: Database) -> None:
            if database.is_gone():
                raise Unavailable(f"{FILE_NAME}: deleted or replaced")
            database.append_calls(calls)

        if self._given_up:
            raise Unavailable(self._outage.cause)
        await self._ask(append_unless_gone)

    async def _ask(self, job: Callable[[Database], Result]) -> Result:
        return await self._in_thread(lambda: job(self._open()))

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
        self._registry.is_incomplete, is_locked = True, False
        try:
            self._is_converting = await self._ask(Database.has_calls_to_convert)
            for key, data in await self._ask(Database.statistics):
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
            self._registry.is_incomplete = is_locked

    async def _restore_page(self, running: set[str]) -> bool:
        """Whether there may be more."""
        since, offset = self._now() - self._retention.age_ms, self._clock.unix_offset
        rows = await self._ask(lambda database: database.sessions(self._read_up_to, since, SESSIONS_AT_ONCE))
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
            await self._ask(lambda database: database.delete(damaged))
        return len(rows) == SESSIONS_AT_ONCE and len(self._registry) < self._retention.sessions

    async def _keep_up(self) -> None:
        self._changed.clear()
        is_time_to_tidy = time.monotonic() - self._tidied_at >= TIDY_EVERY_S
        if is_time_to_tidy and await self._ask(Database.is_gone):
            await self._start_afresh()
        for _ in range(0, len(self._unsaved), SESSIONS_AT_ONCE):
            await self._write_page()
        if self._is_converting:
            self._is_converting = await self._ask(Database.convert_some_calls)
            self._changed.set()
        if is_time_to_tidy:
            await self._tidy()
            self._tidied_at = time.monotonic()

    async def _tidy(self) -> None:
        if self._statistics_unsaved:
            await self._write_statistics()
        if self._has_forgotten or self._clock() - self._pruned_at >= PRUNE_EVERY_MS:
            self._has_forgotten, unix_now = False, self._now()
            await self._ask(lambda database: database.prune(self._retention, unix_now))
            self._pruned_at = self._clock()

    async def _start_afresh(self) -> None:
        self._outage.failures += 1
        self._log("warning", "the store was deleted or replaced; writing this proxy's sessions to it again")
        self._unsaved.update(session.id for session in self._registry.newest_first())
        self._statistics_unsaved, self._pruned_at = set(self._statistics), -math.inf
        await self._in_thread(self._close_database)

    async def _write_statistics(self) -> None:
        unsaved, self._statistics_unsaved = self._statistics_unsaved, set()
        rows = statistics_format.statistics_rows(self._statistics, unsaved)
        try:
            await self._ask(lambda database: database.save_statistics(rows, MAX_SCOPES))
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
            await self._ask(lambda database: database.save(rows))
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
                self._log("warning", "a row of the store was left out", error=type_and_place(error))

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self._given_up |= not may_pass(error)
            self._outage.note(describe_failure(error))
        except Exception as error:
            self._log.fault("store", error)
            self._outage.note(f"{FILE_NAME}: {type_and_place(error)}")
