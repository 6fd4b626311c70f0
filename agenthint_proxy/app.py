"""Puts the parts together, and starts, reloads and stops them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.config.reloading import reloaded
from agenthint_proxy.config.warnings import warnings_about
from agenthint_proxy.control.dispatch import Dispatcher
from agenthint_proxy.control.status import ProxyStatus
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.tasks import cancel
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.observe.timekeeper import Timekeeper
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.relay.forward_proxy import ForwardProxy
from agenthint_proxy.relay.listener import Listener
from agenthint_proxy.relay.relays import Relays
from agenthint_proxy.store.call_log import CallLog
from agenthint_proxy.store.choice import open_store
from agenthint_proxy.telemetry.calls import UNPLACED, CallRecord, brief, document
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.releaser import Releaser
from agenthint_proxy.telemetry.state_reporter import StateReporter

STORE_WAIT_S = 0.25
LINGER_S = 0.25


class Proxy:
    """Raises ConfigError, when made or started, for anything that the user must put right.

    Making one opens and writes nothing.
    """

    def __init__(
        self, settings: Settings, log: Log, clock: Clock | None = None, forwarding: Forwarding | None = None
    ) -> None:
        config, clock = settings.config, clock or Clock()
        self._first_settings, self.log, self.url = settings, log, ""
        self.counters = Counters(config.label_headers)
        self.tracker = tracker = Tracker(config, clock)
        self.relays = Relays(config, Shared(config.limits, tracker, self.counters, log), forwarding)
        self.forward_proxy = ForwardProxy(forwarding, self.relays) if forwarding else None

        self._reporter = StateReporter(config, clock, log)
        self._releaser = Releaser(config, tracker.sessions.find, log)
        self.relays.on_appearing = self._releaser.configure
        tracker.registry.listeners += [self._reporter.follow, self._releaser.follow]
        tracker.ending_listeners.append(self._log_call)
        self._timekeeper = Timekeeper(tracker, self._reporter.delivery.wait_for_room, log)

    def _open(self) -> None:
        settings, tracker, clock, log = self._first_settings, self.tracker, self.tracker.clock, self.log
        self._store = open_store(
            settings,
            tracker.sessions,
            tracker.tenants,
            clock,
            log,
            lambda: [relay.describe() for relay in self.relays],
        )
        self.calls = CallLog(self._store.calls, tracker.open_calls, clock, log)
        tracker.ending_listeners.append(self.calls.add)

        self.status = ProxyStatus(
            settings,
            self.relays,
            tracker,
            self.counters,
            log,
            self._reporter.health,
            self._releaser.health,
            self._store.health,
            self.calls,
        )
        self._dispatcher = Dispatcher(self.status, self.forward_proxy)

    @property
    def config(self) -> Config:
        """What is in force now."""
        return self.status.settings.config

    @contextlib.asynccontextmanager
    async def serving(self, bound: socket.socket | None = None) -> AsyncIterator[None]:
        """Serve until the block ends. Open calls may then finish, and all that is pending is flushed."""
        self._open()
        async with contextlib.AsyncExitStack() as stack:  # it stops things in the reverse of this order
            stack.callback(self.relays.close)
            if self.forward_proxy:
                stack.push_async_callback(self.forward_proxy.close)
            stack.push_async_callback(self._store.close)
            stack.push_async_callback(self.calls.flush)
            stack.push_async_callback(self._close_deliveries)
            for job in (self._store.run(), self.calls.run(), self._timekeeper.run()):
                stack.push_async_callback(cancel, asyncio.create_task(job))
            stack.push_async_callback(self.tracker.sessions.settle)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._store.ready.wait(), STORE_WAIT_S)

            self._listener = await Listener.open(self._dispatcher.handle, self.config, self.log, bound)
            stack.push_async_callback(self._stop_listening)
            self.url = self._listener.url
            await self._vet(self.config)
            self.relays.gates.ask_for_sizes()
            yield

    async def reload(self, load: Callable[[], Settings]) -> None:
        """Apply a new configuration to new calls. An invalid one changes nothing but the status."""
        try:
            settings = await asyncio.to_thread(load)
            config, waiting = reloaded(self.config, settings.config)
            await self._vet(config)
            self.relays.configure(config)
        except ConfigError as error:
            self.status.settings = replace(self.status.settings, error=str(error))
            self.log("error", "the configuration is invalid, so the running one stays", cause=str(error))
            return
        for part in (self.tracker, self._reporter, self._releaser):
            part.configure(config)
        self._dispatcher.access.allow(config.allowed_hosts)
        self.log.set_level(config.log_level)
        self.status.settings = replace(settings, config=config)
        if waiting:
            self.log("warning", "these keys have changed, but need a restart", keys=", ".join(waiting))
        self.log("info", "the configuration is reloaded", source=settings.source)
        self.relays.gates.ask_for_sizes()
        self.relays.close_retired()

    async def drain(self) -> None:
        """Turn `readyz` to 503, and serve on until a load balancer that watches it has had time to notice."""
        self._begin_stopping()
        if self._dispatcher.readiness.is_watched:
            await asyncio.sleep(self.config.limits.drain_delay_ms / 1000)
        await self._stop_listening(LINGER_S)

    async def end_sessions(self) -> int:
        """Finalize the sessions that this process has served, and say how many there were."""
        await self._timekeeper.finalize_all()
        return len(self.tracker.open_calls.by_session)

    def _log_call(self, call: CallRecord) -> None:
        if self.config.log_calls:
            self.log.always("info", "call", document(call.in_unix_time(self.tracker.clock.unix_offset)))
        elif self.log.verbose and call.kind != UNPLACED:
            self.log("debug", "call", **brief(call))

    async def _vet(self, config: Config) -> None:
        for own in config.by_upstream().values():
            await self._listener.refuse_loop(own.upstream or "")
        for warning in warnings_about(config):
            self.log("warning", warning)

    def _begin_stopping(self) -> None:
        self._dispatcher.readiness.is_draining = True
        self.relays.gates.close()

    async def _stop_listening(self, linger_s: float = 0) -> None:
        self._begin_stopping()
        grace_s = self.config.limits.shutdown_grace_ms / 1000
        await self._listener.close(lambda: self.relays.open_requests, grace_s, linger_s)

    async def _close_deliveries(self) -> None:
        await asyncio.gather(self._reporter.delivery.close(), self._releaser.close())
