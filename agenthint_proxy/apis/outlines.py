"""Makes a request's outline."""

import contextlib
from itertools import starmap
from typing import Any

import orjson
from msgspec import Raw, Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from agenthint_proxy.apis import content, exact, parameters, spans
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder, first_byte, is_present
from agenthint_proxy.apis.request_text import RequestText
from agenthint_proxy.facts.amounts import KIB, MIB
from agenthint_proxy.facts.ids import model_name_from, tool_name_from
from agenthint_proxy.facts.outline import HASH_SIZE, Markers, Outline, SystemText, Tools

MAX_NAMED_TOOLS, MAX_NAMED_BYTES = 2048, MIB
MAX_MODEL_BYTES = KIB
MAX_MARKERS = 4  # providers take no more

_SCHEMAS = ("parameters", "input_schema", "output_schema")
_NOT_RENDERED = ("cache_control", "authorization", "headers")


class _SystemMessage(Struct):
    content: Content = None
    tools: Raw = Raw()


_system_message, _list, _name = Decoder(_SystemMessage, of_request=True), Decoder(list[Raw]), Decoder(str)


class Outliner:
    """Its steps are methods so that `memos.py` can remember what each gives."""

    def outline(self, text: RequestText, model: int) -> Outline:
        envelope, digested, previous = text.envelope, text.digested, text.envelope.previous_response_id
        tools, tools_lifetime = self.tools(envelope.tools)
        leading = 0 if envelope.is_partial else digested.leading
        system, system_lifetime = self.system(text, leading)
        messages, messages_lifetime = exact.digests_and_lifetime_in(digested.descriptions)
        terms, markers = parameters.cache_terms(envelope.parameters), None
        lifetime_s = terms.lifetime_s
        if tools_lifetime or system_lifetime or messages_lifetime or (terms.marks_end and lifetime_s):
            markers = _markers(digested.descriptions, terms.marks_end, bool(system_lifetime))
            lifetime_s = exact.shortest([lifetime_s, tools_lifetime, system_lifetime, messages_lifetime])
        return Outline(
            model,
            tools,
            system,
            messages,
            terms.digests,
            lifetime_s,
            previous_response=xxh3_64_intdigest(previous.encode()) if previous else 0,
            in_conversation=bool(envelope.conversation),
            size=len(text.body),
            markers=markers,
            explicit_mode=terms.explicit_mode,
        )

    def model(self, raw: Raw) -> tuple[str | None, int]:
        return read_model(raw)

    def tools(self, raw: Raw) -> tuple[Tools, int]:
        """With the lifetime that their markers ask for."""
        return _read_tools(raw)

    def system(self, request: RequestText, leading: int) -> tuple[SystemText, int]:
        """Of the instructions and that many messages. With the lifetime that the former ask for."""
        instructions = request.envelope.instructions
        messages = request.messages[:leading] if leading else []
        text, digest, lifetime = _read_instructions(instructions)
        texts, room, tools = [text], spans.MAX_CHARACTERS - len(text), Tools()
        for message in map(_system_message, messages):
            texts.append(content.text_of(message.content)[:room])
            room -= len(texts[-1])
            if message.tools and not tools.digests:
                tools = self.tools(message.tools)[0]
        text = "".join(texts)
        digests = b"".join(self.span_digests(spans.windows(text)))
        size = len(instructions) + sum(map(len, messages))
        return SystemText(digest, digests, tools, len(text), size), lifetime

    def span_digests(self, windows: list[tuple[str, int, int]]) -> list[bytes]:
        return list(starmap(spans.digest, windows))


def read_model(raw: Raw) -> tuple[str | None, int]:
    """Its name, if it looks like one, and its digest."""
    if len(raw) > MAX_MODEL_BYTES or first_byte(raw) != b'"':
        return None, xxh3_64_intdigest(raw)
    name = _name(raw)
    return model_name_from(name), xxh3_64_intdigest(name.encode())


def _markers(descriptions: bytes, ends_in_marker: bool, on_instructions: bool) -> Markers:
    counts, firsts, lasts = exact.layouts_in(descriptions)
    blocks = {sum(counts)} if ends_in_marker else set()
    covered = len(counts) if ends_in_marker else len(lasts.rstrip(b"\0"))
    for _ in range(MAX_MARKERS):
        if not (lasts := lasts.rstrip(b"\0")):
            break
        last, lasts = lasts[-1], lasts[:-1]
        before = sum(counts[: len(lasts)])
        blocks |= {before + firsts[len(lasts)], before + last}
    return Markers(covered, tuple(sorted(blocks)), on_instructions)


def _read_instructions(raw: Raw) -> tuple[str, int, int]:
    """Their text as far as it is spanned, a digest of all of it, and the lifetime that they ask for."""
    instructions = content.instructions_in(raw)
    text = content.text_of(instructions)
    lifetime = exact.lifetime([part.marker for part in content.parts_of(instructions)])
    return text[: spans.MAX_CHARACTERS], int.from_bytes(exact.text_digest(text)) if text else 0, lifetime


def _read_tools(raw: Raw) -> tuple[Tools, int]:
    if not is_present(raw):
        return Tools(), 0
    is_list = len(raw) <= MAX_NAMED_BYTES and first_byte(raw) == b"["
    if not is_list or len(listed := _list(raw)) > MAX_NAMED_TOOLS:
        return Tools(xxh3_64_digest(raw)[:HASH_SIZE], size=len(raw)), 0
    names, digests, markers = [], [], []
    for each in listed:
        tool, spelled = _parsed(each)
        names.append(tool_name_from(_name_of(tool)))
        digests.append(xxh3_64_digest(spelled)[:HASH_SIZE])
        if isinstance(tool, dict) and tool.get("cache_control"):
            markers.append(orjson.dumps(tool["cache_control"]))
    return Tools(b"".join(digests), " ".join(names), len(raw)), exact.lifetime(markers)


def _name_of(tool: Any) -> str:
    if not isinstance(tool, dict):
        return ""
    nested = tool.get("function") or tool.get("custom")
    name = _name_of(nested) or tool.get("name") or tool.get("server_label") or tool.get("type")
    return name if isinstance(name, str) else ""


def _parsed(raw: Raw) -> tuple[Any, bytes | Raw]:
    """A tool, and one spelling for all that render alike."""
    if not exact.is_too_large_to_respell(raw):
        with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
            tool = orjson.loads(memoryview(raw))
            return tool, orjson.dumps(_rendered(tool), option=orjson.OPT_SORT_KEYS)
    return None, raw


def _rendered(tool: Any) -> Any:
    """A schema becomes text, as the order of its keys is rendered and that of the others is not."""
    if isinstance(tool, list):
        return list(map(_rendered, tool))
    if not isinstance(tool, dict):
        return tool
    return {
        name: orjson.dumps(member).decode() if name in _SCHEMAS else _rendered(member)
        for name, member in tool.items()
        if member is not None and name not in _NOT_RENDERED
    }
