"""OpenAI Chat Completions."""

from collections import defaultdict
from operator import attrgetter
from typing import Any

from msgspec import Raw, Struct

from agenthint_proxy.apis import content, exact
from agenthint_proxy.apis.base import MAX_CHOICES, Api, ChoicesAssembler, Envelope, Output, limits_tools
from agenthint_proxy.apis.chat_calls import ToolCalls
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.parameters import Body
from agenthint_proxy.apis.usage import openai_usage
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.reply import ToolCall
from agenthint_proxy.facts.request import ReplyForm


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw()
    input: Raw = Raw()  # a custom tool's


class ChatCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None
    cache_control: Raw = Raw()

    def name_and_arguments(self) -> tuple[str | None, Raw]:
        function = self.function or self.custom or _NO_FUNCTION
        return function.name, function.arguments or function.input


class Message(Struct, gc=False):
    """A message of the history, a whole reply or a streamed delta."""

    role: str | None = None
    content: Content = None
    tool_calls: list[ChatCall] | None = None
    function_call: Function | None = None
    reasoning_content: Raw = Raw()
    reasoning: Raw = Raw()
    reasoning_details: Raw = Raw()
    tool_call_id: Raw = Raw()
    tools: Raw = Raw()
    cache_control: Raw = Raw()

    def calls(self) -> list[ChatCall]:
        return self.tool_calls or ([ChatCall(function=self.function_call)] if self.function_call else [])


class ChatBody(Body, gc=False):
    messages: list[Raw]
    model: Raw = Raw()
    tools: Raw = Raw()
    functions: Raw = Raw()
    max_tokens: float | None = None
    max_completion_tokens: float | None = None


class Choice(Struct, gc=False):
    index: int | None = 0
    delta: Message | None = None
    message: Message | None = None
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None  # Kimi's


class GroqExtras(Struct, gc=False):
    usage: dict[str, Any] | None = None
    error: Any = None


class Completion(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    timings: Any = None  # llama.cpp's
    provider: Raw = Raw()  # OpenRouter's
    x_groq: GroqExtras | None = None
    error: Any = None


_request, _completion = Decoder(ChatBody, of_request=True, is_shallow=True), Decoder(Completion)
_message = Decoder(Message, of_request=True)
_NO_FUNCTION = Function()
_other_members = attrgetter("reasoning_content", "reasoning", "reasoning_details", "tools")
_EMPTY = (b"", b'""', b"null")


def _open(body: bytes) -> Envelope:
    request = _request(body)
    limit = request.max_tokens if request.max_completion_tokens is None else request.max_completion_tokens
    return Envelope(
        request.messages,
        request.model,
        request.tools or request.functions,
        limit,
        limits_tool_choice=limits_tools(request.tool_choice) or limits_tools(request.function_call),
        parameters=request,
    )


def _pieces(message: Message) -> list[Piece]:
    role = message.role
    if role == "tool" or role == "function":
        return [content.result_piece(message.content)]
    if role != "assistant":
        return content.pieces_by_role(role, message.content)
    pieces = content.model_pieces(message.content)
    for call in message.calls():
        pieces.append(content.call_piece(call.id, *call.name_and_arguments()))
    return pieces


def _rendered(message: Message, markers: list[Raw]) -> object:
    answers = exact.value(message.tool_call_id) if message.tool_call_id else None
    rendered: list[object] = [message.role, answers, exact.content(message.content, markers)]
    for call in message.calls():
        name, arguments = call.name_and_arguments()
        rendered.append([call.id, name, exact.value(arguments)])
        markers.append(call.cache_control)
    if message.cache_control:
        markers[-1:] = [message.cache_control]
    if message.reasoning_content or message.reasoning or message.reasoning_details or message.tools:
        rendered += exact.values(_other_members(message))
    return rendered


def _tool_calls(messages: list[Message]) -> list[ToolCall]:
    calls = [(call.id, *call.name_and_arguments()) for each in messages for call in each.calls()]
    return [ToolCall(call_id or "", name or "", content.arguments_text(raw)) for call_id, name, raw in calls]


class _OpenChoice:
    """One of a reply's `n` choices, as far as it has come."""

    def __init__(self) -> None:
        self.text = bytearray()
        self.calls = ToolCalls()

    def add_calls(self, calls: list[ChatCall], whole: bool) -> int:
        """Returns how many more bytes it keeps."""
        kept = 0
        for call in calls:
            name, raw = call.name_and_arguments()
            arguments = "" if bytes(raw) in _EMPTY else content.arguments_text(raw)
            kept += self.calls.add(call.index, call.id or "", name or "", arguments, whole)
        return kept

    def result(self) -> tuple[list[Piece], list[ToolCall]]:
        pieces, calls = content.model_pieces(self.text.decode()), self.calls.joined()
        return pieces + [content.call_piece(call.call_id, call.name, call.arguments) for call in calls], calls


class ChatAssembler(ChoicesAssembler):
    def __init__(self, form: ReplyForm) -> None:
        super().__init__(form)
        self._first = _OpenChoice()
        self._others: defaultdict[int, _OpenChoice] = defaultdict(_OpenChoice)

    def add_events(self, payloads: list[bytes]) -> None:
        self._add(_completion.each(self._before_done(payloads)))

    def add_body(self, body: bytes) -> None:
        self._add([_completion(body)])

    def _add(self, completions: list[Completion]) -> None:
        first = self._first
        for completion in completions:
            for choice in completion.choices or ():
                if not choice.index:
                    so_far = first
                elif 0 < choice.index < MAX_CHOICES:
                    so_far = self._others[choice.index]
                else:
                    continue
                if message := choice.delta or choice.message:
                    if said := message.content:
                        so_far.text += (text := content.text_of(said).encode())
                        self.kept_bytes += len(text)
                        self.speaking = True
                    if message.tool_calls or message.function_call:
                        self.kept_bytes += so_far.add_calls(message.calls(), whole=choice.delta is None)
                        self.speaking = True
                    elif not self.speaking:
                        self.speaking = bytes(message.reasoning_content or message.reasoning) not in _EMPTY
                if so_far is first:
                    if choice.finish_reason or (choice.message and not choice.delta):
                        self._finish_for(choice.finish_reason or "")
                    if choice.usage:
                        self._add_totals(choice.usage)
            if extras := completion.x_groq:
                self._add_totals(extras.usage, error=extras.error)
            if completion.usage or completion.timings or completion.error:
                self._add_totals(completion.usage, completion.timings, completion.error)
                self.host = exact.value(completion.provider) or self.host

    def tool_calls(self) -> list[ToolCall]:
        return self._first.calls.joined()

    def result(self) -> Output:
        others = [self._others[index].result()[0] for index in sorted(self._others)]
        return Output(*self._first.result(), openai_usage(self._usage, self._timings), other_choices=others)


API = Api("chat", "/chat/completions", ChatAssembler, _open, _message, _pieces, _rendered, _tool_calls)
