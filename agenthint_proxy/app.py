"""Puts the parts together, and starts and stops them."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from aiohttp import web

from agenthint_proxy.config.loading import ConfigError, Settings
from agenthint_proxy.control.access import Access
from agenthint_proxy.control.endpoints import Control, is_control
from agenthint_proxy.control.status import Status
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.hint.composer import Composer
from agenthint_proxy.net.outbound import proxy_for
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.relay.listener import Listener
from agenthint_proxy.relay.relays import Relays
from agenthint_proxy.store.writer import StoreWriter
from agenthint_proxy.telemetry.call_log import CallLog
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.reporter import Reporter

STORE_WAIT_S = 0.25
LAST_EVENTS_S = 0.02
FINALIZE_S = 2
TIMERS_AT_ONCE = 200


class Proxy:
    """Raises ConfigError, when made or started, for anything that the user must put right."""

    def __init__(self, settings: Settings, log: Log, clock: Clock | None = None) -> None:
        self.config = config = settings.config
        if not config.by_upstream():
            raise ConfigError("no upstream: give --upstream URL, such as --upstream http://localhost:8000/v1")
        self.log, self.counters = log, Counters()
        clock = clock or Clock()
        self.tracker = tracker = Tracker(config, clock)
        composer = Composer(config, tracker.statistics, clock)
        observer = Observer(config, tracker, composer, self.counters, log)
        self.relays = Relays(config, observer)
        self._reporter = Reporter(config, clock, log)
        self._store = StoreWriter(
            settings.state_dir, config, tracker.registry, tracker.statistics, clock, log
        )
        self.calls = CallLog(self._store.calls, tracker.recent_calls, clock, log)
        self._access = Access(config.allowed_hosts)
        self.status = Status(
            settings,
            self.relays,
            tracker,
            self.counters,
            log,
            self._reporter.health,
            self._store.health,
            self.calls,
        )
        self._control = Control(self.status, self._access, config.limits)
        self._draining = False
        self.url = ""

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target = request.raw_path
        control = is_control(target)
        try:
            if target.startswith("/"):  # any other form names the upstream, which the relay checks
                self._access.check_host(request)
            if not control:
                self._access.check_relayed(request)
            response = await (self._control if control else self.relays.choose(request)).handle(request)
        except Refusal as refusal:
            response = refusal.response()
            if not control:
                self.counters.relay_errors[refusal.code] += 1
                self.counters.last_relay_error = str(refusal)
                self.counters.last_relay_error_at = self.tracker.clock()
                is_routine = refusal.status == 426 or refusal.is_upstreams_fault  # its health logs those
                self.log("debug" if is_routine else "warning", str(refusal), status=refusal.status)
        if self._draining:
            response.force_close()
        return response

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve until the block ends. Open calls may then finish, and all that is pending is flushed."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self.relays.close)
            stack.push_async_callback(self._store.close)
            stack.push_async_callback(self.calls.flush)
            jobs = [self._store.run(), self.calls.run(), self._run_timers()]
            if self.config.reporting.enabled:
                self.tracker.registry.listeners.append(self._reporter.follow)
                jobs.append(self._reporter.run())
            for job in jobs:
                stack.push_async_callback(_cancel, asyncio.create_task(job))
            stack.push_async_callback(self._reporter.flush)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._store.ready.wait(), STORE_WAIT_S)

            listener = await Listener.open(self._handle, self.config, self.log)
            stack.push_async_callback(self._drain, listener)
            self.url = listener.url
            for upstream in (relay.routes.upstream for relay in self.relays):
                for hop, name in ((upstream, "the upstream"), (proxy_for(upstream), "HTTP(S)_PROXY")):
                    if hop and await listener.is_reached_by(hop):
                        raise ConfigError(
                            f"{name} leads back to this proxy, so calls would go round in a loop"
                        )
            yield

    async def _run_timers(self) -> None:
        shortest_ms = min(*self.tracker.delays, 4000)
        while True:
            await asyncio.sleep(max(0.01, shortest_ms / 8000))
            try:
                await self._run_due_timers()
            except Exception as error:
                self.log.fault("timers", error)

    async def _run_due_timers(self) -> None:
        for count in itertools.count(1):
            await self._reporter.wait_for_room()
            if not self.tracker.registry.run_next_timer(self.tracker.clock()):
                return
            if count % TIMERS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _drain(self, listener: Listener) -> None:
        self._draining = True
        await listener.close(lambda: self.relays.open_requests, self.config.limits.shutdown_grace_ms / 1000)

    async def end_sessions(self) -> int:
        """Finalize the sessions that this process has served, and say how many there were."""
        await asyncio.sleep(LAST_EVENTS_S)  # for the last events and disconnects to be seen
        registry = self.tracker.registry
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FINALIZE_S):
                while registry.live:
                    await self._reporter.wait_for_room()
                    registry.finalize(next(iter(registry.live), ""), self.tracker.clock())
        for session_id in list(registry.live):
            registry.finalize(session_id, self.tracker.clock())
        return len(self.tracker.recent_calls)


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
