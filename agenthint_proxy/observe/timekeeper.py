"""Ends and forgets sessions as time passes, no faster than the collector can hear of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.telemetry.logs import Log

LAST_EVENTS_S = 0.02
FINALIZE_S = 2


class Timekeeper:
    def __init__(self, tracker: Tracker, wait_for_room: Callable[[], Awaitable[None]], log: Log) -> None:
        self._tracker, self._wait_for_room, self._log = tracker, wait_for_room, log

    async def run(self) -> None:
        while True:
            shortest_ms = min(*self._tracker.registry.delays, 4000)
            await asyncio.sleep(max(0.01, shortest_ms / 8000))
            try:
                await self._tracker.sessions.run_due_timers(self._wait_for_room)
            except Exception as error:
                self._log.fault("timers", error)

    async def finalize_all(self) -> None:
        await asyncio.sleep(LAST_EVENTS_S)  # for the last events and disconnects to be seen
        unended = list(reversed(self._tracker.registry.live))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FINALIZE_S):
                while unended:
                    await self._wait_for_room()
                    self._tracker.finalize(unended.pop())
        for session_id in unended:
            self._tracker.finalize(session_id)
