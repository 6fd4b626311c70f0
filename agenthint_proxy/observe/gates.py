"""Holds calls for as long as their server's schedule says. Whatever goes wrong here lets them go."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from yarl import URL

from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.reply import DELIVERED, Usage
from agenthint_proxy.net import outbound
from agenthint_proxy.observe.size_asking import SizeAsking
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.scheduling.ticket import Ticket
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.holds import SAMPLE_EVERY_S, HoldStatistics, Occupancy
from agenthint_proxy.telemetry.logs import Log

if TYPE_CHECKING:
    from agenthint_proxy.scheduling.policy import Schedule

HELD_SHARE = 0.5  # of the memory for bodies; the rest is for the calls that may go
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
        self._config, self._tracker, self._clock, self._log = config, tracker, tracker.clock, log
        self._schedule, self.statistics = self._new_schedule(), HoldStatistics()
        self._tickets: dict[int, Ticket] = {}  # by the identity of their calls' records
        self._turns: dict[Ticket, asyncio.Future[None]] = {}  # of the calls that are held
        self._timer: asyncio.Handle | None = None
        self._sampling: asyncio.Handle | None = None
        self._asking, self._has_said_unknown = SizeAsking(self._clock, self._hear_size), False
        tracker.first_token_listeners.append(self._first_token)
        tracker.ending_listeners.append(self._end)
        tracker.registry.listeners.append(self._follow_session)

    def remove(self) -> None:
        self._let_all_go()
        self._tracker.first_token_listeners.remove(self._first_token)
        self._tracker.ending_listeners.remove(self._end)
        self._tracker.registry.listeners.remove(self._follow_session)

    def _new_schedule(self) -> "Schedule":
        from agenthint_proxy.scheduling.policy import Schedule  # here, to spare other proxies its memory

        schedule = Schedule(self._config.limits.max_held_bytes * HELD_SHARE)
        schedule.size.configured = self._config.cache_tokens
        return schedule

    def configure(self, config: Config) -> None:
        self._config, self._schedule.size.configured = config, config.cache_tokens
        if self._turns:
            self._tell()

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
            "held": len(self._turns),
            "overdue": schedule.overdue,
        }

    def is_holding(self, record: CallRecord) -> bool:
        return self._tickets.get(id(record)) in self._turns

    async def wait_for_turn(self, record: CallRecord, ticket: Ticket, let_go: Callable[[], None]) -> None:
        """`let_go` is called if the call had to wait."""
        self.ask_for_size()
        self._sampling = self._sampling or asyncio.get_running_loop().call_soon(self._sample)
        self._tickets[id(record)] = ticket
        self._turns[ticket] = turn = asyncio.get_running_loop().create_future()
        self._tell(lambda now: self._schedule.arrive(ticket, now))
        if turn.done():
            self.statistics.count(ticket.is_attended, 0)
            return
        try:
            # The bound is the schedule's to keep. This is for the day on which it does not.
            await asyncio.wait([turn], timeout=ticket.max_hold_ms / 1000 + LATE_S)
            if not turn.done():
                self._start_anew(TimeoutError())
        finally:
            self._turns.pop(ticket, None)
            let_go()
            self.statistics.count(ticket.is_attended, record.held)

    def ask_for_size(self) -> None:
        self._asking.ask_if_due(self._config)

    def _hear_size(self, tokens: int | None) -> None:
        if not (tokens or self.cache_tokens or self._has_said_unknown):
            self._has_said_unknown = True
            self._log(
                "info",
                "the server does not give its cache's size, so no call is held for room until its counts of "
                "cached tokens show it; cacheTokens sets it",
                server=outbound.displayed(URL(self._config.upstream or "")),
            )
        self._tell(lambda now: self._schedule.size.report(tokens))

    def _first_token(self, record: CallRecord) -> None:
        if ticket := self._tickets.get(id(record)):
            self._tell(lambda now: self._schedule.first_token(ticket, now))

    def _end(self, record: CallRecord) -> None:
        if ticket := self._tickets.pop(id(record), None):
            usage = (record.usage or Usage()) if record.outcome in DELIVERED else None
            if usage and record.cache and record.cache.cause in _NOT_ABOUT_ROOM:
                usage = replace(usage, cached=None)
            self._tell(lambda now: self._schedule.end(ticket, now, usage))

    def _follow_session(self, old: Session | None, new: Session | None) -> None:
        if new and new.status.state is State.FINALIZE:
            self._tell(lambda now: self._schedule.end_session(new.id))

    def _tell(self, news: Callable[[float], None] = lambda now: None) -> None:
        """Then let go the calls that are due."""
        try:
            news(now := self._clock())
            for ticket in self._schedule.due(now):
                if turn := self._turns.pop(ticket, None):
                    turn.set_result(None)
            if self._timer:
                self._timer.cancel()
            if (due := self._schedule.next_due()) < math.inf:
                self._timer = asyncio.get_running_loop().call_later((due - now + 1) / 1000, self._tell)
        except Exception as error:
            self._start_anew(error)

    def _start_anew(self, error: Exception) -> None:
        self._log.fault("scheduling", error)
        self._let_all_go()
        self._schedule = self._new_schedule()

    def _let_all_go(self) -> None:
        """It also forgets the calls that are under way."""
        for turn in self._turns.values():
            turn.set_result(None)
        for timer in filter(None, (self._timer, self._sampling)):
            timer.cancel()
        self._turns, self._tickets, self._sampling = {}, {}, None
        self._asking.reset()

    def _sample(self) -> None:
        self._tell()  # while nothing is held, no timer frees the places that have lapsed
        now, used = int(self._clock() + self._clock.unix_offset), self._schedule.picture.pinned
        self.statistics.history.append(Occupancy(now, self.cache_tokens, used, len(self._turns)))
        loop = asyncio.get_running_loop()
        self._sampling = loop.call_later(SAMPLE_EVERY_S, self._sample) if used or self._tickets else None


class Gates:
    """One for each server that is scheduled, whichever upstreams lead to it."""

    def __init__(self, tracker: Tracker, log: Log) -> None:
        self._tracker, self._log = tracker, log
        self._by_server: dict[str, Gate] = {}
        self.of = self._by_server.get
        self._configured_sizes: dict[str, int] = {}
        self._is_closed = False

    def cache_tokens(self, server: str) -> int | None:
        """As its schedule knows it, or else as any upstream that leads to the server gives it."""
        return gate.cache_tokens if (gate := self.of(server)) else self._configured_sizes.get(server)

    def configure(self, upstreams: Sequence[tuple[str, Config]]) -> None:
        """Each upstream comes with its server's URL. Of several that lead to one server, the first counts."""
        sizes = {server: config.cache_tokens for server, config in reversed(upstreams) if config.cache_tokens}
        self._configured_sizes, wanted = (
            sizes,
            {
                server: config.model_copy(update={"cache_tokens": sizes.get(server)})
                for server, config in reversed(upstreams)
                if config.schedule and not self._is_closed
            },
        )
        for server in self._by_server.keys() - wanted.keys():
            self._by_server.pop(server).remove()
        for server, config in wanted.items():
            if gate := self.of(server):
                gate.configure(config)
            else:
                self._by_server[server] = Gate(config, self._tracker, self._log)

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
