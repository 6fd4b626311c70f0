"""Makes a request's outline. Its tools and system text are parsed only when they are new."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import orjson
from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from agenthint_proxy.apis import content, exact, parameters
from agenthint_proxy.apis.base import Envelope
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder, first_byte, is_present, is_slow
from agenthint_proxy.apis.digests import Digested
from agenthint_proxy.apis.pacing import leave_loop, pace
from agenthint_proxy.apis.spans import Spans
from agenthint_proxy.config.keys import KIB, MIB
from agenthint_proxy.facts.ids import model_name_from, tool_name_from
from agenthint_proxy.facts.outline import HASH_SIZE, Markers, Opening, Outline, Tools
from agenthint_proxy.facts.recent import Recent

REMEMBERED_BYTES = MIB // 2
ENTRY_BYTES = 400  # what a remembered entry takes beside its contents
MAX_NAMED_TOOLS, MAX_NAMED_BYTES = 2048, MIB
MAX_MODEL_BYTES = KIB
MAX_MARKERS = 4  # providers take no more
MAX_SPANNED_CHARACTERS = 2_000_000  # a change further into the system text is found, but not its place

_SCHEMAS = ("parameters", "input_schema", "output_schema")
_NOT_RENDERED = ("cache_control", "authorization", "headers")


class _SystemMessage(Struct):
    content: Content = None
    tools: Raw = Raw()


_system_message, _list, _name = Decoder(_SystemMessage), Decoder(list[Raw]), Decoder(str)
_content: Decoder[Content] = Decoder(cast(type[Content], Content))


class Outliner:
    def __init__(self) -> None:
        # Sessions share these objects. Each comes with the lifetime that its markers ask for.
        self._tools: Recent[tuple[Tools, int]] = Recent(
            REMEMBERED_BYTES, lambda known: ENTRY_BYTES + len(known[0].digests) + len(known[0].names)
        )
        self._openings: Recent[tuple[Opening, int]] = Recent(
            REMEMBERED_BYTES, lambda known: ENTRY_BYTES + len(known[0].spans)
        )
        self._models: Recent[tuple[str | None, int]] = Recent(REMEMBERED_BYTES // ENTRY_BYTES)
        self._spans = Spans()

    def model(self, raw: Raw) -> tuple[str | None, int]:
        """Its name, if it looks like one, and its digest."""
        key = xxh3_64_intdigest(raw)
        if (known := self._models.get(key)) is None:
            known = None, key
            if len(raw) <= MAX_MODEL_BYTES and first_byte(raw) == b'"':
                name = _name(raw)
                known = model_name_from(name), xxh3_64_intdigest(name.encode())
            self._models.put(key, known)
        return known

    def outline(
        self, envelope: Envelope, model: int, read: Digested, messages: Callable[[], list[Raw]], size: int
    ) -> Outline:
        """`read` covers all of the request's `messages`, which are asked for only if need be."""
        tools, tools_lifetime = self._tools_of(envelope.tools)
        previous = envelope.previous_response_id
        outline = Outline(
            model,
            tools,
            messages=read.exact,
            parameters=parameters.digests(envelope.parameters),
            held=xxh3_64_intdigest(previous.encode()) if previous else 0,
            in_conversation=bool(envelope.conversation),
            size=size,
            explicit_mode=parameters.caches_only_at_breakpoints(envelope.parameters),
        )
        opening, opening_lifetime = self._opening_of(envelope.instructions, outline, messages)
        asked = 0 if outline.explicit_mode else parameters.lifetime(envelope.parameters)
        marked = exact.shortest([tools_lifetime, opening_lifetime, read.lifetime_s])
        if not (asked or marked):
            return replace(outline, opening=opening)
        marks_end = bool(exact.lifetime([envelope.parameters.cache_control]))
        markers = _markers(read.layouts, marks_end) if marked or marks_end else None
        return replace(outline, opening=opening, lifetime_s=exact.shortest([marked, asked]), markers=markers)

    def _tools_of(self, raw: Raw) -> tuple[Tools, int]:
        key = xxh3_64_intdigest(raw)
        if (known := self._tools.get(key)) is None:
            known = _read_tools(raw)
            self._tools.put(key, known)
        return known

    def _opening_of(
        self, instructions: Raw, outline: Outline, messages: Callable[[], list[Raw]]
    ) -> tuple[Opening, int]:
        leading = outline.leading
        key = xxh3_64_intdigest(outline.messages[: leading * HASH_SIZE], xxh3_64_intdigest(instructions))
        if (known := self._openings.get(key)) is None:
            known = self._read_opening(instructions, messages()[:leading] if leading else [])
            self._openings.put(key, known)
        return known

    def _read_opening(self, instructions: Raw, leading: list[Raw]) -> tuple[Opening, int]:
        if is_slow([instructions, *leading]):
            leave_loop()
        text, digest, lifetime = _read_instructions(instructions)
        texts, room, tools = [text], MAX_SPANNED_CHARACTERS - len(text), Tools()
        for message in map(_system_message, leading):
            texts.append(content.text_of(message.content)[:room])
            room -= len(texts[-1])
            if message.tools and not tools.digests:
                tools = self._tools_of(message.tools)[0]
            pace()
        text = "".join(texts)
        size = len(instructions) + sum(map(len, leading))
        return Opening(digest, self._spans.of(text), tools, len(text), size), lifetime


def _markers(layouts: bytes, marks_end: bool) -> Markers:
    """`marks_end`: the request itself has a marker, which the provider puts on its last block."""
    counts, firsts, lasts = (layouts[at :: exact.LAYOUT_SIZE] for at in range(exact.LAYOUT_SIZE))
    blocks = {sum(counts)} if marks_end else set()
    covered = len(counts) if marks_end else len(lasts.rstrip(b"\0"))
    for _ in range(MAX_MARKERS):
        if not (lasts := lasts.rstrip(b"\0")):
            break
        last, lasts = lasts[-1], lasts[:-1]
        before = sum(counts[: len(lasts)])
        blocks |= {before + firsts[len(lasts)], before + last}
    return Markers(covered, tuple(sorted(blocks)))


def _read_instructions(raw: Raw) -> tuple[str, int, int]:
    """Their text as far as it is spanned, a digest of all of it, and the lifetime that they ask for."""
    parts = content.parts_of(_content(raw) if raw else None)
    text = "".join([part.text or "" for part in parts])
    lifetime = exact.lifetime([part.cache_control or part.prompt_cache_breakpoint for part in parts])
    return text[:MAX_SPANNED_CHARACTERS], int.from_bytes(exact.text_digest(text)) if text else 0, lifetime


def _read_tools(raw: Raw) -> tuple[Tools, int]:
    if not is_present(raw):
        return Tools(), 0
    if is_slow([raw]):
        leave_loop()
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
    pace()
    if isinstance(tool, list):
        return list(map(_rendered, tool))
    if not isinstance(tool, dict):
        return tool
    return {
        name: orjson.dumps(member).decode() if name in _SCHEMAS else _rendered(member)
        for name, member in tool.items()
        if member is not None and name not in _NOT_RENDERED
    }
