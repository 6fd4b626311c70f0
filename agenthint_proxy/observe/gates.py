"""Holds calls for as long as their server's schedule says. Whatever goes wrong here lets them go."""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.net import outbound
from agenthint_proxy.net.server_metrics import ask_cache_tokens
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.scheduling.ticket import Ticket
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.holds import SAMPLE_EVERY_S, HoldStatistics, Sample
from agenthint_proxy.telemetry.logs import Log

if TYPE_CHECKING:
    from agenthint_proxy.scheduling.policy import Schedule

HELD_SHARE = 0.5  # of the memory for bodies; the rest is for the calls that may go
ASK_EVERY_MS, ASK_AGAIN_MS = 30_000, 2000
LATE_S = 1
# These cost the cache though the prompt's text goes on, so they say nothing of its size.
_NOT_ABOUT_ROOM = (
    Cause.EXPIRED,
    Cause.PARAMETER_CHANGED,
    Cause.UPSTREAM_CHANGED,
    Cause.NO_CACHE_MARKER,
    Cause.MARKER_MISPLACED,
)


class Gate:
    """Of one server. No method raises."""

    def __init__(self, config: Config, tracker: Tracker, log: Log) -> None:
        self._config, self._clock, self._log = config, tracker.clock, log
        self._schedule = self._new_schedule()
        self._tickets: dict[int, Ticket] = {}  # by the identity of their calls' records
        self._holds: dict[Ticket, asyncio.Future[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._asking: asyncio.Task[None] | None = None
        self._ask_at, self._has_said_unknown = -math.inf, False
        self.statistics = HoldStatistics()
        self._sampling: asyncio.Handle | None = None

    def _new_schedule(self) -> "Schedule":
        from agenthint_proxy.scheduling.policy import Schedule  # here, to spare other proxies its memory

        schedule = Schedule(self._config.limits.max_held_bytes * HELD_SHARE)
        schedule.size.configured = self._config.cache_tokens
        return schedule

    def configure(self, config: Config) -> None:
        self._config, self._schedule.size.configured = config, config.cache_tokens
        if self._holds:
            self._tell(lambda now: None)

    @property
    def cache_tokens(self) -> int | None:
        return self._schedule.size.known.tokens

    def describe(self) -> dict[str, Any]:
        schedule, (tokens, source) = self._schedule, self._schedule.size.known
        return {
            "cache_tokens": tokens,
            "source": source,
            "used_tokens": schedule.picture.pinned,
            "sessions": schedule.sessions,
            "held": len(self._holds),
            "overdue": schedule.overdue,
        }

    def is_holding(self, record: CallRecord) -> bool:
        return self._tickets.get(id(record)) in self._holds

    async def wait_for_turn(self, record: CallRecord, ticket: Ticket, let_go: Callable[[], None]) -> None:
        """`let_go` is called if the call had to wait."""
        self.ask_for_size()
        self._sampling = self._sampling or asyncio.get_running_loop().call_soon(self._sample)
        self._tickets[id(record)] = ticket
        self._holds[ticket] = hold = asyncio.get_running_loop().create_future()
        self._tell(lambda now: self._schedule.arrive(ticket, now))
        if hold.done():
            self.statistics.count(ticket.is_attended, 0)
            return
        try:
            # The bound is the schedule's to keep. This is for the day on which it does not.
            await asyncio.wait([hold], timeout=ticket.max_hold_ms / 1000 + LATE_S)
            if not hold.done():
                self._start_anew(TimeoutError())
        finally:
            self._holds.pop(ticket, None)
            let_go()
            self.statistics.count(ticket.is_attended, record.held)

    def first_token(self, record: CallRecord) -> None:
        if ticket := self._tickets.get(id(record)):
            self._tell(lambda now: self._schedule.first_token(ticket, now))

    def end(self, record: CallRecord) -> None:
        if ticket := self._tickets.pop(id(record), None):
            usage = (
                (record.usage or Usage()) if record.outcome in (Outcome.COMPLETE, Outcome.UNREAD) else None
            )
            if usage and record.cache and record.cache.cause in _NOT_ABOUT_ROOM:
                usage = replace(usage, cached=None)
            self._tell(lambda now: self._schedule.end(ticket, now, usage, bool(usage) and not record.tools))

    def end_session(self, session_id: str) -> None:
        self._tell(lambda now: self._schedule.end_session(session_id))

    def open(self) -> None:
        """Let every held call go, and forget those that are under way."""
        for hold in self._holds.values():
            hold.set_result(None)
        self._holds.clear()
        self._tickets.clear()
        self._set_timer(math.inf, 0)
        if self._asking:
            self._asking.cancel()
        self._stop_sampling()

    def _start_anew(self, error: Exception) -> None:
        self._log.fault("scheduling", error)
        self.open()
        self._schedule, self._ask_at = self._new_schedule(), -math.inf

    def _tell(self, news: Callable[[float], None]) -> None:
        try:
            news(now := self._clock())
            for ticket in self._schedule.due(now):
                if hold := self._holds.pop(ticket, None):
                    hold.set_result(None)
            if (at := self._schedule.next_due()) < self._timer_at:
                self._set_timer(at, now)
        except Exception as error:
            self._start_anew(error)

    def _set_timer(self, at: float, now: float) -> None:
        def on_time() -> None:
            self._timer_at = math.inf
            self._tell(lambda now: None)

        if self._timer:
            self._timer.cancel()
        self._timer_at = at
        if at < math.inf:
            self._timer = asyncio.get_running_loop().call_later((at - now + 1) / 1000, on_time)

    def _sample(self) -> None:
        self._sampling = asyncio.get_running_loop().call_later(SAMPLE_EVERY_S, self._sample)
        self._tell(lambda now: None)  # while nothing is held, no timer frees the places that have lapsed
        now, used = int(self._clock() + self._clock.unix_offset), self._schedule.picture.pinned
        self.statistics.history.append(Sample(now, self.cache_tokens, used, len(self._holds)))
        if not (used or self._tickets):
            self._stop_sampling()

    def _stop_sampling(self) -> None:
        if self._sampling:
            self._sampling.cancel()
        self._sampling = None

    def ask_for_size(self) -> None:
        """Now and then while calls come, since the server may have been started with another."""
        if self._clock() >= self._ask_at and not self._config.cache_tokens:
            self._ask_at = self._clock() + ASK_EVERY_MS
            self._asking = asyncio.create_task(self._ask())

    async def _ask(self) -> None:
        try:
            tokens = await ask_cache_tokens(URL(self._config.upstream or ""), self._config.limits)
        except (aiohttp.ClientError, OSError, ValueError):
            self._ask_at = self._clock() + ASK_AGAIN_MS
            return
        if tokens is None and self._schedule.size.known.source is None and not self._has_said_unknown:
            self._has_said_unknown = True
            self._log(
                "info",
                "the server does not give its cache's size, so no call is held for room until its counts of "
                "cached tokens show it; cacheTokens sets it",
                server=outbound.displayed(URL(self._config.upstream or "")),
            )
        self._tell(lambda now: self._schedule.size.report(tokens))


class Gates:
    """One for each server that is scheduled, whichever upstreams lead to it."""

    def __init__(self, tracker: Tracker, log: Log) -> None:
        self._tracker, self._log = tracker, log
        self._by_server: dict[str, Gate] = {}
        self.of = self._by_server.get
        self._is_listening = self._is_closed = False

    def configure(self, upstreams: Iterable[tuple[str, Config]]) -> None:
        """Each upstream comes with its server's URL."""
        wanted: dict[str, Config] = {}
        for server, config in () if self._is_closed else upstreams:
            if config.schedule and not (server in wanted and wanted[server].cache_tokens):
                wanted[server] = config
        for server in self._by_server.keys() - wanted.keys():
            self._by_server.pop(server).open()
        for server, config in wanted.items():
            if gate := self.of(server):
                gate.configure(config)
            else:
                self._by_server[server] = Gate(config, self._tracker, self._log)
        if wanted and not self._is_listening:  # only now, so that other proxies' calls pay nothing
            self._is_listening = True
            self._tracker.first_token_listeners.append(self._first_token)
            self._tracker.ending_listeners.append(self._end)
            self._tracker.registry.listeners.append(self._follow_session)

    def statistics(self) -> dict[str, HoldStatistics]:
        return {server: gate.statistics for server, gate in self._by_server.items()}

    def is_holding(self, record: CallRecord) -> bool:
        return any(gate.is_holding(record) for gate in self._by_server.values())

    def ask_for_sizes(self) -> None:
        for gate in self._by_server.values():
            gate.ask_for_size()

    def close(self) -> None:
        """The proxy is stopping, so nothing is held any more."""
        self._is_closed = True
        self.configure(())

    def _first_token(self, record: CallRecord) -> None:
        for gate in self._by_server.values():
            gate.first_token(record)

    def _end(self, record: CallRecord) -> None:
        for gate in self._by_server.values():
            gate.end(record)

    def _follow_session(self, old: Session | None, new: Session | None) -> None:
        if new and new.status.state is State.FINALIZE:
            for gate in self._by_server.values():
                gate.end_session(new.id)
