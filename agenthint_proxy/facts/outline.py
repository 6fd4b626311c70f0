"""A prompt's exact digests. Where a history forgives what agents reword, an outline misses no character.

Outlines are stored, so these members and what goes into each digest are a part of the store's format.
"""

from collections.abc import Iterator
from itertools import count, pairwise

from msgspec import Struct, field

from agenthint_proxy.facts.flat_text import Prefix

HASH_SIZE = 4

# A message's digest is one of these and three bytes of hash.
INSTRUCTS, BY_MODEL, SUMMARISES, OTHER = b"s", b"m", b"z", b"o"

SHORTEST_SPAN, SPANS_PER_DOUBLING = 250, 64


def count_leading(kinds: bytes) -> int:
    """How many messages of these kinds, from the first on, are system messages."""
    return len(kinds) - len(kinds.lstrip(INSTRUCTS))


class Span(Struct, gc=False):
    """The digests of one stretch of the system text."""

    exact: bytes
    wording: bytes
    """Of the text around it, less numbers and ids."""
    stamp: bytes
    """Of the first time, date or random id in it; `NO_STAMP` when there is none."""


SPAN_SIZE, NO_STAMP = 8, bytes(2)


def span_start(number: int) -> int:
    """Every text is cut at the same places. A span is 250 characters, or at most a 64th of what precedes."""
    doublings = max(0, number // SPANS_PER_DOUBLING - 1)
    return (number - doublings * SPANS_PER_DOUBLING) * SHORTEST_SPAN << doublings


def span_bounds() -> Iterator[tuple[int, int]]:
    return pairwise(map(span_start, count()))


class Tools(Struct, frozen=True, gc=False, omit_defaults=True):
    digests: bytes = b""
    """One for each tool, in the request's order. With no names, one for them all."""
    names: str = ""
    """Joined by spaces."""
    size: int = 0
    """In bytes of the request."""


class SystemText(Struct, frozen=True, gc=False, omit_defaults=True):
    """The top-level instructions, and then the system messages that open the list."""

    instructions: int = 0
    """A digest of the former alone."""
    spans: bytes = b""
    tools: Tools = Tools()
    """Those that the messages offer."""
    characters: int = 0
    size: int = 0
    """In bytes of the request."""

    @property
    def bytes_per_character(self) -> float:
        return self.size / (self.characters or 1)

    def span(self, number: int) -> Span:
        """Past the text's end, its digests are empty."""
        span = self.spans[number * SPAN_SIZE : (number + 1) * SPAN_SIZE]
        return Span(span[:HASH_SIZE], span[HASH_SIZE:-2], span[-2:])


class Markers(Struct, frozen=True, gc=False):
    """Where a request asks for its prompt to be cached up to."""

    messages: int
    """How many of its messages the last marker covers; 0 when it is on the tools or the instructions."""
    blocks: tuple[int, ...]
    """For each of the last few markers among the messages, how many blocks it covers."""
    on_instructions: bool = False


class Outline(Struct, frozen=True, gc=False, omit_defaults=True):
    model: int
    tools: Tools = Tools()
    system: SystemText = field(default=SystemText(), name="opening")
    messages: bytes = b""
    """A digest for each in the request's own list."""
    parameters: str = ""
    """`name=digest` for each that bears on the cache, joined by spaces."""
    lifetime_s: int = 0
    """How long it asks to be cached; 0 when it does not ask."""
    previous_response: int = field(default=0, name="held")
    """A digest of the response that it continues; 0 when it carries its whole history."""
    in_conversation: bool = False
    """The provider holds the history, and adds these messages to it."""
    flat: Prefix | None = None
    """Stands for all of a prompt that is not made of messages."""
    size: int = 0
    """The request's, in bytes; 0 when it is not known."""
    markers: Markers | None = None
    explicit_mode: bool = False
    """It turns off OpenAI's own breakpoint, so only its markers have anything cached."""

    @property
    def is_whole(self) -> bool:
        return not (self.previous_response or self.in_conversation)

    @property
    def opening_size(self) -> int:
        """The bytes of its *opening*, which is its tools and its system text."""
        return self.tools.size + self.system.size

    @property
    def message_count(self) -> int:
        return len(self.messages) // HASH_SIZE

    @property
    def leading(self) -> int:
        """How many of its messages belong to the system text."""
        return count_leading(self.messages[::HASH_SIZE]) if self.is_whole else 0


Readings = tuple[int, int]
"""A prompt's tokens if its provider's input count includes the cached ones, and if it leaves them apart."""


class SentPrompt(Struct, frozen=True, gc=False, omit_defaults=True):
    """A prompt that a provider has answered, and so may have in its cache."""

    outline: Outline
    upstream: str
    cached_at: float
    """When its lifetime in the cache began."""
    tokens: int | None = None
    declined: bool = False
    """The provider said that it neither read from its cache nor wrote to it."""
    summarised: bool = False
    """Its history has been compacted since."""
    readings: Readings | None = None
    """Where they differ, as a later call may show that `tokens` was the wrong one."""
    reported_cached: bool = False
    in_cache: int = 0
    """The tokens that its markers had read or written."""
    host: int = 0
    harmless: str = ""
    """The keys of the differences that the provider has served all the same, joined by spaces."""
    reply: tuple[int, int] | None = None
    """An exact digest of a long reply, and its tokens."""
