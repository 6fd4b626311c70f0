"""How many tokens a server's cache holds: as configured, as the server says, or as its counts show.

A token's *depth* is how many tokens have been used since it was. A hit shows that the cache reaches that
depth, and a miss that it does not.
"""

from collections import deque
from itertools import islice
from typing import Literal, NamedTuple

from agenthint_proxy.cache.granularity import Granularity

REMEMBERED_SAMPLES, ESTIMATE_EVERY = 256, 8
MISSES_NEEDED = 3
RECENT_SAMPLES, WELL_WITHIN = 16, 0.7
TOLERANCE = 1.2  # depths are no more exact than this, so within it the server's own figure stands
LARGE_BLOCKS = range(256, 4097, 16)  # what a few counts have in common may be a hybrid model's block
RECOVERY = 1.05
PROBE = 1.2  # how far past the deepest hit the cache may be taken to reach


class Layer(NamedTuple):
    """Tokens of a prompt that the server has had before, and that one call was the last to use."""

    start: int
    end: int
    depth: int | None
    """Of the first of them. None while that call is open."""


class KnownSize(NamedTuple):
    tokens: int | None
    source: Literal["configured", "server", "learned"] | None


class CacheSize:
    def __init__(self) -> None:
        self.configured: int | None = None
        self._reported: int | None = None
        self._learned: int | None = None
        self._tried: int | None = None
        self._granularity = Granularity()
        self._samples: deque[tuple[int, bool]] = deque(maxlen=REMEMBERED_SAMPLES)  # a depth; was it a hit?
        self._calls = self._emptied_tokens = self._misses_with_nothing_between = 0

    @property
    def tokens(self) -> int | None:
        """The size to act on. It may be a step past the known one, to find out whether there is more."""
        return self.configured or self._tried or self._learned or self._reported

    @property
    def known(self) -> KnownSize:
        if self.configured:
            return KnownSize(self.configured, "configured")
        if self._learned:
            return KnownSize(self._learned, "learned")
        return KnownSize(self._reported, "server" if self._reported else None)

    @property
    def is_being_learned(self) -> bool:
        return bool(self._granularity.divisor) and not (self.configured or self._reported)

    def report(self, tokens: int | None) -> None:
        """What the server says of itself."""
        if tokens != self._reported:  # it has been started anew, so what was learned is of another cache
            self._reported, self._learned, self._tried = tokens, None, None
            self._samples.clear()

    def learn(self, layers: list[Layer], cached: int) -> None:
        """A call would have found `layers` in an endless cache, so a changed prompt teaches nothing."""
        self._granularity.learn(cached)
        if not (layers and self._granularity.divisor):  # a server that has never cached shows nothing
            return
        large_block = self._granularity.divisor if self._granularity.divisor in LARGE_BLOCKS else 0
        slack = max(self._granularity.slack(cached, only_grew=True), large_block + layers[-1].end // 16)
        if cached:
            found = next((layer for layer in layers if cached <= layer.end + slack), layers[-1])
            self._samples.append(((found.depth or 0) + min(cached, found.end) - found.start, True))
        lost = next((layer for layer in layers if cached + slack < layer.end), None)
        if lost and self._was_emptied(lost, layers[-1].end - cached):
            return
        doubt = self._misses_with_nothing_between
        if lost is None:
            self._misses_with_nothing_between = max(0, doubt - 1)
        elif lost.depth is not None and lost.depth > slack:
            self._samples.append((lost.depth + max(0, cached - lost.start), False))
        elif lost.depth is not None:
            self._misses_with_nothing_between = min(doubt + 1, 2 * MISSES_NEEDED)
        self._calls += 1
        if lost or self._calls % ESTIMATE_EVERY == 0:
            self._estimate()

    def _was_emptied(self, lost: Layer, tokens: int) -> bool:
        """After a restart or a flush, calls miss well within the depth of recent hits, each of them once."""
        recent = list(islice(reversed(self._samples), RECENT_SAMPLES))
        reached = max([depth for depth, is_hit in recent if is_hit], default=0)
        is_well_within = lost.depth is not None and max(lost.depth, 2 * tokens) < WELL_WITHIN * reached
        if is_well_within and self._emptied_tokens <= 0:
            self._emptied_tokens = 2 * reached
            for _ in range(len(recent)):
                self._samples.pop()
            self._samples.extend(sample for sample in reversed(recent) if sample[1])
        was_emptied, self._emptied_tokens = self._emptied_tokens > 0, self._emptied_tokens - tokens
        return was_emptied

    def _estimate(self) -> None:
        reached, missed = _line_through(sorted(self._samples))
        size, further = self._tried or self._learned or self._reported, int(reached * PROBE)
        if self._misses_with_nothing_between >= MISSES_NEEDED:  # then room is not the matter
            self._learned = self._tried = None
        elif missed is not None:
            # Too small a size only slows things, and too large a one loses the cache. So it rises by steps.
            self._believe(min((reached + missed) // 2, max(size or missed, further)))
            self._tried = None
        elif size:
            has_run_clear = len(self._samples) == REMEMBERED_SAMPLES
            if reached > size * TOLERANCE or (has_run_clear and further > size):
                self._tried = further
            elif has_run_clear and size < (self._reported or 0):  # what took the room may have gone
                self._tried = int(size * RECOVERY)
            self._believe(max(reached, self._learned or self._reported or 0))

    def _believe(self, tokens: int) -> None:
        agrees = self._reported and 0.9 * self._reported <= tokens <= TOLERANCE * self._reported
        self._learned = None if agrees else tokens


def _line_through(samples: list[tuple[int, bool]]) -> tuple[int, int | None]:
    """The depths on either side of the line that best parts hits from misses. None when none does."""
    line, best, misses_over_hits = len(samples), MISSES_NEEDED - 1, 0
    for at in reversed(range(len(samples))):
        misses_over_hits += -1 if samples[at][1] else 1
        if misses_over_hits > best:
            line, best = at, misses_over_hits
    reached = next((depth for depth, is_hit in reversed(samples[:line]) if is_hit), 0)
    return reached, samples[line][0] if line < len(samples) else None
