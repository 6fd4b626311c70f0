"""Anthropic Messages."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from agenthint_proxy.apis import content, exact
from agenthint_proxy.apis.base import (
    MAX_TOOL_CALLS,
    Api,
    Assembler,
    Envelope,
    Output,
    limits_tools,
)
from agenthint_proxy.apis.content import Content, Part
from agenthint_proxy.apis.decoding import Decoder, encoded_size, untyped
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.parameters import Body
from agenthint_proxy.apis.usage import AnthropicUsage
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.reply import Ending, ToolCall
from agenthint_proxy.facts.request import ReplyForm

HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")  # the provider runs these itself
PAUSES = ("pause_turn", "compaction")


class Message(Struct, gc=False):
    role: str | None = None
    content: Content = None


class ReplyMessage(Struct, gc=False):
    id: str | None = None
    content: Content = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Thread(Struct, gc=False):
    previous_message_id: str | None = None


class MessagesBody(Body, gc=False):
    messages: list[Raw]
    system: Raw = Raw()
    model: Raw = Raw()
    tools: Raw = Raw()
    max_tokens: float | None = None
    thread: Thread | None = None
    compaction: Raw = Raw()


class Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    content: Content = None  # a compaction block's
    stop_reason: str | None = None
    stop_details: Any = None


class Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Delta | None = None
    content_block: Part | None = None
    incomplete: bool | None = None
    message: ReplyMessage | str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_request = Decoder(MessagesBody, of_request=True, is_shallow=True)
_message, _reply, _event = Decoder(Message, of_request=True), Decoder(ReplyMessage), Decoder(Event)


def _open(body: bytes) -> Envelope:
    request = _request(body)
    return Envelope(
        request.messages,
        request.model,
        request.tools,
        request.max_tokens,
        request.system,
        request.thread.previous_message_id if request.thread else None,
        in_thread=request.thread is not None,
        asks_for_compaction=_asks_for_summary(untyped(request.compaction)),
        limits_tool_choice=limits_tools(request.tool_choice),
        parameters=request,
    )


def _asks_for_summary(compaction: Any) -> bool:
    """Gateways and engines have settings of their own under the same name."""
    return isinstance(compaction, dict) and compaction.get("type") == "summarize"


def _model_pieces(said: Content) -> list[Piece]:
    """What the provider did comes first, so a client that joins a paused reply to the next only adds."""
    if isinstance(said, str):
        return content.model_pieces(said)
    hosted: list[Piece] = []
    calls: list[Piece] = []
    for block in content.parts_of(said):
        if block.type == "tool_use":
            calls.append(content.call_piece(block.id, block.name, block.input))
        elif block.type in HOSTED_CALLS:
            hosted.append(content.call_piece(block.id, block.name, block.input))
        elif block.type == "compaction":
            hosted += content.summary_pieces(block)
    return hosted + content.model_pieces(said) + calls


def _pieces(message: Message) -> list[Piece]:
    if message.role == "assistant":
        return _model_pieces(message.content)
    return content.pieces_by_role(message.role, message.content)


def _rendered(message: Message, markers: list[Raw]) -> object:
    return message.role, exact.content(message.content, markers)


def _tool_calls(messages: list[Message]) -> list[ToolCall]:
    return _calls_to_run([block for message in messages for block in content.parts_of(message.content)])


def _calls_to_run(blocks: list[Part]) -> list[ToolCall]:
    return [
        ToolCall(block.id or "", block.name or "", content.arguments_text(block.input))
        for block in blocks
        if block.type == "tool_use"
    ]


def _is_paused(stop: ReplyMessage | Delta) -> bool:
    """A request that enables resumption turns a stop at a limit into a pause, with a token to go on."""
    match stop.stop_details:
        case {"resumption": {"type": "available"}}:
            return True
    return stop.stop_reason in PAUSES


def _with_deltas(block: Part, deltas: bytearray) -> Part:
    if block.type == "text":
        return replace(block, text=(block.text or "") + deltas.decode())
    return replace(block, input=Raw(bytes(deltas))) if deltas else block


class MessagesAssembler(Assembler):
    last_event = b"message_stop"

    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._blocks: dict[int, Part] = {}
        self._deltas: dict[int, bytearray] = {}
        self._usage = AnthropicUsage()
        self._ending = Ending.HANDS_BACK

    def add_events(self, payloads: list[bytes]) -> None:
        for event in _event.each(payloads):
            kind, delta = event.type, event.delta
            if kind == "content_block_delta" and delta:
                self.speaking = True
                if event.index not in self._deltas:
                    self._start(event.index, Part("text"))
                if fragment := delta.text or delta.partial_json:
                    self._deltas[event.index] += (more := fragment.encode())
                    self.kept_bytes += len(more)
                elif delta.content:  # a summary comes whole
                    self._blocks[event.index].content = delta.content
                    self.kept_bytes += encoded_size(delta)
            elif kind == "content_block_start" and event.content_block:
                self._start(event.index, event.content_block)
            elif kind == "content_block_stop":
                if event.incomplete:  # it is left out of the message, and its tool is not run
                    self._blocks.pop(event.index, None)
                    self._deltas.pop(event.index, None)
            elif kind == "message_start" and isinstance(event.message, ReplyMessage):
                self._begin(event.message)
                self._usage.add(event.message.usage, opening=True)
                if event.message.content:
                    self._stop(event.message)
            elif kind == "message_delta":
                self._stop(delta or Delta())
                self._usage.add(event.usage)
            elif kind == "message_stop":
                self.closed = True
                return
            elif kind == "error" or event.error:
                self.failed = True

    def add_body(self, body: bytes) -> None:
        message = _reply(body)
        self._begin(message)
        self._usage.add(message.usage)
        self._stop(message)
        self.finished = message.content is not None
        self.failed |= bool(message.error)

    def _begin(self, message: ReplyMessage) -> None:
        if self.form.in_thread:  # no later request can name any other message
            self.response_id = message.id
        # A tool call that the provider's code makes can come whole in a stream's first event.
        for index, block in enumerate(content.parts_of(message.content)):
            self._start(index, block)

    def _stop(self, stop: ReplyMessage | Delta) -> None:
        if reason := stop.stop_reason:
            self._finish_for(reason)
            self._ending = Ending.GOES_ON if _is_paused(stop) else Ending.HANDS_BACK

    def _start(self, index: int, block: Part) -> None:
        if len(self._blocks) >= MAX_TOOL_CALLS:
            raise TooLarge
        self._blocks[index], self._deltas[index] = block, bytearray()
        self.kept_bytes += encoded_size(block)

    def tool_calls(self) -> list[ToolCall]:
        return _calls_to_run(self._whole_blocks())

    def _whole_blocks(self) -> list[Part]:
        return list(map(_with_deltas, self._blocks.values(), self._deltas.values()))

    def result(self) -> Output:
        blocks = self._whole_blocks()
        compacts = any(block.type == "compaction" and content.summary_pieces(block) for block in blocks)
        return Output(
            _model_pieces(list(blocks)),
            _calls_to_run(blocks),
            self._usage.total(),
            self._ending,
            compacts=compacts,
        )


API = Api("messages", "/messages", MessagesAssembler, _open, _message, _pieces, _rendered, _tool_calls)
