"""Puts the parts together, and starts and stops them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.loading import ConfigError, Settings
from agenthint_proxy.control.access import Access
from agenthint_proxy.control.endpoints import Control, is_control
from agenthint_proxy.control.status import Status
from agenthint_proxy.hint.composer import DIALECTS, Composer
from agenthint_proxy.net.outbound import BAD_ENVIRONMENT, proxy_for
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.listener import Listener
from agenthint_proxy.relay.relay import Relay
from agenthint_proxy.relay.routes import Routes
from agenthint_proxy.sessions.events import Events
from agenthint_proxy.sessions.learning import Learning
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.tracker import Tracker
from agenthint_proxy.store.writer import StoreWriter
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.reporter import Reporter

STORE_WAIT_S = 0.25
LAST_EVENTS_S = 0.02
FINALIZE_S = 2


def wall_clock() -> float:
    return time.time() * 1000


def new_tracker(config: Config, clock: Callable[[], float]) -> Tracker:
    registry = Registry(
        config.limits.max_sessions, config.suspend_after_ms, config.finalize_after_ms, config.forget_after_ms
    )
    learning = Learning(
        config.prediction_window, config.prediction_policy or "p90", config.prediction_min_samples
    )
    return Tracker(registry, learning, clock, DIALECTS[config.dialect].watches_signature)


class Proxy:
    """Raises ConfigError, when made or started, for anything that the user must put right."""

    def __init__(self, settings: Settings, log: Log, clock: Callable[[], float] = wall_clock) -> None:
        self.config = config = settings.config
        if config.upstream is None:
            raise ConfigError("no upstream: give --upstream URL, such as --upstream http://localhost:8000/v1")
        self.log, self.counters, self.routes = log, Counters(), Routes(config.upstream)
        self.tracker = tracker = new_tracker(config, clock)
        composer = Composer(config, tracker.learning)
        observer = Observer(config, tracker, composer, self.counters, log)
        try:
            self.relay = Relay(self.routes, config.limits, observer)
        except (OSError, ValueError):
            raise ConfigError(BAD_ENVIRONMENT) from None
        self._reporter = Reporter(config, log)
        self._store = StoreWriter(settings.state_dir, config, tracker, log)
        self._access = Access(config.allowed_hosts)
        self.status = Status(
            settings,
            self.routes.describe(),
            composer.strict_status,
            tracker,
            self.counters,
            log,
            self._reporter.health,
            self._store.health,
        )
        events = Events(tracker, config.agent_type or "agent")
        self._control = Control(self.status, events, self._access, config.limits)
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
            response = await (self._control if control else self.relay).handle(request)
        except Refusal as refusal:
            response = refusal.response()
            if not control:
                self.counters.relay_errors[refusal.code] += 1
                self.counters.last_relay_error = str(refusal)
                self.log("debug" if refusal.status == 426 else "warning", str(refusal), status=refusal.status)
        if self._draining:
            response.force_close()
        return response

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve until the block ends. Open calls may then finish, and all that is pending is flushed."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self.relay.close)
            stack.push_async_callback(self._store.close)
            jobs = [self._store.run(), self._keep_time()]
            if self.config.reporting.enabled:
                self.tracker.registry.on_status = self._reporter.report
                jobs.append(self._reporter.run())
            for job in jobs:
                stack.push_async_callback(_cancel, asyncio.create_task(job))
            stack.push_async_callback(self._reporter.flush)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._store.ready.wait(), STORE_WAIT_S)

            listener = await Listener.open(self._handle, self.config, self.log)
            stack.push_async_callback(self._drain, listener)
            upstream, self.url = self.routes.upstream, listener.url
            for hop, name in ((upstream, "the upstream"), (proxy_for(upstream), "HTTP(S)_PROXY")):
                if hop and await listener.is_reached_by(hop):
                    raise ConfigError(f"{name} leads back to this proxy, so calls would go round in a loop")
            yield

    async def _keep_time(self) -> None:
        shortest_ms = min(self.config.suspend_after_ms or 4000, self.config.finalize_after_ms, 4000)
        while True:
            await asyncio.sleep(max(0.01, shortest_ms / 8000))
            try:
                self.tracker.registry.tick(self.tracker.clock())
            except Exception as error:
                self.log.fault("timers", error)

    async def _drain(self, listener: Listener) -> None:
        self._draining = True
        await listener.close(lambda: self.relay.open_requests, self.config.limits.shutdown_grace_ms / 1000)

    async def end_sessions(self) -> int:
        """Finalize the sessions that this process has served, and say how many there were."""
        await asyncio.sleep(LAST_EVENTS_S)  # for the last events and disconnects to be seen
        registry = self.tracker.registry
        deadline = time.monotonic() + FINALIZE_S
        for session in list(registry.live.values()):
            if self._reporter.is_full and time.monotonic() < deadline:
                await self._reporter.flush()
            registry.end(session, self.tracker.clock())
        return sum(bool(session.records) for session in registry.newest_first())


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
