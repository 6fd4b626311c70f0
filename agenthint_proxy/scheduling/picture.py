"""Our picture of what the server has cached, in the order in which it would drop it.

A server keeps one copy of a common beginning, and drops what was used longest ago, a prompt's end first.
So a token is still cached if the tokens that have been used since, its *depth*, fit in the cache.
"""

from collections import deque
from dataclasses import dataclass
from itertools import groupby, takewhile
from operator import attrgetter

from agenthint_proxy.cache.counting import BYTES_PER_TOKEN
from agenthint_proxy.cache.size import Layer
from agenthint_proxy.scheduling.shape import Shape

REMEMBERED_CALLS, REMEMBERED_STRETCHES = 8192, 100_000
RATE_DECAY = 0.98
LATEST_STRETCHES = 8  # about a third of a long prompt


@dataclass(slots=True, eq=False)
class Stretch:
    digest: int
    size: int
    tokens: int
    is_measured: bool = False
    """A call that had it was answered, so its tokens are known, and the server has had it."""
    last_user: "Footprint | None" = None
    pins: int = 0


@dataclass(slots=True, eq=False)
class Footprint:
    """What one call's prompt and reply take in the cache."""

    stretches: list[Stretch]
    rest_size: int
    rest: int
    """The tokens past its last stretch."""
    number: int | None = None
    """Its number among the calls that have ended."""
    own: int = 0
    """Until then, the tokens that no later call has used."""
    is_pinned: bool = False

    @property
    def tokens(self) -> int:
        return self.rest + _tokens_of(self.stretches)

    def is_reused_by(self, shape: Shape) -> bool:
        """Whether that prompt begins with most of this one."""
        most = self.stretches[:-LATEST_STRETCHES] or self.stretches[:1]
        if shape.continues or not most:
            return True
        return (most[-1].digest, most[-1].size) in shape.stretches[len(most) - 1 : len(most)]


def _tokens_of(stretches: list[Stretch]) -> int:
    return sum([stretch.tokens for stretch in stretches])


class Picture:
    def __init__(self) -> None:
        self.pinned = 0
        """The tokens of all pinned footprints, with a common beginning counted once."""
        self._stretches: dict[int, Stretch] = {}
        self._ended: deque[Footprint] = deque()
        self._own_of_ended: list[int] = []  # apart from them, so that a depth is one quick sum
        self._own_of_open = self._forgotten = 0
        self._seen_bytes, self._seen_tokens = float(BYTES_PER_TOKEN), 1.0

    def _estimate(self, size: int) -> int:
        return round(size * self._seen_tokens / self._seen_bytes)

    def footprint(self, shape: Shape, earlier: Footprint | None) -> Footprint:
        """`earlier` is that of the session's last call."""
        if shape.continues:
            earlier = earlier or Footprint([], 0, 0)
            return Footprint(earlier.stretches, 0, earlier.rest + self._estimate(shape.size))
        known, rest_size = self._stretches, shape.size - sum([size for _, size in shape.stretches])
        stretches = [
            known.get(digest) or Stretch(digest, size, self._estimate(size))
            for digest, size in shape.stretches
        ]
        return Footprint(stretches, rest_size, self._estimate(rest_size))

    @staticmethod
    def tokens_to_pin(footprint: Footprint) -> int:
        return footprint.rest + sum([each.tokens for each in footprint.stretches if not each.pins])

    def pin(self, footprint: Footprint) -> None:
        self.pinned += self.tokens_to_pin(footprint)
        footprint.is_pinned = True
        for stretch in footprint.stretches:
            stretch.pins += 1

    def unpin(self, footprint: Footprint) -> None:
        footprint.is_pinned = False
        for stretch in footprint.stretches:
            stretch.pins -= 1
        self.pinned -= self.tokens_to_pin(footprint)

    def layers_of(self, footprint: Footprint) -> list[Layer]:
        """Where the part of it lies that the server has had before.

        Open calls count as used since: each is running, or is in the server's queue ahead of this one.
        """
        layers, start = [], 0
        known = takewhile(attrgetter("is_measured"), footprint.stretches)
        for user, stretches in groupby(known, attrgetter("last_user")):
            if user is None:
                break
            depth = None
            if user.number is not None:
                depth = self._own_of_open + sum(self._own_of_ended[user.number - self._forgotten + 1 :])
            layers.append(Layer(start, start := start + _tokens_of(list(stretches)), depth))
        return layers

    def supersede(self, earlier: Footprint) -> None:
        """Its end and its reply are a part of the next prompt, and take no room of their own."""
        if earlier.number is not None:
            self._add_own(earlier, -earlier.rest)

    def send(self, footprint: Footprint) -> None:
        for stretch in footprint.stretches:
            if stretch.last_user:
                self._add_own(stretch.last_user, -stretch.tokens)
            else:
                self._stretches[stretch.digest] = stretch
            stretch.last_user = footprint
        self._add_own(footprint, footprint.tokens)

    def measure(self, footprint: Footprint, input_tokens: int | None, output_tokens: int) -> None:
        """Its new stretches share the tokens that the known ones do not account for."""
        new = [stretch for stretch in footprint.stretches if not stretch.is_measured]
        size, left = footprint.rest_size + sum([each.size for each in new]), footprint.rest + _tokens_of(new)
        if input_tokens:
            left = max(0, left + input_tokens - footprint.tokens)
            if size and left:
                self._seen_bytes = RATE_DECAY * self._seen_bytes + size
                self._seen_tokens = RATE_DECAY * self._seen_tokens + left
        for stretch in new:
            tokens = left * stretch.size // size
            left, size = left - tokens, size - stretch.size
            self.pinned += tokens - stretch.tokens if stretch.pins else 0
            if stretch.last_user:
                self._add_own(stretch.last_user, tokens - stretch.tokens)
            stretch.tokens, stretch.is_measured = tokens, True
        growth, footprint.rest = left + output_tokens - footprint.rest, left + output_tokens
        self.pinned += growth if footprint.is_pinned else 0
        self._add_own(footprint, growth)

    def end(self, footprint: Footprint) -> None:
        footprint.number = self._forgotten + len(self._ended)
        self._ended.append(footprint)
        self._own_of_ended.append(footprint.own)
        self._own_of_open -= footprint.own
        while len(self._ended) > (REMEMBERED_CALLS if len(self._stretches) <= REMEMBERED_STRETCHES else 0):
            oldest = self._ended.popleft()
            del self._own_of_ended[0]
            self._forgotten += 1
            for stretch in oldest.stretches:
                if stretch.last_user is oldest:
                    stretch.last_user = None
                    self._stretches.pop(stretch.digest, None)
            if not oldest.is_pinned:  # its session may be remembered for much longer
                oldest.stretches = []

    def _add_own(self, footprint: Footprint, tokens: int) -> None:
        if footprint.number is None:
            footprint.own += tokens
            self._own_of_open += tokens
        elif footprint.number >= self._forgotten:
            self._own_of_ended[footprint.number - self._forgotten] += tokens
