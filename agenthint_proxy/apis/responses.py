"""OpenAI Responses, and its endpoint for compaction."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from agenthint_proxy.apis import content, exact
from agenthint_proxy.apis.base import MAX_TOOL_CALLS, Api, Assembler, Envelope, Output, limits_tools
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder, as_text, encoded_size, untyped
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.parameters import Body
from agenthint_proxy.apis.usage import openai_usage
from agenthint_proxy.facts.history import HUMAN, TEXT, Piece
from agenthint_proxy.facts.reply import Ending, ToolCall
from agenthint_proxy.facts.request import ReplyForm

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
ALWAYS_HOSTED = ("clock_call", "multi_agent_call")
MAX_TRIGGER_BYTES = 1024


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
    execution: Raw = Raw()
    environment: Raw = Raw()
    approval_request_id: str | None = None
    approve: Raw = Raw()
    summary: Raw = Raw()
    action: Raw = Raw()
    tools: Raw = Raw()

    @property
    def is_call(self) -> bool:
        return (self.type or "").endswith("_call")

    @property
    def is_hosted(self) -> bool:
        """Whether the provider runs this call itself."""
        if self.call_id is None or untyped(self.execution) == "server" or self.type in ALWAYS_HOSTED:
            return True
        environment = untyped(self.environment)
        return isinstance(environment, dict) and str(environment.get("type")).startswith("container")


class Conversation(Struct, gc=False):
    id: str


class ResponsesBody(Body, gc=False):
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


_request, _item, _response, _event = (
    Decoder(ResponsesBody, of_request=True, is_shallow=True),
    Decoder(Item, of_request=True),
    Decoder(Response),
    Decoder(Event),
)
_other_members = attrgetter("arguments", "input", "encrypted_content", "summary", "action", "tools")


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
        asks_for_compaction=bool(items) and isinstance(items, list) and _is_trigger(items[-1]),
        limits_tool_choice=limits_tools(request.tool_choice),
        parameters=request,
    )


def _is_trigger(item: Raw) -> bool:
    """A trigger must be the last item. The first two tests spare every other request a parse."""
    kind = "compaction_trigger"
    return len(item) <= MAX_TRIGGER_BYTES and kind.encode() in bytes(item) and _item(item).type == kind


def _open_compaction(body: bytes) -> Envelope:
    envelope = _open(body)
    envelope.asks_for_compaction = True
    return envelope


def _pieces(item: Item) -> list[Piece]:
    kind = item.type or ""
    if item.role == "assistant":
        return content.model_pieces(item.content)
    if item.role:
        return content.pieces_by_role(item.role, item.content)
    if item.is_call or kind == "mcp_approval_request":
        call_id = item.id if item.call_id is None else item.call_id  # most hosted tools have no `call_id`
        return (
            [] if call_id is None else [content.call_piece(call_id, item.name, item.arguments or item.input)]
        )
    if kind.endswith("_output"):
        return [content.result_piece(item.output)]
    if kind == "compaction":
        return [(TEXT, as_text(item.encrypted_content))]
    if kind == "item_reference" or (item.id and not kind):
        return [_reference(item)]
    if kind == "mcp_approval_response":
        return [(HUMAN, f"{item.approval_request_id} {bool(untyped(item.approve))}")]
    return []


def _rendered(item: Item, markers: list[Raw]) -> object:
    """An item's id counts only where it stands for the item."""
    is_reference = not item.role and item.type in (None, "item_reference")
    return (
        item.id if is_reference else item.role or item.type,
        item.call_id,
        None if item.role else item.name,
        bool(untyped(item.approve)),
        exact.content(item.content or item.output, markers),
        exact.values(_other_members(item)),
    )


def _reference(item: Item) -> Piece:
    return TEXT, item.id or ""


def _calls_to_run(items: list[Item]) -> list[ToolCall]:
    """A call whose output is in the same reply has been run by the provider, whatever its type."""
    answered = {item.call_id for item in items if item.call_id and (item.type or "").endswith("_output")}
    return [
        ToolCall(
            item.call_id or "",
            item.name or (item.type or "").removesuffix("_call"),
            content.arguments_text(item.arguments or item.input),
        )
        for item in items
        if item.is_call and not item.is_hosted and item.call_id not in answered
    ]


def _ending(items: list[Item]) -> Ending:
    decided = {item.approval_request_id for item in items if item.approval_request_id}
    if any(item.type == "mcp_approval_request" and item.id not in decided for item in items):
        return Ending.ASKS_APPROVAL
    kinds = {item.type for item in items}
    return Ending.GOES_ON if "compaction" in kinds and "message" not in kinds else Ending.HANDS_BACK


class ResponsesAssembler(Assembler):
    last_event = b'"response":'  # the member that all four last events have, and no delta

    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._usage: dict[str, Any] = {}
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
                self.kept_bytes += encoded_size(event.item)
            elif kind in LAST_EVENTS:
                self.closed = True
                self.failed |= kind == "response.failed"
                self._finish(event.response or Response())
                self.kept_bytes = sum(map(encoded_size, self._items))
                return
            elif kind == "error" or event.error:
                self.failed = True
            elif event.response:  # the id comes at the start, so a stream that is cut has one too
                self.response_id = event.response.id or self.response_id

    def add_body(self, body: bytes) -> None:
        response = _response(body)
        if response.output is not None or response.error:
            self._finish(response)

    def _finish(self, response: Response) -> None:
        self.finished = response.status not in ("queued", "in_progress", "cancelled")
        self.failed |= response.status == "failed" or bool(response.error)
        self.response_id = response.id or self.response_id
        self._items = response.output or self._items
        self._usage = response.usage or {}

    def tool_calls(self) -> list[ToolCall]:
        return _calls_to_run(self._items)

    def result(self) -> Output:
        items = self._items
        for item in items:
            if item.type == "message":
                item.role = "assistant"
        return Output(
            [piece for item in items for piece in _pieces(item)],
            self.tool_calls(),
            openai_usage(self._usage),
            _ending(items),
            references=[_reference(item) for item in items if item.id],
            compacts=any(item.type == "compaction" for item in items),
        )


class CompactionAssembler(ResponsesAssembler):
    """The output is the new history: items kept from the request, and the summary, which alone is new."""

    def result(self) -> Output:
        self._items = [item for item in self._items if item.type == "compaction"][-1:]
        return super().result()


API = Api("responses", "/responses", ResponsesAssembler, _open, _item, _pieces, _rendered, _calls_to_run)
COMPACT_API = replace(
    API,
    name="responses_compact",
    suffix="/responses/compact",
    open=_open_compaction,
    assembler=CompactionAssembler,
)
