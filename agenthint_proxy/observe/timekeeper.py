"""Ends and forgets sessions as time passes, no faster than the collector can hear of it."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable

from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.telemetry.logs import Log

LAST_EVENTS_S = 0.02
FINALIZE_S = 2
TIMERS_AT_ONCE = 200


class Timekeeper:
    def __init__(self, tracker: Tracker, wait_for_room: Callable[[], Awaitable[None]], log: Log) -> None:
        self._tracker, self._wait_for_room, self._log = tracker, wait_for_room, log

    async def run(self) -> None:
        while True:
            shortest_ms = min(*self._tracker.delays, 4000)
            await asyncio.sleep(max(0.01, shortest_ms / 8000))
            try:
                await self._run_due_timers()
            except Exception as error:
                self._log.fault("timers", error)

    async def _run_due_timers(self) -> None:
        for count in itertools.count(1):
            await self._wait_for_room()
            if not self._tracker.registry.run_next_timer(self._tracker.clock()):
                return
            if count % TIMERS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def finalize_all(self) -> None:
        await asyncio.sleep(LAST_EVENTS_S)  # for the last events and disconnects to be seen
        registry, clock = self._tracker.registry, self._tracker.clock
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FINALIZE_S):
                while registry.live:
                    await self._wait_for_room()
                    registry.finalize(next(iter(registry.live), ""), clock())
        for session_id in list(registry.live):
            registry.finalize(session_id, clock())
