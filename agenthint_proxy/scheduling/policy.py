"""The policy: it is told of arrivals, first tokens, endings and the time, and says which calls may go.

A session has a *place* while the sessions with places fit in the server's cache, and its calls then go at
once. The others wait for a place: people before batch work, and old sessions before young ones.
"""

import itertools
import math

from agenthint_proxy.cache.size import CacheSize, Layer
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.scheduling.lines import BY_SENIORITY, Hold, Lines
from agenthint_proxy.scheduling.patience import Patience
from agenthint_proxy.scheduling.picture import Footprint, Picture
from agenthint_proxy.scheduling.places import Member, Places
from agenthint_proxy.scheduling.prefill_time import PrefillTime
from agenthint_proxy.scheduling.queue_limit import QueueLimit
from agenthint_proxy.scheduling.ticket import Ticket
from agenthint_proxy.scheduling.visit import Visit

REMEMBERED_SESSIONS = 10_000


class Schedule:
    """After telling it anything, and at `next_due`, send the calls that `due` returns."""

    def __init__(self, max_held_bytes: float = math.inf) -> None:
        self.size, self.picture, self.overdue = CacheSize(), Picture(), 0
        self._places, self._prefill = Places(self.picture, self.size), PrefillTime()
        self._patience, self._queue_limit = Patience(self._places, self._prefill), QueueLimit()
        self._lines, self._numbers = Lines(max_held_bytes), itertools.count()
        self._members: Recent[Member] = Recent(REMEMBERED_SESSIONS)
        self._visits: dict[Ticket, Visit] = {}

    @property
    def held(self) -> int:
        return len(self._lines.holds)

    @property
    def sessions(self) -> int:
        return len(self._places.members)

    # What it is told

    def arrive(self, ticket: Ticket, now: float) -> None:
        member, footprint = self._member_for(ticket), None
        member.open_calls += 1
        self._patience.came(member, ticket.shape, now)
        if ticket.is_attended and ticket.shape.size:
            self._queue_limit.person_called(now)
        if member.has_place:
            self._places.give(member, footprint := self.picture.footprint(ticket.shape, member.footprint))
        self._lines.join(ticket, member, footprint, now)

    def first_token(self, ticket: Ticket, now: float) -> None:
        if (visit := self._visits.get(ticket)) and ticket.is_stream and visit.first_token_ms is None:
            visit.first_token_ms = now - visit.sent
            self._queue_limit.first_token(visit, visit.first_token_ms)

    def end(self, ticket: Ticket, now: float, usage: Usage | None = None) -> None:
        """Sent or not. `usage` is None for a call that got no answer."""
        if visit := self._visits.pop(ticket, None):
            self._queue_limit.end(visit, now - visit.sent, usage.output if usage else None)
            if usage:
                self._learn(visit, usage, now - visit.sent)
            self.picture.end(visit.footprint)
        member = (visit or self._lines.leave(ticket)).member
        if not usage and (visit is None or visit.was_held or ticket.is_retry):
            self._lines.expect_retry(ticket, now)
        member.open_calls -= 1
        if not (member.open_calls or ticket.is_side_call):
            self._patience.went(member, now, ticket.ends_turn, self.size.tokens or self.picture.pinned)

    def end_session(self, session_id: str) -> None:
        if (member := self._members.get(session_id)) and not member.open_calls:
            self._places.free(member)

    # What it decides

    def due(self, now: float) -> list[Ticket]:
        going = []
        self._patience.free_overdue(now)
        self._places.shed()
        while hold := self._next(now):
            self._send(hold, now)
            going.append(hold.ticket)
        return going

    def next_due(self) -> float:
        """When `due` may have a call to send, though nothing has happened."""
        if not self.held:
            return math.inf
        idle_until = math.inf if self._visits else self._patience.idle_until
        return min(self._lines.by_deadline[0].deadline, self._patience.next_end, idle_until)

    def _next(self, now: float) -> Hold | None:
        if not self.held:
            return None
        if (soonest := self._lines.by_deadline[0]).deadline <= now:
            self.overdue += soonest.deadline > soonest.arrived
            return soonest
        would_only_queue = self.size.is_being_learned and self._queue_limit.backlog.is_long
        for hold in self._lines.heads:
            if not hold.ticket.is_attended and (would_only_queue or not self._queue_limit.has_room(now)):
                continue
            if hold.came_with_place or hold.ticket.is_side_call or self._finds_place(hold, now):
                return hold
        if self._lines.bytes_left < 0:
            self.overdue += 1
            return min(self._lines.heads, key=BY_SENIORITY)
        return None

    def _finds_place(self, hold: Hold, now: float) -> bool:
        places, member = self._places, hold.member
        for_people = self._queue_limit.applies(now) and not hold.ticket.is_attended
        footprint = self.picture.footprint(hold.ticket.shape, member.footprint)
        while not (
            member.has_place or places.outranks_one(member) or places.fit_with(member, footprint, for_people)
        ):
            if self._visits or now < self._patience.idle_until:
                return False
            if not self._patience.free_longest_away():  # an idle server gets the call all the same
                break
        hold.footprint = footprint
        places.give(member, footprint)
        return True

    def _send(self, hold: Hold, now: float) -> None:
        ticket, member = hold.ticket, hold.member
        self._lines.leave(ticket)
        footprint = hold.footprint or self.picture.footprint(ticket.shape, member.footprint)
        if not (hold.footprint or member.has_place):
            self._places.follow(member, footprint)
        layers = self.picture.layers_of(footprint)
        self._visits[ticket] = visit = Visit(
            ticket,
            member,
            footprint,
            layers,
            was_held=now > hold.arrived,
            sent=now,
            uncached=self._uncached(footprint, layers),
            computed_before=self._prefill.computed,
            batch_calls_ahead=self._queue_limit.batch_calls,
        )
        self._queue_limit.send(visit)
        self.picture.send(footprint)

    # What it keeps track of

    def _member_for(self, ticket: Ticket) -> Member:
        number = next(self._numbers)
        if ticket.session_id is None or ticket.is_side_call:
            return Member((ticket.rank, number, number))
        member = self._members.get(ticket.session_id)
        if member and member.rank is ticket.rank:
            return member
        elder = member or self._members.get(ticket.parent_id)  # a sub-agent is as old as its parent
        family = elder.seniority[1] if elder else number
        return self._members.put(ticket.session_id, Member((ticket.rank, family, number)))

    def _uncached(self, footprint: Footprint, layers: list[Layer]) -> int:
        size = self.size.tokens or math.inf
        cached = [layer.end for layer in layers if (layer.depth or 0) < size]
        return max(0, footprint.tokens - max(cached, default=0))

    def _learn(self, visit: Visit, usage: Usage, ms: float) -> None:
        if usage.input and usage.cached is not None:
            self.size.learn(visit.layers, usage.cached)
            computed = max(0, usage.input - usage.cached)
        else:
            computed = self._uncached(visit.footprint, visit.layers)
        self._lines.note_answer(ms)
        self._prefill.learn(visit, computed, usage.output or 1, ms)
        self.picture.measure(visit.footprint, usage.input, usage.output or 0)
        if not visit.ticket.is_side_call:
            self._places.note_size(visit.member, visit.footprint.tokens, visit.ticket.ends_turn)
