"""What is known of a request."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Raw, Struct
from msgspec.structs import replace

from agenthint_proxy.facts.flat_text import FlatText, Prefix
from agenthint_proxy.facts.history import DIGEST_SIZE, HUMAN, Piece, last_reply_end, last_reply_in
from agenthint_proxy.facts.outline import Outline
from agenthint_proxy.facts.tenants import Tenant

UNKNOWN_AGENT = "agent"
UNNAMED_UPSTREAM = "default"

SystemAndTools = tuple[int, int]
"""The digests of a request's system prompt and of its tools."""


class PromptText:
    """A request's text, for the few decisions that digests cannot make. Gone once the call is placed.

    As it stands here, it is that of a prompt without messages.
    """

    def opening(self) -> list[Piece]:
        """The instructions and the first few messages."""
        return []

    def latest(self) -> list[Piece]:
        """The last ten messages, or all since the model last spoke if that is more."""
        return []

    def messages_holding(self, digests: int) -> int:
        """How many messages it takes to hold the history's first `digests`."""
        return 0

    def reply_without_ids(self, reply: bytes, digests_after: int) -> int:
        """`Reply.without_ids` for these digests of the history, which that many more follow."""
        return 0

    def has_tokens(self, count: int) -> bool:
        """Whether the messages are estimated at `count` tokens or more."""
        return False

    def in_reading_order(self) -> Sequence[Raw]:
        """Its tools, instructions and messages as they were sent."""
        return []


class ReplyForm(Struct, frozen=True, gc=False):
    """What must be known of a request in order to read its reply."""

    in_thread: bool = False
    in_token_ids: bool = False
    """The prompt was token ids, so the reply will come back as such."""
    echo: Prefix | None = None
    """The prompt, where the reply may begin by repeating it."""


PLAIN_FORM = ReplyForm()


class Prompt(Struct):
    history: bytes
    last_two: list[Piece]
    """Of the pieces in `latest`. An ordinary call needs no others."""
    source: PromptText
    size: int
    """Of the request, in bytes."""
    messages: int
    has_instructions: bool
    system: int
    """A digest of the system prompt."""
    tools: int
    """A digest of the tools on offer; 0 when there are none."""
    max_tokens: int | None
    previous: bytes = b""
    """The digest of `previous_response_id`."""
    conversation: str | None = None
    partial: bool = False
    """The provider holds the earlier part of the history."""
    in_thread: bool = False
    """A Messages request that asks the provider to hold the conversation under the reply's id."""
    asks_for_compaction: bool = False
    """The API itself marks the request as one for a summary, and for nothing else."""
    limits_tool_choice: bool = False
    """The model may use no tool, or must use one that the request names."""
    closing_order: str = ""
    """A system message that comes last, straight after words of the model's."""
    model: str | None = None
    signature: int = 0
    """A digest of the model and the tools' names."""
    outline: Outline | None = None
    """None when it could not be made."""
    flat: FlatText | None = None
    """The text or token ids of a prompt that has no messages. `history` is then one digest of it all."""
    flat_reply: ReplyForm | None = None
    asks_for_stream: bool = False
    had_prefill: bool = False

    def without_prefill(self) -> "Prompt":
        """Less its last piece, which is the start of the model's reply and not history."""
        return replace(
            self, history=self.history[:-DIGEST_SIZE], last_two=self.last_two[:-1], had_prefill=True
        )

    @property
    def latest(self) -> list[Piece]:
        return self.source.latest()[: -1 if self.had_prefill else None]

    def first_text(self, kind: bytes) -> str:
        return next((text for each, text in self.source.opening() if each == kind and text), "")

    @property
    def reply_form(self) -> ReplyForm:
        return self.flat_reply or ReplyForm(self.in_thread)

    @property
    def replied(self) -> int:
        return last_reply_end(self.history)

    @property
    def has_history(self) -> bool:
        """The model has spoken before, here or in the part that the provider holds."""
        return bool(self.partial or self.replied)

    @property
    def system_and_tools(self) -> SystemAndTools:
        return self.system, self.tools

    @property
    def last_reply(self) -> bytes:
        return last_reply_in(self.history)

    @property
    def last_text(self) -> str:
        return self.last_two[-1][1] if self.last_two else ""

    @property
    def ends_in_user_text(self) -> bool:
        return bool(self.last_two) and self.last_two[-1][0] == HUMAN


class Declarations(Struct, gc=False):
    """What the agent says about a request, in its headers or its path."""

    agent_type: str = UNKNOWN_AGENT
    session_id: str | None = None
    evidence: str = "declared"
    shared_id: bool = False
    """The id comes from an agent that may give it to its sub-agents too."""
    one_chat_per_id: bool = False
    """The id is in the own header of a known agent, which gives each new chat a new one."""
    parent_id: str | None = None
    relation: str | None = None
    possible_parent_id: str | None = None
    """The id reads as if derived from this one, which may be chance."""
    turn_id: str | None = None
    from_person: bool | None = None
    """Whether the agent says that a person's input caused this call; None when it does not say."""
    window: str | None = None
    """Changes when the agent rewrites the history."""
    retry: bool = False
    side: bool = False
    end_hook_is_final: bool = True
    """False where the agent's hook for a session's end also fires when a person resumes the session."""
    tenant: Tenant = 0
    attended: bool = True
    """False when the client says that no person waits on it."""
    upstream: str = UNNAMED_UPSTREAM
    """The name of the upstream that its path leads to."""


class Wording(Protocol):
    """What a request's words suggest. Each answer is worked out when it is first asked for."""

    is_long: bool
    """Its last message is longer than a person's wish for a summary would be."""

    @property
    def declares_side_call(self) -> bool:
        """The program says so itself, in its system prompt or in its known words."""

    @property
    def asks_for_housekeeping(self) -> bool:
        """It speaks of a title, a summary, a memory or the like. So might a person."""

    def orders_housekeeping(self, in_mid_turn: bool) -> bool:
        """Its last message gives that order. Between turns, it must be in an agent's voice."""

    @property
    def is_probe(self) -> bool:
        """It allows one token, and its agent is known to do that only to try a key or to warm a cache."""

    @property
    def takes_notes(self) -> bool:
        """It asks for a title, a memory or a commit message: words that may turn up anywhere later."""

    @property
    def is_housekeepers_prompt(self) -> bool:
        """Its system prompt begins by naming such a job."""

    @property
    def has_an_orders_wording(self) -> bool:
        """Its last message is markup or speaks of housekeeping, so the agent may have written it."""

    @property
    def is_transcript(self) -> bool:
        """It lays out a conversation as text, with a label for each speaker."""

    def is_agents_note(self, text: str, after_tool_result: bool = False) -> bool:
        """Whether the agent, and not a person, wrote this text in the user's role."""


class Request(Struct, frozen=True):
    prompt: Prompt
    declared: Declarations
    wording: Wording
