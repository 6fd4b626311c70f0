"""What is known of a reply."""

import enum

from msgspec import Struct, field


class ToolCall(Struct, gc=False):
    call_id: str
    name: str
    arguments: str


class Usage(Struct, gc=False):
    """Token counts; None is "not reported", which is not zero."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None


class Outcome(enum.StrEnum):
    OPEN = "open"
    COMPLETE = "complete"
    UNREAD = "unread"  # delivered, but not in a form the proxy could follow
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    ABANDONED = "abandoned"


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
    response: bytes = b""
    usage: Usage = field(default_factory=Usage)
    ending: Ending = Ending.HANDS_BACK
    references: bytes = b""
    """The digests that it has when it comes back by its items' ids instead."""
    other_choices: tuple[bytes, ...] = ()
    """The digests of each choice after the first."""
    compacts: bool = False
    """It holds the provider's own summary, which replaces the history before it."""
    declined_to_cache: bool = False
    """The provider says that it neither read from its cache nor wrote to it."""
    flat: tuple[bytes, ...] = ()
    """For a flat prompt: each form in which one of its choices may come back."""
    without_ids: int = 0
    """A hash of its text and its tools' names and arguments; 0 when it calls no tool."""
    host: bytes = b""
    """A digest of the name that a gateway gives for the provider that it chose."""
