"""What explains a cache miss and only a request's text can show. None of it keeps any of the text."""

from array import array
from itertools import takewhile
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis.base import Api
from agenthint_proxy.apis.content import Content, parts_of
from agenthint_proxy.apis.decoding import Decoder, respelled
from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.apis.sizes import LARGE_BYTES, is_quick
from agenthint_proxy.facts.details import MessageNote, Sentences
from agenthint_proxy.facts.history import HUMAN, MEDIA, RESULT, SYSTEM, TEXT
from agenthint_proxy.facts.ids import tool_name_from
from agenthint_proxy.facts.reply import ToolCall

CALL_WITHIN = 16  # messages before its result
REPLY_MESSAGES = 8
SKETCHED_CHARACTERS, MAX_SENTENCES, LONGEST_SENTENCE = 65_536, 1024, 400

_ROLES = {SYSTEM: "system", HUMAN: "user", MEDIA: "user", RESULT: "tool"}


class _Answer(Struct):
    """What ties a tool's result to its call, in any API."""

    call_id: str | None = None
    tool_call_id: str | None = None
    content: Content = None


_answer = Decoder(_Answer)


def has_messages_at_hand(text: RequestText) -> bool:
    return len(text.body) <= LARGE_BYTES or len(text.envelope.messages) == text.digested.count


def note_on(text: RequestText, index: int, is_dropped: bool) -> MessageNote:
    """A message that has been dropped cannot be described, as only its digest was kept."""
    messages = text.messages
    end = len(text.envelope.instructions) + len(text.envelope.tools) + sum(map(len, messages[: index + 1]))
    if is_dropped or index >= len(messages) or not is_quick(messages[index]):
        return MessageNote(index, end)
    message = text.api.message(messages[index])
    pieces = text.api.pieces(message)
    role = _ROLES.get(pieces[0][0], "assistant") if pieces else None
    if role == "tool":
        names = _tools_answered(text.api, messages[index], messages[max(0, index - CALL_WITHIN) : index])
    else:
        names = {call.name for call in text.api.tool_calls([message])}
    return MessageNote(index, end, role, tool_name_from(names.pop()) if len(names) == 1 else None)


def _tools_answered(api: Api[Any], result: Raw, before: list[Raw]) -> set[str]:
    answer = _answer(result)
    ids = [answer.call_id, answer.tool_call_id, *[part.tool_use_id for part in parts_of(answer.content)]]
    wanted = set(filter(None, ids))
    for raw in filter(is_quick, reversed(before)):
        if any(each.encode() in bytes(raw) for each in wanted):
            calls = api.tool_calls([api.message(raw)])
            if names := {call.name for call in calls if call.name and call.call_id in wanted}:
                return names
    return set()


def reply_digest(api: str, said: str, calls: list[ToolCall]) -> int:
    """A digest of a reply's every character. 0 when it has none."""
    arguments = [_respelled(call.arguments) if api == "messages" else call.arguments for call in calls]
    joined = "".join([said, *arguments])
    return xxh3_64_intdigest(joined.encode(errors="replace")) if joined else 0


def _respelled(arguments: str) -> str:
    """Messages has them as an object, of which only the keys' order can reach the prompt."""
    return spelled.decode() if (spelled := respelled(arguments, sort_keys=False)) else arguments


def returned_digest(text: RequestText, index: int) -> int:
    """`reply_digest` of the model's messages that begin at `index`."""
    since = text.digested.count - index
    if not 0 < since <= len(text.envelope.messages):
        return 0
    said: list[str] = []
    messages: list[Any] = []
    for raw in takewhile(
        is_quick, text.envelope.messages[-since : -text.count_since_reply or None][:REPLY_MESSAGES]
    ):
        pieces = text.api.pieces(message := text.api.message(raw))
        if pieces and pieces[0][0] in _ROLES:
            break
        said += [words for kind, words in pieces if kind == TEXT]
        messages.append(message)
    return reply_digest(text.api.name, "\n".join(said), text.api.tool_calls(messages))


def system_text(text: RequestText) -> str:
    """The instructions, and the system messages that open the list."""
    return "".join([words for _, words in takewhile(lambda piece: piece[0] == SYSTEM, text.opening())])


def system_sentences(text: RequestText) -> Sentences:
    """Unlike spans, these are found again when text before them has grown or shrunk."""
    sentences = system_text(text)[:SKETCHED_CHARACTERS].replace("\n", ".").split(".")
    if max(map(len, sentences)) > LONGEST_SENTENCE:
        step = LONGEST_SENTENCE // 2
        sentences = [
            each[max(0, end - step) : end] for each in sentences for end in range(len(each), 0, -step)
        ]
    sentences = sentences[:MAX_SENTENCES]
    return Sentences(array("q", map(hash, sentences)).tobytes(), array("H", map(len, sentences)).tobytes())
