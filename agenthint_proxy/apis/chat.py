"""OpenAI Chat Completions."""

from typing import Any

from msgspec import Raw, Struct

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import MAX_TOOL_CALLS, Api, Assembler, Envelope, Output, TooLarge, token_count
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.reply import ToolCall, Usage


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw()
    input: Raw = Raw()  # a custom tool's


class Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None


class Message(Struct, gc=False):
    """A message of the history, a whole reply or a streamed delta."""

    role: str | None = None
    content: Content = None
    tool_calls: list[Call] | None = None
    function_call: Function | None = None
    reasoning_content: Raw = Raw()
    reasoning: Raw = Raw()

    def calls(self) -> list[Call]:
        return self.tool_calls or ([Call(function=self.function_call)] if self.function_call else [])


class Request(Struct, gc=False):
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


class Completion(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_request, _completion = Decoder(Request), Decoder(Completion)
_NO_FUNCTION = Function()
_EMPTY = (b"", b'""', b"null")


def _open(body: bytes) -> Envelope:
    request = _request(body)
    limit = request.max_tokens if request.max_completion_tokens is None else request.max_completion_tokens
    return Envelope(request.messages, request.model, request.tools or request.functions, limit)


def _pieces(messages: list[Message]) -> list[Piece]:
    pieces: list[Piece] = []
    for message in messages:
        role = message.role
        if role == "assistant":
            pieces += content.model_pieces(message.content)
            for call in message.calls():
                function = call.function or call.custom or _NO_FUNCTION
                pieces.append(
                    content.call_piece(call.id, function.name, function.arguments or function.input)
                )
        elif role == "tool" or role == "function":
            pieces.append(content.result_piece(message.content))
        elif role in content.SYSTEM_ROLES:
            pieces += content.system_pieces(message.content)
        elif role:
            pieces += content.user_pieces(message.content)
    return pieces


class _OpenCall(Struct):
    index: int | None
    call_id: str
    name: str = ""
    arguments: list[str] = []


class ChatAssembler(Assembler):
    last_event = b"[DONE]"

    def __init__(self) -> None:
        super().__init__()
        self.usage = Usage()
        self._text: list[str] = []
        self._calls: list[_OpenCall] = []

    def add_events(self, payloads: list[bytes]) -> None:
        for last in (b" [DONE]", b"[DONE]"):
            if last in payloads:
                self.closed, payloads = True, payloads[: payloads.index(last)]
        self._add(_completion.each(payloads))

    def add_body(self, body: bytes) -> None:
        self._add([_completion(body)])

    def _add(self, completions: list[Completion]) -> None:
        for completion in completions:
            for choice in completion.choices or ():
                if choice.index:
                    continue
                if message := choice.delta or choice.message:
                    if said := message.content:
                        self._text.append(said if isinstance(said, str) else content.text_of(said))
                        self.speaking = True
                    if message.tool_calls or message.function_call:
                        self._add_calls(message.calls(), whole=choice.delta is None)
                    elif not self.speaking:
                        self.speaking = bytes(message.reasoning_content or message.reasoning) not in _EMPTY
                if choice.finish_reason or (choice.message and not choice.delta):
                    self.finished = True
                    self.failed |= choice.finish_reason == "error"
            if completion.usage:
                self.usage = _usage(completion.usage)
            if completion.error:
                self.failed = True

    def _add_calls(self, calls: list[Call], whole: bool) -> None:
        self.speaking = True
        for call in calls:
            function = call.function or call.custom or _NO_FUNCTION
            target = None if whole else self._continued_by(call, function)
            if target is None:
                if len(self._calls) >= MAX_TOOL_CALLS:
                    raise TooLarge
                target = _OpenCall(call.index, call.id or "")
                self._calls.append(target)
            target.name = target.name or function.name or ""
            if bytes(arguments := function.arguments or function.input) not in _EMPTY:
                target.arguments.append(content.arguments_text(arguments))

    def _continued_by(self, delta: Call, function: Function) -> _OpenCall | None:
        """Gemini sends no index and at times no id, and Ollama's index is always 0."""
        for call in reversed(self._calls):
            if delta.index in (None, call.index) and (not delta.id or delta.id == call.call_id):
                named_anew = not delta.id and not call.call_id and function.name and call.name
                return None if named_anew else call
        return None

    def result(self) -> Output:
        calls = [ToolCall(call.call_id, call.name, "".join(call.arguments)) for call in self._calls]
        pieces = content.model_pieces("".join(self._text))
        pieces += [content.call_piece(call.call_id, call.name, call.arguments) for call in calls]
        return Output(pieces, calls, self.usage)


def _usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("prompt_tokens_details")
    cached = (
        details.get("cached_tokens") if isinstance(details, dict) else usage.get("prompt_cache_hit_tokens")
    )
    return Usage(*map(token_count, (usage.get("prompt_tokens"), usage.get("completion_tokens"), cached)))


API = Api("chat", "/chat/completions", _open, Decoder(Message), _pieces, ChatAssembler)
