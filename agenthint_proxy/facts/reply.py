"""What is known of a reply."""

import enum

from msgspec import Struct, field


class ToolCall(Struct, gc=False):
    call_id: str
    name: str
    arguments: str


class Usage(Struct, gc=False, omit_defaults=True):
    """Token counts; None is "not reported", which is not zero."""

    input: int | None = None
    """With those that were read from the cache or written to it."""
    output: int | None = None
    cached: int | None = None
    cache_written: int | None = None
    written_for_an_hour: int = 0
    """The part of `cache_written` that has the higher price."""
    self_hosted: bool = False
    """The server is known to be an inference engine, so no list price applies, whatever the model's name."""
    prefill_ms: int | None = None
    """How long the prompt took, by llama.cpp's own account."""
    first_step: "Usage | None" = None
    """Where these counts sum up several steps of a hosted tool's loop, those of the request's own prompt."""
    # What `cache/counting.py` needs in order to find the right reading.
    cache_apart: bool = False
    """The provider's own input count is taken to leave out `read_or_written`."""
    surplus: int = 0
    """What its total has beyond its own input and output counts."""

    @property
    def read_or_written(self) -> int:
        return (self.cached or 0) + (self.cache_written or 0)


class Outcome(enum.StrEnum):
    OPEN = "open"
    COMPLETE = "complete"
    UNREAD = "unread"  # delivered, but not in a form the proxy could follow
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    ABANDONED = "abandoned"


DELIVERED = frozenset((Outcome.COMPLETE, Outcome.UNREAD))
"""The provider has answered, whether or not the proxy could follow."""
FAILURES = frozenset((Outcome.INCOMPLETE, Outcome.FAILED))
UNDELIVERED = FAILURES | {Outcome.ABANDONED}


class Ending(enum.Enum):
    """What a reply without tool calls leaves the agent to do."""

    HANDS_BACK = enum.auto()
    GOES_ON = enum.auto()  # the provider has paused, and the agent calls again with no new input
    ASKS_APPROVAL = enum.auto()


class Reply(Struct):
    outcome: Outcome
    digests: bytes = b""
    text: str = ""
    tool_calls: list[ToolCall] = []
    """Their ids and names are safe to keep, and their arguments are not."""
    response: bytes = b""
    usage: Usage = field(default_factory=Usage)
    ending: Ending = Ending.HANDS_BACK
    references: bytes = b""
    """The digests that it has when it comes back by its items' ids instead."""
    other_choices: tuple[bytes, ...] = ()
    """The digests of each choice after the first."""
    compacts: bool = False
    """It holds the provider's own summary, which replaces the history before it."""
    flat: tuple[bytes, ...] = ()
    """For a flat prompt: each form in which one of its choices may come back."""
    without_ids: int = 0
    """A hash of its text and its tools' names and arguments; 0 when it calls no tool."""
    host: bytes = b""
    """A digest of the name that a gateway gives for the provider that it chose."""

    @property
    def keeps_agent_working(self) -> bool:
        """The agent calls again by itself: after its tools have run, or at once."""
        return bool(self.tool_calls) or self.ending is Ending.GOES_ON
