"""A running proxy's call log: writes finished calls in batches, and answers questions about them."""

import asyncio
import contextlib
from collections import deque
from functools import partial

from agenthint_proxy.cache.prices import LookUp, look_up
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.store.call_format import store_calls
from agenthint_proxy.store.call_storage import CallStorage, Filter, Page, Selection, Unavailable
from agenthint_proxy.store.costly_answers import CostlyAnswers
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.logs import Log, Outage, type_and_place
from agenthint_proxy.telemetry.open_calls import OpenCalls
from agenthint_proxy.telemetry.report import report_from

WRITE_DELAY_S = 0.6  # calls gather for so long, because a write costs far more than a row
ENCODED_AT_ONCE, WRITTEN_AT_ONCE, MAX_WAITING = 128, 2000, 10_000
PER_SESSION = 100
FLUSH_BEFORE_READING_S = 0.25
LAST_FLUSH_S = READ_S = 2.0
MANY_CALLS, SLOW_S = 20_000, 0.1  # past which a report, or a search, is costly


class CallLog:
    def __init__(self, storage: CallStorage, open_calls: OpenCalls, clock: Clock, log: Log) -> None:
        self._storage, self._open_calls, self._clock, self._log = storage, open_calls, clock, log
        self.look_up_prices: LookUp = look_up
        self._waiting: deque[CallRecord] = deque()
        self._being_written: list[CallRecord] = []
        self._has_news = asyncio.Event()
        self._writing: asyncio.Task[None] | None = None
        self._answers = CostlyAnswers(partial(self.flush, FLUSH_BEFORE_READING_S))
        self._started = clock()
        self._written = self._dropped = 0
        self._outage = Outage(log, "the call log cannot be written; calls wait in memory")

    def health(self) -> Document:
        return {
            "written": self._written,
            "waiting": len(self._waiting),
            "dropped": self._dropped,
            "error": self._outage.cause,
        }

    def add(self, call: CallRecord) -> None:
        self._waiting.append(call)
        self._drop_excess()
        self._has_news.set()

    def _drop_excess(self) -> None:
        while len(self._waiting) > MAX_WAITING:
            self._waiting.popleft()
            self._dropped += 1

    async def run(self) -> None:
        while await self._has_news.wait():
            await asyncio.sleep(WRITE_DELAY_S)
            self._has_news.clear()
            await self.flush(None)
            if self._outage.cause:
                self._has_news.set()

    async def flush(self, timeout_s: float | None = LAST_FLUSH_S) -> None:
        """Try to write all that waits. A write goes on when its caller gives up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                if self._writing:
                    await asyncio.shield(self._writing)
                if not self._writing and self._waiting:
                    self._writing = asyncio.create_task(self._write_waiting())
                if self._writing:
                    await asyncio.shield(self._writing)

    async def _write_waiting(self) -> None:
        try:
            for _ in range(0, len(self._waiting), WRITTEN_AT_ONCE):
                await self._write_oldest()
            self._outage.cause = None
        except Unavailable as error:
            self._outage.note(str(error))
        except Exception as error:
            self._log.fault("call_log", error)
            self._outage.note(type_and_place(error))
        finally:
            self._writing = None

    async def _write_oldest(self) -> None:
        count = min(WRITTEN_AT_ONCE, len(self._waiting))
        self._being_written = [self._waiting.popleft() for _ in range(count)]
        calls, stored = self._in_unix_time(self._being_written), []
        try:
            # On the event loop, which runs in between. A thread would wait for the interpreter at each call.
            for start in range(0, count, ENCODED_AT_ONCE):
                stored += store_calls(calls[start : start + ENCODED_AT_ONCE])
                await asyncio.sleep(0)
            await self._storage.append(stored)
        except Exception:
            self._waiting.extendleft(reversed(self._being_written))
            self._drop_excess()
            raise
        finally:
            self._being_written = []
        self._written += len(stored)
        self._dropped += count - len(stored)

    def _in_unix_time(self, records: list[CallRecord]) -> list[CallRecord]:
        offset = self._clock.unix_offset
        return [record.in_unix_time(offset) for record in records]

    async def page(self, session_id: str | None, age_ms: float | None, after: str | None, limit: int) -> Page:
        await self.flush(FLUSH_BEFORE_READING_S)
        return await self._storage.page(self._selection(session_id, age_ms), after, limit)

    async def of_session(self, session_id: str) -> list[CallRecord]:
        """Its last calls in the order of their start, open ones included. Without the storage, fewer."""
        await self.flush(FLUSH_BEFORE_READING_S)
        unwritten = (*self._being_written, *self._waiting, *self._open_calls.of(session_id))
        stored, recent = [], [call for call in unwritten if call.session_id == session_id]
        with contextlib.suppress(Unavailable, TimeoutError):
            stored = await asyncio.wait_for(self._storage.latest(session_id, PER_SESSION), READ_S)
        calls = {call.id: call for call in stored + self._in_unix_time(recent)}.values()  # some are in both
        proxies = list(dict.fromkeys(call.proxy for call in calls))
        in_order = sorted(calls, key=lambda call: (call.arrived, proxies.index(call.proxy), call.number))
        return in_order[-PER_SESSION:]

    async def report(self, session_id: str | None, age_ms: float | None, by: str | None = None) -> Document:
        async def make() -> Document:
            totals = await self._storage.totals(self._selection(session_id, age_ms), by)
            return await asyncio.to_thread(report_from, totals, self.look_up_prices)

        return await self._answers.get(
            (session_id, age_ms, by), make, lambda report, _: report["calls"] > MANY_CALLS
        )

    async def session_ids(self, wanted: Filter) -> list[str]:
        return await self._answers.get(
            wanted, partial(self._storage.session_ids, wanted), lambda _, took_s: took_s > SLOW_S
        )

    async def own_report(self) -> Document | None:
        """On the calls that this process has served, if the storage gives it soon."""
        await self.flush()
        selection = Selection(None, self._started + self._clock.unix_offset - 1, self._open_calls.proxy)
        with contextlib.suppress(Unavailable, TimeoutError):
            totals = await asyncio.wait_for(self._storage.totals(selection), READ_S)
            return await asyncio.to_thread(report_from, totals)
        return None

    def _selection(self, session_id: str | None, age_ms: float | None) -> Selection:
        now = self._clock() + self._clock.unix_offset
        return Selection(session_id, None if age_ms is None else now - age_ms)
