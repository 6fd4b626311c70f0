"""What a provider renders of a message, in a form that is equal whenever that is.

Unlike `content.py` it keeps every character. It leaves out how the JSON is spelled, cache markers,
and members that it does not know.
"""

import re
import struct
from array import array
from codecs import utf_16_le_encode
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_digest

from agenthint_proxy.apis import media
from agenthint_proxy.apis.content import MAX_COMPARED_CHARACTERS, Content, parts_of
from agenthint_proxy.apis.decoding import Decoder, first_byte, respelled
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.facts.history import FROM_MODEL, HUMAN, SYSTEM, TEXT, Piece
from agenthint_proxy.facts.outline import BY_MODEL, HASH_SIZE, INSTRUCTS, OTHER, SUMMARISES

MARKER_LIFETIME_S, BREAKPOINT_LIFETIME_S = 300, 1800  # Anthropic's and OpenAI's, where no `ttl` is given
DESCRIPTION_SIZE, MAX_BLOCKS = 12, 255
NO_MARKER = Raw()
MAX_MARKER_BYTES = 256
SUMMARY_LABEL = 300  # a summary says what it is within this many characters
MAX_RESPELLED_VALUES = 50_000
SHORT_VALUE_BYTES = 32 * KIB
MAX_UTF16_CHARACTERS = 256 * KIB

FaultHandler = Callable[[Exception], None]

_NOTHING = frozenset((b"null", b'""', b"[]", b"{}", b"false"))
_SAID = frozenset((HUMAN, TEXT))
_KINDS = {SYSTEM: INSTRUCTS} | {bytes([kind]): BY_MODEL for kind in FROM_MODEL}
_TTL = re.compile(rb'"([1-9][0-9]{0,4})([smh])"')
_SECONDS = {b"s": 1, b"m": 60, b"h": 3600}
_values = attrgetter("input", "thinking", "signature", "is_error", "tool_name")
_marking = struct.Struct("=IBBBx").pack
_encode = msgspec.msgpack.Encoder().encode


class _Attachment(Struct):
    url: Raw = Raw()
    data: Raw = Raw()
    file_data: Raw = Raw()


_attachment = Decoder(_Attachment, of_request=True)


def is_too_large_to_respell(raw: Raw) -> bool:
    """Parsing it would be one long step, so it is compared byte for byte."""
    return len(raw) > MAX_COMPARED_CHARACTERS or sum(map(bytes(raw).count, b",[{")) > MAX_RESPELLED_VALUES


def value(raw: Raw) -> bytes | None:
    """A digest of any JSON value. None for one that says no more than its absence would."""
    if not (size := len(raw)):
        return None
    is_too_large = size > SHORT_VALUE_BYTES and is_too_large_to_respell(raw)
    spelled = None if is_too_large else respelled(bytes(raw))
    return None if spelled in _NOTHING else xxh3_64_digest(spelled or raw)


def values(members: Iterable[Raw]) -> list[Any]:
    return list(filter(None, map(value, filter(None, members))))


def _attached(raw: Raw) -> bytes | None:
    """A large image or file is hashed as it came, and never decoded."""
    if len(raw) <= SHORT_VALUE_BYTES:
        return value(raw)
    if first_byte(raw) == b"{":
        attachment = _attachment(raw)
        raw = attachment.url or attachment.data or attachment.file_data or raw
    return xxh3_64_digest(raw)


def text_digest(text: str) -> bytes:
    is_narrow = text.isascii() or len(text) > MAX_UTF16_CHARACTERS
    return xxh3_64_digest(text.encode() if is_narrow else utf_16_le_encode(text)[0])  # whichever is quicker


def content(said: Content, markers: list[Raw]) -> list[Any]:
    """Each block's cache marker, or `NO_MARKER`, is added to `markers`."""
    if isinstance(said, str):
        markers.append(NO_MARKER)
        return [text_digest(said)] if said else []
    rendered: list[Any] = []
    for part in parts_of(said):
        markers.append(part.marker)
        if part.text is None:
            members = values(_values(part)) + [
                hashed for raw in media.members_of(part) if raw and (hashed := _attached(raw))
            ]
            inner_markers: list[Raw] = []
            inner = content(part.content, inner_markers)
            markers[-1] = next(filter(None, inner_markers), markers[-1])
            rendered.append((part.type, part.id, part.tool_use_id, part.name, inner, members))
        elif part.text:
            rendered.append(text_digest(part.text))
    return rendered


def describe(
    rendered: Callable[[Any, list[Raw]], object], messages: list[Any], pieces: list[list[Piece]]
) -> list[bytes]:
    """Three words for each message: its digest, the lifetime that it asks for, and its layout.

    A layout says how many blocks it has, and which are the first and last with a marker, from 1 or else 0.
    `rendered` is the messages' API's.
    """
    descriptions = []
    for message, kind in zip(messages, map(_kind, pieces), strict=True):
        markers: list[Raw] = []
        hashed = xxh3_64_digest(_encode(rendered(message, markers)))[1:HASH_SIZE]
        descriptions.append(kind + hashed + (_marked(markers) if any(markers) else _unmarked(len(markers))))
    return descriptions


def kinds_in(descriptions: bytes) -> bytes:
    return descriptions[::DESCRIPTION_SIZE]


def digests_and_lifetime_in(descriptions: bytes) -> tuple[bytes, int]:
    words = array("I", descriptions)
    return words[::3].tobytes(), shortest(words[1::3])


def layouts_in(descriptions: bytes) -> list[bytes]:
    """The counts of blocks, the first marked ones and the last."""
    return [descriptions[at::DESCRIPTION_SIZE] for at in (8, 9, 10)]


def _marked(markers: list[Raw]) -> bytes:
    marked = [min(at, MAX_BLOCKS) for at, each in enumerate(markers, 1) if lifetime([each])] or [0]
    return _marking(lifetime(markers), min(len(markers), MAX_BLOCKS), marked[0], marked[-1])


@lru_cache
def _unmarked(blocks: int) -> bytes:
    return _marked([NO_MARKER] * blocks)


def _kind(pieces: list[Piece]) -> bytes:
    for kind, text in pieces:
        if kind in _SAID and "summary" in text[:SUMMARY_LABEL].lower():
            return SUMMARISES
    return _KINDS.get(pieces[0][0], OTHER) if pieces else OTHER


def lifetime(markers: Iterable[Raw | bytes]) -> int:
    """The shortest that any of them asks for, as the prompt's end goes first. 0 when there are none."""
    return shortest(map(seconds, filter(None, markers)))


def seconds(marker: Raw | bytes, otherwise: int = MARKER_LIFETIME_S) -> int:
    spelled = bytes(memoryview(marker)[:MAX_MARKER_BYTES])
    if ttl := _TTL.search(spelled):
        return int(ttl[1]) * _SECONDS[ttl[2]]
    if spelled == b"null":
        return 0
    return BREAKPOINT_LIFETIME_S if b'"mode"' in spelled else otherwise


def shortest(lifetimes: Iterable[int]) -> int:
    return min(filter(None, lifetimes), default=0)
