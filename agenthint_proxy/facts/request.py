"""What is known of a request."""

import enum
from typing import Protocol

from msgspec import Struct

from agenthint_proxy.facts.history import Piece, last_reply_end


class PromptText(Protocol):
    """A request's text, for the few decisions that digests cannot make. Gone once the call is placed."""

    def opening(self) -> list[Piece]:
        """The instructions and the first few messages."""

    def messages_holding(self, digests: int) -> int:
        """How many messages it takes to hold the history's first `digests`."""

    def has_tokens(self, count: int) -> bool:
        """Whether the messages are estimated at `count` tokens or more."""

    def signature(self) -> int:
        """A digest of the model and the tools' names."""


class Prompt(Struct):
    history: bytes
    latest: list[Piece]
    """The pieces of the last few messages."""
    source: PromptText
    messages: int
    has_instructions: bool
    system: int
    """A digest of the system prompt."""
    tools: int
    """A digest of the tools on offer; 0 when there are none."""
    max_tokens: int | None
    previous: bytes = b""
    """The unit of `previous_response_id`."""
    conversation: str | None = None
    partial: bool = False
    """The provider holds the earlier part of the history."""
    in_thread: bool = False
    """A Messages request that asks the provider to hold the conversation under the reply's id."""
    asks_for_compaction: bool = False
    """The API itself marks the request as one for a summary, and for nothing else."""
    limits_tool_choice: bool = False
    """The model may use no tool, or must use one that the request names."""

    @property
    def replied(self) -> int:
        return last_reply_end(self.history)


class Chore(enum.IntEnum):
    """How strongly a request's wording says that it is housekeeping, such as a title or a summary."""

    NO = 0
    FAINT = 1  # a word such as "summary" occurs
    PLAUSIBLE = 2  # it asks for one, but so might a person
    LIKELY = 3  # it asks at length, as a compaction prompt does
    CERTAIN = 4


class Declarations(Struct, gc=False):
    """What the agent says about a request, in headers or in known wording."""

    agent_type: str = "agent"
    session_id: str | None = None
    evidence: str = "declared"
    shared_id: bool = False
    """The id comes from an agent that may give it to its sub-agents too."""
    parent_id: str | None = None
    relation: str | None = None
    turn_id: str | None = None
    from_person: bool | None = None
    """Whether the agent says that a person's input caused this call; None when it does not say."""
    window: str | None = None
    """Changes when the agent rewrites the history."""
    retry: bool = False
    side: bool = False
    chore: Chore = Chore.NO
    takes_notes: bool = False
    """It asks for a title, a memory or a commit message: words that may turn up anywhere later."""
    transcript: bool = False
    """The last message lays out a conversation as text."""
