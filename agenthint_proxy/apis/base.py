"""What each API module provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Raw, Struct, field

from agenthint_proxy.apis.decoding import Decoder, untyped
from agenthint_proxy.apis.parameters import Body
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.reply import Ending, ToolCall, Usage
from agenthint_proxy.facts.request import ReplyForm

MAX_TOOL_CALLS = 1024
MAX_CHOICES = 128  # OpenAI's limit on `n`; later choices are not followed
# The finish reasons with which a provider gives up on a reply, though its status was 200.
_FAILURES = (
    "error",
    "abort",  # SGLang, vLLM
    "cancelled",  # TensorRT-LLM
    "timeout",
    "insufficient_system_resource",  # DeepSeek
    "network_error",  # Z.ai
    "malformed_function_call",  # Gemini
    "malformed_response",
)

Message = TypeVar("Message")


class Envelope(Struct, gc=False):
    """A request with its messages still unparsed."""

    messages: list[Raw]
    model: Raw
    tools: Raw
    max_tokens: float | None
    instructions: Raw = Raw()
    previous_response_id: str | None = None
    conversation: str | None = None
    in_thread: bool = False
    asks_for_compaction: bool = False
    limits_tool_choice: bool = False
    parameters: Body = field(default_factory=Body)

    @property
    def is_partial(self) -> bool:
        """The provider holds the earlier part of the history."""
        return bool(self.previous_response_id or self.conversation)


class Output(Struct):
    """What a finished reply holds; see `facts.Reply`."""

    pieces: list[Piece]
    """As they will read when the reply comes back in a request."""
    tool_calls: list[ToolCall]
    usage: Usage
    ending: Ending = Ending.HANDS_BACK
    references: list[Piece] = []
    other_choices: list[list[Piece]] = []
    compacts: bool = False
    flat: tuple[bytes, ...] = ()


class Assembler(ABC):
    """Builds one reply from its events, or from its whole body."""

    last_event: ClassVar[bytes]
    """Bytes that occur in a stream's last event."""

    def __init__(self, form: ReplyForm) -> None:
        self.speaking = False  # a first token has come
        self.finished = False  # the model has said that it is done
        self.closed = False  # no event will follow
        self.failed = False
        self.form = form
        self.response_id: str | None = None
        self.kept_bytes = 0  # of a stream, most of which is framing
        self.host = b""  # see `Reply.host`

    @abstractmethod
    def add_events(self, payloads: list[bytes]) -> None: ...

    @abstractmethod
    def add_body(self, body: bytes) -> None: ...

    @abstractmethod
    def result(self) -> Output: ...

    def tool_calls(self) -> list[ToolCall]:
        """Those that the agent is to run, as far as they have come."""
        return []

    def _finish_for(self, reason: str) -> None:
        self.finished = True
        self.failed |= reason.rpartition(" ")[2].lower() in _FAILURES  # Gemini puts a label first


class ChoicesAssembler(Assembler):
    """For OpenAI's older APIs, whose replies have choices and whose streams end with `data: [DONE]`."""

    last_event = b"[DONE]"

    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._usage: dict[str, Any] = {}
        self._timings: Any = None

    def _add_totals(self, usage: dict[str, Any] | None, timings: Any = None, error: Any = None) -> None:
        self._usage, self._timings = usage or self._usage, timings or self._timings
        self.failed |= bool(error)

    def _before_done(self, payloads: list[bytes]) -> list[bytes]:
        """Those that come before it. The stream is closed if it is among them."""
        for last in (b" [DONE]", b"[DONE]"):
            if last in payloads:
                self.closed, payloads = True, payloads[: payloads.index(last)]
        return payloads


@dataclass(frozen=True)
class Endpoint:
    name: str
    suffix: str
    assembler: type[Assembler]


@dataclass(frozen=True)
class Api(Endpoint, Generic[Message]):
    """An endpoint whose requests are lists of messages."""

    open: Callable[[bytes], Envelope]
    message: Decoder[Message]
    pieces: Callable[[Message], list[Piece]]
    rendered: Callable[[Message, list[Raw]], object]
    """All that a provider renders of a message; see `exact.py`. Its blocks' markers go into the list."""
    tool_calls: Callable[[list[Message]], list[ToolCall]]
    """Those that the agent is to run, as the assembler gives them."""


def token_limit(max_tokens: float | None) -> int | None:
    return None if max_tokens is None else int(min(max(max_tokens, -1), 2**31))


def limits_tools(raw: Raw) -> bool:
    """Whether a `tool_choice` of any API forbids tools, or demands one of those that it names."""
    if not raw:
        return False
    tool_choice = untyped(raw)
    if not isinstance(tool_choice, dict):
        return bool(tool_choice == "none")
    if tool_choice.get("type") == "allowed_tools":
        allowed = tool_choice.get("allowed_tools", tool_choice)  # Chat nests it
        return isinstance(allowed, dict) and allowed.get("mode") == "required"
    return bool(tool_choice) and tool_choice.get("type") not in ("auto", "any", "required")
