"""The sessions that have room in the server's cache, and whether there is room for one more."""

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass
from operator import attrgetter

from agenthint_proxy.cache.size import CacheSize
from agenthint_proxy.scheduling.picture import Footprint, Picture
from agenthint_proxy.scheduling.ticket import Rank

# Shares of the cache. What ended sessions leave stays in it for a while, and must not push out the rest.
FREE = 0.15
FREE_WITH_PEOPLE = 0.25  # who think for longer than a tool runs
LEAST_FREE = 0.08  # with less, the youngest session gives its place up
REMEMBERED_ENDS, ENDS_NEEDED = 32, 4
USUAL_CALLS = 16  # of a session, until some have ended
USUAL_GROWTH, USUAL_GROWTH_SHARE = 2, 1 / 12  # until one has grown: of its first prompt, and of the cache

_SENIORITY = attrgetter("seniority")


@dataclass(slots=True, eq=False)
class Member:
    """What a schedule keeps of one session."""

    seniority: tuple[Rank, int, int]
    """Its rank, the number of its family's first call, and that of its own. The least goes first."""
    footprint: Footprint | None = None
    """Of its latest call."""
    open_calls: int = 0
    first_tokens: int = 0
    grown: int = 0
    calls_tools: bool = False

    @property
    def rank(self) -> Rank:
        return self.seniority[0]

    @property
    def has_place(self) -> bool:
        return self.footprint is not None and self.footprint.is_pinned


class Places:
    def __init__(self, picture: Picture, size: CacheSize) -> None:
        self.members: list[Member] = []
        """In order of seniority."""
        self.headroom = 1.0
        """From 0 to 1: how far room is left free, for growth and for what others have left behind."""
        self._picture, self._size, self._grown = picture, size, 0
        self._usual_growth: float | None = None
        """Of a session. Until enough have ended, it is told from the growth of single calls."""
        self._final_growths: deque[int] = deque(maxlen=REMEMBERED_ENDS)
        self._growth_of_calls = self._calls = 0

    def outranks_one(self, member: Member) -> bool:
        return bool(self.members) and member.rank < self.members[-1].rank

    def fit_with(self, member: Member, footprint: Footprint, for_people: bool) -> bool:
        """One session always fits, however large."""
        if not (self.members and (size := self._size.tokens)):
            return True
        if (usual := self._usual_growth) is None:
            usual = min(USUAL_GROWTH * footprint.tokens, USUAL_GROWTH_SHARE * size)
        growth = _room_to_grow(usual, len(self.members) + 1, self._grown + member.grown)
        free = growth + size * (FREE_WITH_PEOPLE if for_people else FREE)
        return self._picture.pinned + self._picture.tokens_to_pin(footprint) + self.headroom * free <= size

    def give(self, member: Member, footprint: Footprint) -> None:
        """Also to a session that has a place, for its next prompt. The youngest may lose theirs by it."""
        self.free(member)
        self.follow(member, footprint)
        self._picture.pin(footprint)
        self._grown += member.grown
        insort(self.members, member, key=_SENIORITY)
        self.shed()

    def follow(self, member: Member, footprint: Footprint) -> None:
        """The next prompt of a session without a place."""
        if member.footprint:
            self._picture.supersede(member.footprint)
        member.footprint = footprint

    def free(self, member: Member) -> None:
        if member.footprint and member.has_place:
            self._picture.unpin(member.footprint)
            self._grown -= member.grown
            del self.members[bisect_left(self.members, member.seniority, key=_SENIORITY)]

    def shed(self) -> None:
        """The youngest has least to lose, so it goes as soon as the others' growth is foreseen."""
        while len(self.members) > 1 and (size := self._size.tokens):
            growth = _room_to_grow(self._usual_growth or 0, len(self.members), self._grown)
            if self._picture.pinned + self.headroom * (growth + LEAST_FREE * size) <= size:
                return
            self.free(self.members[-1])

    def note_size(self, member: Member, tokens: int, ends_turn: bool) -> None:
        is_first, member.first_tokens = not member.first_tokens, member.first_tokens or tokens
        growth = max(0, tokens - member.first_tokens) - member.grown
        member.grown += growth
        self._grown += growth if member.has_place else 0
        if not is_first and len(self._final_growths) < ENDS_NEEDED:
            self._growth_of_calls, self._calls = self._growth_of_calls + max(0, growth), self._calls + 1
            self._usual_growth = USUAL_CALLS * self._growth_of_calls / self._calls
        # An agent that calls no tools seems to end its turn with every reply. Only its absence tells.
        member.calls_tools |= not ends_turn
        if ends_turn and member.calls_tools:
            self.note_end(member)

    def note_end(self, member: Member) -> None:
        self._final_growths.append(member.grown)
        if len(self._final_growths) >= ENDS_NEEDED:
            self._usual_growth = sum(self._final_growths) / len(self._final_growths)


def _room_to_grow(usual_growth: float, sessions: int, grown: int) -> int:
    """Half of what they have yet to grow, as some will have ended before the others are at their largest."""
    return max(0, int(usual_growth * sessions - grown) // 2)
