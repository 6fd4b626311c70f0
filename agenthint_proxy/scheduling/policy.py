"""The policy: it is told of arrivals, first tokens, endings and the time, and says which calls may go.

A session has a *place* while the sessions with places fit in the server's cache, and its calls then go at
once. The others wait for a place: people before batch work, and old sessions before young ones.
"""

import heapq
import itertools
import math
from bisect import bisect_left, insort
from collections import OrderedDict
from dataclasses import dataclass, field
from operator import attrgetter

from agenthint_proxy.cache.size import CacheSize, Run
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.scheduling.patience import Patience
from agenthint_proxy.scheduling.picture import Footprint, Picture
from agenthint_proxy.scheduling.places import Member, Places
from agenthint_proxy.scheduling.prefill_time import PrefillTime
from agenthint_proxy.scheduling.queue_limit import QueueLimit, Visit
from agenthint_proxy.scheduling.ticket import Ticket

MAX_SIDE_HOLD_MS = 2000
RETRY_MS = 60_000
SHARE_OF_TIMEOUT = 0.4  # a client's own figure can overstate twofold
REMEMBERED_SESSIONS = 10_000


@dataclass(slots=True, eq=False)
class _Call:
    ticket: Ticket
    member: Member
    order: tuple[int, ...]
    arrived: float
    footprint: Footprint | None = None
    """It is made when the call gets a place or is sent."""
    line: "list[_Call]" = field(default_factory=list)
    visit: Visit | None = None
    runs: list[Run] = field(default_factory=list)
    computed_before: int = 0
    first_token_ms: float | None = None


_ORDER = attrgetter("order")


