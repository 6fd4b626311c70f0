"""Message content, less everything that clients change between one call and the next.

Cache markers, item ids and reasoning are left out; a string equals a one-part array; tool
arguments are compared as values; reminders are cut out.
"""

from typing import cast

import orjson
from msgspec import Raw, Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from agenthint_proxy.apis import media
from agenthint_proxy.apis.decoding import Decoder, as_text, respelled
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.user_text import kind_of_user_text
from agenthint_proxy.facts import reasoning
from agenthint_proxy.facts.history import (
    CALL,
    MEDIA,
    RESULT,
    SYSTEM,
    TEXT,
    UNIQUE_CALL,
    UNIQUE_ID_LENGTH,
    Piece,
    digests_in,
)
from agenthint_proxy.facts.reply import ToolCall

MAX_PARTS = 10_000
MAX_REMINDERS = 10_000  # cut out of one text
MAX_COMPARED_CHARACTERS = 1 << 20  # longer tool arguments are compared as text, as parsing them takes long
MAX_HASHED_ARGUMENTS = 1 << 15  # characters; every reply is hashed, so this must take next to no time
RESULT_END = 256
SYSTEM_ROLES = ("system", "developer")

_NO_ARGUMENTS = (b"", b"null", b"false", b"0", b"0.0", b'""', b"[]")
_REMINDER = "<system-reminder>", "</system-reminder>"


class Part(Struct, gc=False):
    """A content part or block of any API."""

    type: str | None = None
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    content: "Content" = None
    # See `media.py`.
    image_url: Raw = Raw()
    source: Raw = Raw()
    file: Raw = Raw()
    file_data: Raw = Raw()
    file_id: Raw = Raw()
    input_audio: Raw = Raw()
    file_url: Raw = Raw()
    video_url: Raw = Raw()
    audio_url: Raw = Raw()
    data: Raw = Raw()
    # Only `exact.py` reads these.
    thinking: Raw = Raw()
    signature: Raw = Raw()
    tool_use_id: str | None = None
    tool_name: Raw = Raw()
    is_error: Raw = Raw()
    cache_control: Raw = Raw()
    prompt_cache_breakpoint: Raw = Raw()

    @property
    def marker(self) -> Raw:
        return self.cache_control or self.prompt_cache_breakpoint


Content = str | list[Part | str] | Part | None
_content: Decoder[Content] = Decoder(cast(type[Content], Content))


def instructions_in(raw: Raw) -> Content:
    """A request's top-level instructions. Raises Unreadable."""
    return _content(raw) if raw else None


def parts_of(content: Content) -> list[Part]:
    if isinstance(content, list):
        if len(content) > MAX_PARTS:
            raise TooLarge
        return [Part(text=part) if isinstance(part, str) else part for part in content]
    if content is None:
        return []
    return [Part(text=content) if isinstance(content, str) else content]


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "".join([part.text or "" for part in parts_of(content)])


def _without(text: str, tags: tuple[str, str]) -> str:
    if "<" not in text or tags[0] not in text:  # the first test is far quicker, and usually enough
        return text.strip()
    opening, closing = tags
    first, *rest = text.split(opening, MAX_REMINDERS)
    return "".join(
        [first, *(part.partition(closing)[2] if closing in part else part for part in rest)]
    ).strip()


def system_pieces(content: Content) -> list[Piece]:
    return [(SYSTEM, text_of(content))]


def pieces_by_role(role: str | None, content: Content) -> list[Piece]:
    """For any role but the model's and a tool's."""
    if role in SYSTEM_ROLES:
        return system_pieces(content)
    return user_pieces(content) if role else []


def user_pieces(content: Content) -> list[Piece]:
    pieces: list[Piece] = []
    for part in parts_of(content):
        if part.type == "tool_result":
            pieces.append(result_piece(part.content))
        elif part.type == "compaction":
            pieces += summary_pieces(part)
        elif part.text is not None:
            if text := _without(part.text, _REMINDER):
                pieces.append((kind_of_user_text(text), text))
        else:
            pieces.append((MEDIA, xxh3_64_hexdigest(next(filter(None, media.members_of(part)), b""))))
    return pieces


def model_pieces(content: Content) -> list[Piece]:
    text = _without(text_of(content), reasoning.TAGS) if content else ""
    return [(TEXT, text)] if text else []


def summary_pieces(block: Part) -> list[Piece]:
    """A compaction block. One without content stands for a compaction that failed."""
    summary = text_of(block.content).strip()
    return [(TEXT, summary)] if summary else []


def result_piece(content: Content) -> Piece:
    if not isinstance(content, str):
        content = "".join(["[media]" if part.text is None else part.text for part in parts_of(content)])
    text = _without(content, _REMINDER)
    # Results are the bulk of a history. Their ends and length show any clearing or trimming.
    if len(text) > 2 * RESULT_END:
        text = f"{text[:RESULT_END]}\n{len(text)}\n{text[-RESULT_END:]}"
    return RESULT, text


def call_piece(call_id: str | None, name: str | None, arguments: str | Raw) -> Piece:
    # Some providers number their calls ("call_0", "functions.bash:0") or give no id at all.
    if call_id and len(call_id) >= UNIQUE_ID_LENGTH and ":" not in call_id:
        # A call made in Responses may come back in another API with its item's id joined on.
        return UNIQUE_CALL, call_id.partition("_fc_")[0]
    return CALL, f"{call_id or ''} {name} {_canonical(arguments_text(arguments))}"


def hash_without_ids(reply: bytes, calls: list[ToolCall]) -> int:
    """Of a reply's text and its tools' names and arguments. `reply` is its digests. 0 without tool calls."""
    if not calls or sum([len(call.arguments) for call in calls]) > MAX_HASHED_ARGUMENTS:
        return 0
    said = [digest for digest in digests_in(reply) if digest[:1] == TEXT]
    called = "\n".join([f"{call.name} {_canonical(call.arguments)}" for call in calls])
    return xxh3_64_intdigest(b"".join(said) + called.encode())


def arguments_text(arguments: str | Raw) -> str:
    """Tool arguments as JSON text, whether they were sent as a string or as an object."""
    if isinstance(arguments, str):
        return arguments
    text = as_text(arguments)
    try:
        return str(orjson.loads(text)) if text.startswith('"') else text
    except orjson.JSONDecodeError:  # the model's own output, which need not be JSON
        return text


def _canonical(arguments: str) -> str:
    if len(arguments) > MAX_COMPARED_CHARACTERS:
        return arguments
    spelled = respelled(arguments) or arguments.strip().encode()
    return "{}" if spelled in _NO_ARGUMENTS else spelled.decode()
