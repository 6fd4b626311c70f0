"""Anthropic Messages."""

from typing import Any

from msgspec import Raw, Struct

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import MAX_TOOL_CALLS, Api, Assembler, Envelope, Output, TooLarge, token_count
from agenthint_proxy.apis.content import Content, Part
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.reply import ToolCall, Usage


class Message(Struct, gc=False):
    role: str | None = None
    content: Content = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Request(Struct, gc=False):
    messages: list[Raw]
    system: Raw = Raw()
    model: Raw = Raw()
    tools: Raw = Raw()
    max_tokens: float | None = None


class Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Delta | None = None
    content_block: Part | None = None
    message: Message | str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_request, _message, _event = Decoder(Request), Decoder(Message), Decoder(Event)


def _open(body: bytes) -> Envelope:
    request = _request(body)
    return Envelope(request.messages, request.model, request.tools, request.max_tokens, request.system)


def _pieces(messages: list[Message]) -> list[Piece]:
    pieces: list[Piece] = []
    for message in messages:
        if message.role == "assistant":
            pieces += content.model_pieces(message.content)
            for block in content.parts_of(message.content):
                if block.type == "tool_use":
                    pieces.append(content.call_piece(block.id, block.name, block.input))
        elif message.role in content.SYSTEM_ROLES:
            pieces += content.system_pieces(message.content)
        elif message.role:
            pieces += content.user_pieces(message.content)
    return pieces


class MessagesAssembler(Assembler):
    last_event = b"message_stop"

    def __init__(self) -> None:
        super().__init__()
        self.usage = Usage()
        self._blocks: dict[int, Part] = {}
        self._deltas: dict[int, list[str]] = {}
        self._counts: dict[str, int] = {}

    def add_events(self, payloads: list[bytes]) -> None:
        for event in _event.each(payloads):
            kind, delta = event.type, event.delta
            if kind == "content_block_delta" and delta:
                self.speaking = True
                if event.index not in self._deltas:
                    self._start(event.index, Part("text"))
                self._deltas[event.index].append(delta.text or delta.partial_json or "")
            elif kind == "content_block_start" and event.content_block:
                self._start(event.index, event.content_block)
            elif kind == "message_start" and isinstance(event.message, Message):
                self._count(event.message.usage, opening=True)
            elif kind == "message_delta":
                self.finished |= bool(delta and delta.stop_reason)
                self._count(event.usage)
            elif kind == "message_stop":
                self.closed = True
                return
            elif kind == "error" or event.error:
                self.failed = True

    def add_body(self, body: bytes) -> None:
        message = _message(body)
        for index, block in enumerate(content.parts_of(message.content)):
            self._start(index, block)
        self._count(message.usage)
        self.finished, self.failed = message.content is not None, bool(message.error)

    def _start(self, index: int, block: Part) -> None:
        if len(self._blocks) >= MAX_TOOL_CALLS:
            raise TooLarge
        self._blocks[index], self._deltas[index] = block, []

    def _count(self, usage: dict[str, Any] | None, opening: bool = False) -> None:
        counts = self._counts
        for name in (
            "input_tokens",
            "cache_creation_input_tokens",
            "cache_read_input_tokens",
            "output_tokens",
        ):
            if (count := token_count((usage or {}).get(name))) is not None:
                counts[name] = count
        if opening:  # a placeholder until the last delta
            counts.pop("output_tokens", None)
        cached, fresh = counts.get("cache_read_input_tokens"), counts.get("input_tokens")
        # Anthropic's input count leaves out what was read from the cache or written to it.
        total = (
            None if fresh is None else fresh + (cached or 0) + counts.get("cache_creation_input_tokens", 0)
        )
        self.usage = Usage(total, counts.get("output_tokens"), cached)

    def result(self) -> Output:
        blocks = self._blocks.values()
        for block, deltas in zip(blocks, self._deltas.values(), strict=True):
            if block.type == "text":
                block.text = (block.text or "") + "".join(deltas)
            elif any(deltas):
                block.input = Raw("".join(deltas).encode())
        calls = [
            ToolCall(block.id or "", block.name or "", content.arguments_text(block.input))
            for block in blocks
            if block.type == "tool_use"
        ]
        return Output(_pieces([Message("assistant", list(blocks))]), calls, self.usage)


API = Api("messages", "/messages", _open, Decoder(Message), _pieces, MessagesAssembler)