class Schedule:
    """After telling it anything, and at `next_due`, send the calls that `due` returns."""

    def __init__(self, max_held_bytes: float = math.inf) -> None:
        self.size, self.picture, self.overdue = CacheSize(), Picture(), 0
        self._places, self._prefill = Places(self.picture, self.size), PrefillTime()
        self._patience, self._queue_limit = Patience(self._places, self._prefill), QueueLimit()
        self._members: OrderedDict[str, Member] = OrderedDict()
        self._calls: dict[Ticket, _Call] = {}
        self._with_place: list[_Call] = []  # these wait only for the server's queue
        self._without_place: list[_Call] = []
        self._at_once: list[_Call] = []
        self._bytes_left = max_held_bytes
        self._given_up: Recent[float] = Recent(REMEMBERED_SESSIONS)
        """Until when a retry is expected, of each prompt that was held and got no answer."""
        self._held: dict[int, _Call] = {}
        self._deadlines: list[tuple[float, int]] = []
        self._numbers, self._long_call_ms = itertools.count(), 0.0

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def sessions(self) -> int:
        return len(self._places.members)

    # What it is told

    def arrive(self, ticket: Ticket, now: float) -> None:
        member, number = self._member_for(ticket), next(self._numbers)
        call = self._calls[ticket] = self._held[number] = _Call(
            ticket, member, (*member.seniority, number), now
        )
        member.open_calls += 1
        self._patience.came(member, ticket.shape, now)
        if ticket.is_attended and ticket.shape.size:
            self._queue_limit.person_called(now)
        if member.has_place:
            self._give_place(call)
        # A retry has waited once already, and its client may not try a third time.
        is_retry = now < (self._given_up.get(hash(ticket.shape)) or -math.inf)
        hold_ms = self._longest_hold(ticket)
        if is_retry or hold_ms <= 0:
            call.line = self._at_once
        else:
            call.line = self._with_place if member.has_place else self._without_place
            heapq.heappush(self._deadlines, (now + hold_ms, number))
        insort(call.line, call, key=_ORDER)
        self._bytes_left -= ticket.body_bytes

    def _longest_hold(self, ticket: Ticket) -> float:
        if not ticket.shape.size:  # it could not be read
            return 0
        spare_ms = ticket.timeout_ms - (0 if ticket.is_stream else self._long_call_ms)
        return min(
            ticket.max_hold_ms,
            SHARE_OF_TIMEOUT * spare_ms,
            MAX_SIDE_HOLD_MS if ticket.is_side_call else math.inf,
        )

    def first_token(self, ticket: Ticket, now: float) -> None:
        if (call := self._calls.get(ticket)) and call.visit:
            call.first_token_ms = now - call.visit.sent
            self._queue_limit.first_token(call.visit, now)

    def end(self, ticket: Ticket, now: float, usage: Usage | None = None, ends_turn: bool = False) -> None:
        """Sent or not. `usage` is None for a call that got no answer."""
        call = self._calls.pop(ticket)
        if call.visit and call.footprint:
            self._queue_limit.end(call.visit, now, usage.output if usage else None)
            if usage:
                self._learn(call, call.footprint, usage, now - call.visit.sent, ends_turn)
            self.picture.end(call.footprint)
        else:
            self._leave_line(call)
        if not usage and (call.visit is None or call.visit.sent > call.arrived):
            self._given_up.put(hash(ticket.shape), now + RETRY_MS)
        call.member.open_calls -= 1
        if not (call.member.open_calls or ticket.is_side_call):
            self._patience.went(call.member, now, ends_turn, self.size.tokens or self.picture.pinned)

    def end_session(self, session_id: str) -> None:
        if (member := self._members.get(session_id)) and not member.open_calls:
            self._places.free(member)

    # What it decides

    def due(self, now: float) -> list[Ticket]:
        going = []
        self._patience.free_overdue(now)
        while self._deadlines and self._deadlines[0][0] <= now:
            if call := self._held.get(heapq.heappop(self._deadlines)[1]):
                self.overdue += 1
                going.append(self._send(call, now))
        self._places.shed()
        while call := self._next(now):
            going.append(self._send(call, now))
        return going

    def next_due(self) -> float:
        """When `due` may have a call to send, though nothing has happened."""
        if not self.held:
            return math.inf
        idle_until = self._patience.idle_until if self._is_idle else math.inf
        return min(self._deadlines[0][0], self._patience.next_end, idle_until)

    @property
    def _is_idle(self) -> bool:
        return len(self._calls) == self.held

    def _next(self, now: float) -> _Call | None:
        if self._at_once:
            return self._at_once[0]
        heads = [line[0] for line in (self._with_place, self._without_place) if line]
        would_only_queue = self.size.is_being_learned and self._queue_limit.backlog.is_long
        for call in heads:
            if not call.ticket.is_attended and (would_only_queue or not self._queue_limit.has_room(now)):
                continue
            if call.line is self._with_place or call.ticket.is_side_call or self._finds_place(call, now):
                return call
        if self._bytes_left < 0:
            self.overdue += 1
            return min(heads, key=_ORDER)
        return None

    def _finds_place(self, call: _Call, now: float) -> bool:
        places, member = self._places, call.member
        for_people = self._queue_limit.applies(now) and not call.ticket.is_attended
        footprint = self.picture.footprint(call.ticket.shape, member.footprint)
        server_waits = self._is_idle and now >= self._patience.idle_until
        while not (
            member.has_place or places.outranks_one(member) or places.fit_with(member, footprint, for_people)
        ):
            if not server_waits:
                return False
            if not self._patience.free_longest_away():
                break
        self._give_place(call, footprint)
        return True

    def _give_place(self, call: _Call, footprint: Footprint | None = None) -> None:
        call.footprint = footprint or self.picture.footprint(call.ticket.shape, call.member.footprint)
        self._places.give(call.member, call.footprint)
        self._places.shed()

    def _send(self, call: _Call, now: float) -> Ticket:
        self._leave_line(call)
        if call.footprint is None:
            call.footprint = self.picture.footprint(call.ticket.shape, call.member.footprint)
            if not call.member.has_place:
                self._places.follow(call.member, call.footprint)
        call.runs, call.computed_before = self.picture.runs_in(call.footprint), self._prefill.computed
        call.visit = self._queue_limit.send(call.ticket, self._uncached(call, call.footprint), now)
        self.picture.send(call.footprint)
        return call.ticket

    # What it keeps track of

    def _member_for(self, ticket: Ticket) -> Member:
        number = next(self._numbers)
        if ticket.session_id is None or ticket.is_side_call:
            return Member((ticket.rank, number, number))
        member = self._members.pop(ticket.session_id, None)
        if member is None or member.rank is not ticket.rank:
            # A sub-agent is as old as its parent, who waits for it.
            elder = member or self._members.get(ticket.parent_id or "")
            member = Member((ticket.rank, elder.seniority[1] if elder else number, number))
        self._members[ticket.session_id] = member
        if len(self._members) > REMEMBERED_SESSIONS:
            self._members.popitem(last=False)
        return member

    def _leave_line(self, call: _Call) -> None:
        del call.line[bisect_left(call.line, call.order, key=_ORDER)]
        del self._held[call.order[-1]]
        self._bytes_left += call.ticket.body_bytes

    def _uncached(self, call: _Call, footprint: Footprint) -> int:
        """By our picture, for when the server does not say."""
        size = self.size.tokens or math.inf
        cached = [run.end for run in call.runs if (run.depth or 0) < size]
        return max(0, footprint.tokens - max(cached, default=0))

    def _learn(self, call: _Call, footprint: Footprint, usage: Usage, ms: float, ends_turn: bool) -> None:
        if usage.input and usage.cached is not None:
            self.size.learn(call.runs, usage.cached)
            computed = max(0, usage.input - usage.cached)
        else:
            computed = self._uncached(call, footprint)
        self._long_call_ms = max(ms, 0.98 * self._long_call_ms)
        self._prefill.computed += computed
        if call.first_token_ms is not None:
            self._prefill.limit(computed, call.first_token_ms)
        self._prefill.add(self._prefill.computed - call.computed_before, usage.output or 1, ms)
        self.picture.measure(footprint, usage.input, usage.output or 0)
        if not call.ticket.is_side_call:
            self._places.note_size(call.member, footprint.tokens, ends_turn)
