"""OpenAI Responses."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import MAX_TOOL_CALLS, Api, Assembler, Envelope, Output, TooLarge, token_count
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.facts.history import NOTE, TEXT, Piece
from agenthint_proxy.facts.reply import ToolCall, Usage

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    content: Content = None
    call_id: str | None = None
    name: str | None = None
    arguments: Raw = Raw()
    input: Raw = Raw()
    output: Content = None
    encrypted_content: Raw = Raw()

    @property
    def is_tool_call(self) -> bool:
        """One that the agent must run. The provider's own tools have no `call_id`."""
        return self.call_id is not None and (self.type or "").endswith("_call")


class Conversation(Struct, gc=False):
    id: str


class Request(Struct, gc=False):
    input: list[Raw] | str | None = None
    instructions: Raw = Raw()
    model: Raw = Raw()
    tools: Raw = Raw()
    max_output_tokens: float | None = None
    previous_response_id: str | None = None
    conversation: Conversation | str | None = None


class Response(Struct, gc=False):
    id: str | None = None
    status: str | None = None
    output: list[Item] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Event(Struct, gc=False):
    type: str = ""
    item: Item | None = None
    response: Response | None = None
    error: Any = None


_request, _response, _event = Decoder(Request), Decoder(Response), Decoder(Event)


def _open(body: bytes) -> Envelope:
    request = _request(body)
    items, conversation = request.input or [], request.conversation
    return Envelope(
        [Raw(msgspec.json.encode({"role": "user", "content": items}))] if isinstance(items, str) else items,
        request.model,
        request.tools,
        request.max_output_tokens,
        request.instructions,
        request.previous_response_id,
        conversation.id if isinstance(conversation, Conversation) else conversation,
    )


def _pieces(items: list[Item]) -> list[Piece]:
    pieces: list[Piece] = []
    for item in items:
        kind = item.type or ""
        if item.role == "assistant":
            pieces += content.model_pieces(item.content)
        elif item.role in content.SYSTEM_ROLES:
            pieces += content.system_pieces(item.content)
        elif item.role:
            pieces += content.user_pieces(item.content)
        elif item.is_tool_call:
            pieces.append(content.call_piece(item.call_id, item.name, item.arguments or item.input))
        elif kind.endswith("_output"):
            pieces.append(content.result_piece(item.output))
        elif kind == "compaction":
            pieces.append((TEXT, str(item.encrypted_content, "utf-8", "replace")))
        elif kind == "item_reference":
            pieces.append((TEXT, item.id or ""))
        elif kind == "compaction_trigger":
            pieces.append((NOTE, kind))
    return pieces


class ResponsesAssembler(Assembler):
    last_event = b"response.completed"

    def __init__(self) -> None:
        super().__init__()
        self.usage = Usage()
        self._items: list[Item] = []

    def add_events(self, payloads: list[bytes]) -> None:
        for event in _event.each(payloads):
            kind = event.type
            if kind.endswith(".delta"):
                self.speaking = True
            elif kind == "response.output_item.done" and event.item:
                if len(self._items) >= MAX_TOOL_CALLS:
                    raise TooLarge
                self.speaking = True
                self._items.append(event.item)
            elif kind in LAST_EVENTS:
                self.closed = True
                self.failed |= kind == "response.failed"
                self._finish(event.response or Response())
                return
            elif kind == "error" or event.error:
                self.failed = True

    def add_body(self, body: bytes) -> None:
        response = _response(body)
        if response.output is not None or response.error:
            self._finish(response)

    def _finish(self, response: Response) -> None:
        self.finished = response.status not in ("queued", "in_progress", "cancelled")
        self.failed |= response.status == "failed" or bool(response.error)
        self.response_id = response.id
        self._items = response.output or self._items
        usage = response.usage or {}
        details = usage.get("input_tokens_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else None
        self.usage = Usage(*map(token_count, (usage.get("input_tokens"), usage.get("output_tokens"), cached)))

    def result(self) -> Output:
        for item in self._items:
            if item.type == "message":
                item.role = "assistant"
        calls = [
            ToolCall(
                item.call_id or "",
                item.name or (item.type or "").removesuffix("_call"),
                content.arguments_text(item.arguments or item.input),
            )
            for item in self._items
            if item.is_tool_call
        ]
        return Output(_pieces(self._items), calls, self.usage)


API = Api("responses", "/responses", _open, Decoder(Item), _pieces, ResponsesAssembler)
