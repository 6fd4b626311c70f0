"""How long a place is kept for a session that is away. It weighs the wait against computing it again."""

import heapq
import itertools
import math
from collections import OrderedDict, deque

from agenthint_proxy.scheduling.places import Member, Places
from agenthint_proxy.scheduling.prefill_time import PrefillTime
from agenthint_proxy.scheduling.shape import Shape
from agenthint_proxy.scheduling.ticket import Rank

REMEMBERED_GAPS, GAPS_NEEDED = 64, 8
GAP_MARGIN = 1.5  # the next gap may be a little longer than those seen
FIRST_PATIENCE_MS = 1000
PERSONS_WORTH = 4  # beside batch work, a person's place is kept for this many times as long


class Gaps:
    """The recent times from a reply to its session's next call, for one kind of reply.

    A gap is infinite when no call came, or when it had no use for what was cached.
    """

    def __init__(self, usually_returns: bool) -> None:
        self._usually_returns = usually_returns
        self._gaps: deque[float] = deque(maxlen=REMEMBERED_GAPS)
        self._away: OrderedDict[Member, float] = OrderedDict()

    def begin(self, member: Member, now: float, longest_ms: float) -> list[Member]:
        """Nobody is awaited for longer than `longest_ms`. Returns those that are now given up."""
        gone = []
        while self._away and now - next(iter(self._away.values())) > longest_ms:
            gone.append(self._away.popitem(last=False)[0])
            self._gaps.append(math.inf)
        self._away[member] = now
        return gone

    def end(self, member: Member, now: float, reuses_cache: bool) -> None:
        if (since := self._away.pop(member, None)) is not None:
            self._gaps.append(now - since if reuses_cache else math.inf)

    @property
    def usual(self) -> float:
        return sorted(self._gaps)[len(self._gaps) // 2] if len(self._gaps) >= GAPS_NEEDED else 0

    def patience(self, worth_ms: float, at_first: float) -> float:
        """The wait that gains most on average, if a return within it saves `worth_ms`."""
        if len(self._gaps) < GAPS_NEEDED:
            returns = min(self._gaps) < math.inf if self._gaps else self._usually_returns
            return at_first if returns else 0
        best_gain, best, waited, count = 0.0, 0.0, 0.0, len(self._gaps)
        for returned, gap in enumerate(sorted([gap for gap in self._gaps if gap < worth_ms]), 1):
            waited += gap
            if (gain := returned * worth_ms - waited - (count - returned) * gap) > best_gain:
                best_gain, best = gain, gap
        return min(best * GAP_MARGIN, worth_ms)


class Patience:
    def __init__(self, places: Places, prefill: PrefillTime) -> None:
        self.idle_until = -math.inf
        """An idle server waits until then, for a session that is due back sooner than a miss would take."""
        self._places, self._prefill = places, prefill
        self._gaps = {(rank, ends_turn): Gaps(not ends_turn) for rank in Rank for ends_turn in (False, True)}
        self._away: dict[Member, int] = {}  # with the number of its timer, longest away first
        self._timers: list[tuple[float, int, Member]] = []
        self._numbers = itertools.count()

    @property
    def next_end(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def went(self, member: Member, now: float, ends_turn: bool, cache_tokens: int) -> None:
        gaps, ms_per_token = self._gaps[member.rank, ends_turn], self._prefill.ms_per_token
        # A share of the cache that stands idle costs that share of the server's time. To compute it again
        # costs that share of the time in which the whole cache is filled. So that time is a place's worth.
        worth_ms = ms_per_token * cache_tokens
        if self._places.outranks_one(member):
            worth_ms *= PERSONS_WORTH
        elif worth_ms:
            # Headroom lets fewer calls run at once, which does not pay if decoding and tools take long.
            other_ms = 2 * self._prefill.output_ms + 6 * self._gaps[member.rank, not member.calls_tools].usual
            self._places.headroom = worth_ms / max(worth_ms, other_ms)
        longest_ms = max(worth_ms, FIRST_PATIENCE_MS)
        for gone in gaps.begin(member, now, longest_ms):
            if ends_turn and not gone.calls_tools:
                self._places.note_end(gone)
        if member.footprint and member.has_place:
            until = now + gaps.patience(worth_ms, at_first=longest_ms)
            self._away[member] = number = next(self._numbers)
            heapq.heappush(self._timers, (until, number, member))
            miss_ms = ms_per_token * member.footprint.tokens
            idle_ms = gaps.patience(miss_ms, at_first=min(miss_ms, FIRST_PATIENCE_MS))
            self.idle_until = max(self.idle_until, now + idle_ms)

    def came(self, member: Member, shape: Shape, now: float) -> None:
        self._away.pop(member, None)
        if member.footprint:
            for ended_turn in (False, True):
                self._gaps[member.rank, ended_turn].end(member, now, member.footprint.is_reused_by(shape))

    def free_overdue(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            _, number, member = heapq.heappop(self._timers)
            if self._away.get(member) == number:
                self._free(member)

    def free_longest_away(self) -> bool:
        """False when nobody is away."""
        if member := next(iter(self._away), None):
            self._free(member)
        return member is not None

    def _free(self, member: Member) -> None:
        del self._away[member]
        self._places.free(member)
