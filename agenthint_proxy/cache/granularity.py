"""How coarsely a provider caches, as its own counts show. A prompt's last, partial block is no loss."""

import math

from msgspec import Struct

USUAL_BLOCK = 128  # OpenAI's
LARGEST_ASSUMED_BLOCK = 256
BLOCK_UNIT, LARGEST_BLOCK = 16, 16_384  # engines' blocks are multiples of the one, up to the other
COUNTS_NEEDED = 3  # fewer share a large divisor by chance too often
TEMPLATE_TOKENS = 16  # a prompt ends in the opening of a reply, which the next prompt may word differently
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
            if len(self.counts) < COUNTS_NEEDED and cached not in self.counts:
                self.counts |= {cached}

    def slack(self, cached: int, only_grew: bool) -> int:
        """How many tokens may go uncached by rounding alone. A prompt that only grew is allowed more."""
        block = max(math.gcd(cached, LARGEST_ASSUMED_BLOCK), USUAL_BLOCK if only_grew else 0)
        is_block = self.divisor % BLOCK_UNIT == 0 and self.divisor <= LARGEST_BLOCK
        if is_block and len(self.counts) == COUNTS_NEEDED:
            block = max(block, self.divisor)
        return block + TEMPLATE_TOKENS

    def may_be_rounding(self, lost: int) -> bool:
        """Too few counts have come to tell the block's size, and they allow for a block larger than this."""
        is_block = self.divisor % BLOCK_UNIT == 0 and len(self.counts) < COUNTS_NEEDED
        return is_block and lost < self.divisor <= LARGEST_BLOCK
