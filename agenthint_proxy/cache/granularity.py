"""How coarsely a provider caches, as its own counts show. A prompt's last, partial block is no loss."""

import math

from msgspec import Struct

USUAL_BLOCK = 128  # OpenAI's
LARGEST_ASSUMED_BLOCK = 256
BLOCK_UNIT, LARGEST_BLOCK = 16, 16_384  # engines' blocks are multiples of the one, up to the other
COUNTS_NEEDED = 3  # fewer share a large divisor by chance too often
TEMPLATE_TOKENS = 16  # a prompt ends in the opening of a reply, which the next prompt may word differently
ROUNDING = USUAL_BLOCK + TEMPLATE_TOKENS
USUAL_MINIMUM = 1024


class Granularity(Struct, gc=False):
    """Of one model at one upstream."""

    divisor: int = 0
    """Of every cached count so far."""
    counts: frozenset[int] = frozenset()
    """The first few different ones."""
    minimum: int = USUAL_MINIMUM
    """A shorter prompt is not known to be cached at all."""

    def learn(self, cached: int) -> None:
        if cached:
            self.divisor = math.gcd(self.divisor, cached)
            if cached < self.minimum:
                self.minimum = cached
            if len(self.counts) < COUNTS_NEEDED:
                self.counts |= {cached}

    @property
    def _block(self) -> int:
        """0 when the counts have no block in common."""
        return self.divisor if self.divisor % BLOCK_UNIT == 0 and self.divisor <= LARGEST_BLOCK else 0

    def slack(self, cached: int, only_grew: bool) -> int:
        """How many tokens may go uncached by rounding alone. A prompt that only grew is allowed more."""
        assumed = math.gcd(cached, LARGEST_ASSUMED_BLOCK)
        shown = self._block if len(self.counts) == COUNTS_NEEDED else 0
        return max(assumed, shown, USUAL_BLOCK if only_grew else 0) + TEMPLATE_TOKENS

    def may_be_rounding(self, lost: int) -> bool:
        """Too few counts have come to tell the block's size, and they allow for a block larger than this."""
        return len(self.counts) < COUNTS_NEEDED and lost < self._block
