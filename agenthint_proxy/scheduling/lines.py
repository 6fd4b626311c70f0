"""The calls that are held: in which order they wait, and for how long at most."""

import itertools
import math
from bisect import bisect_left, insort
from dataclasses import dataclass
from operator import attrgetter

from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.scheduling.picture import Footprint
from agenthint_proxy.scheduling.places import Member
from agenthint_proxy.scheduling.ticket import Ticket

MAX_SIDE_HOLD_MS = 2000
RETRY_MS, REMEMBERED_RETRIES = 60_000, 10_000
SHARE_OF_TIMEOUT = 0.4  # a client's own figure can overstate twofold


@dataclass(slots=True, eq=False)
class Hold:
    ticket: Ticket
    member: Member
    footprint: Footprint | None
    """It is made when the call gets a place."""
    came_with_place: bool
    """Then it waits only for the server's queue."""
    arrived: float
    deadline: float
    number: int


BY_SENIORITY, _BY_DEADLINE = attrgetter("member.seniority", "number"), attrgetter("deadline", "number")


class Lines:
    def __init__(self, max_bytes: float) -> None:
        self.holds: dict[Ticket, Hold] = {}
        self.by_deadline: list[Hold] = []
        self.bytes_left = max_bytes
        self._lines: dict[bool, list[Hold]] = {True: [], False: []}  # by `came_with_place`
        self._retries_until: Recent[list[float]] = Recent(REMEMBERED_RETRIES, len, 1)  # by shape
        self._numbers, self._long_call_ms = itertools.count(), 0.0

    @property
    def heads(self) -> list[Hold]:
        return [line[0] for line in self._lines.values() if line]

    def join(self, ticket: Ticket, member: Member, footprint: Footprint | None, now: float) -> None:
        ticket.is_retry = self._take_retry(hash(ticket.shape), now)
        deadline = now + self._longest_hold(ticket)
        hold = Hold(ticket, member, footprint, member.has_place, now, deadline, next(self._numbers))
        self.holds[ticket] = hold
        insort(self._lines[hold.came_with_place], hold, key=BY_SENIORITY)
        insort(self.by_deadline, hold, key=_BY_DEADLINE)
        self.bytes_left -= ticket.body_bytes

    def leave(self, ticket: Ticket) -> Hold:
        hold = self.holds.pop(ticket)
        for line, key in (self._lines[hold.came_with_place], BY_SENIORITY), (self.by_deadline, _BY_DEADLINE):
            del line[bisect_left(line, key(hold), key=key)]
        self.bytes_left += ticket.body_bytes
        return hold

    def expect_retry(self, ticket: Ticket, now: float) -> None:
        """It has waited once already, and its client may not try a third time."""
        key = hash(ticket.shape)
        self._retries_until.put(key, [*(self._retries_until.get(key) or ()), now + RETRY_MS])

    def _take_retry(self, key: int, now: float) -> bool:
        """One for each call that failed, since many rollouts may have the same prompt."""
        if expected := [until for until in self._retries_until.get(key) or () if now < until]:
            self._retries_until.put(key, expected[1:])
        return bool(expected)

    def note_answer(self, ms: float) -> None:
        self._long_call_ms = max(ms, 0.98 * self._long_call_ms)

    def _longest_hold(self, ticket: Ticket) -> float:
        if ticket.is_retry or not ticket.shape.size:  # the latter could not be read
            return 0
        spare_ms = max(0, ticket.timeout_ms - (0 if ticket.is_stream else self._long_call_ms))
        side_ms = MAX_SIDE_HOLD_MS if ticket.is_side_call else math.inf
        return min(ticket.max_hold_ms, SHARE_OF_TIMEOUT * spare_ms, side_ms)
