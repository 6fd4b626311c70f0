"""Reads a request into a Prompt, with work that follows what is new in it.

Messages are read in blocks, and a block's digests are remembered under a hash of its bytes. So
whatever a client leaves alone is never parsed twice, wherever the rest changes. Where it leaves
the whole beginning alone, as most do, a bookmark cuts that out before the body is even split.
"""

import contextlib
import math
import re
import secrets
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import Api, Envelope, TooLarge, Unreadable
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.memory import WORTH_SKIPPING, Bookmark, Bookmarks, Recent
from agenthint_proxy.facts.history import DIGEST_SIZE, RESPONSE, SYSTEM, Piece, history_of, kinds_of
from agenthint_proxy.facts.request import Prompt

BLOCK = 8
LATEST = 3  # this many last messages are always parsed, as their text is needed
OPENING = 16
REMEMBERED_BLOCKS, BOOKMARKS = 1 << 15, 1 << 12
# Decoding makes an object of each JSON value, so their number is bounded beforehand, by commas.
MAX_VALUES = 2_000_000
PIECES_PER_MESSAGE = 2  # on average, at the limit on messages
SLICE = 1 << 16

_PLACEHOLDER = b'{"%b":0}' % secrets.token_hex(8).encode()
_WIDE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")


class _Tool(Struct):
    name: str | None = None
    type: str | None = None
    function: "_Tool | None" = None


class _Instructions(Struct):
    content: Content


_tools, _instructions = Decoder(list[_Tool]), Decoder(_Instructions)


def _present(value: Raw) -> bool:
    return len(value) > len(b"null") or bytes(value) not in (b"", b"null", b'""', b"[]", b"[ ]")


def _bounded(body: bytes) -> bytes:
    if len(body) > 2 * MAX_VALUES:
        # Finding is many times quicker than counting, and passes over an image at once.
        starts = [at for at in range(0, len(body), SLICE) if body.find(b",", at, at + SLICE) >= 0]
        if sum(body.count(b",", at, at + SLICE) for at in starts) > MAX_VALUES:
            raise TooLarge
    return body


def _parse(api: Api[Any], messages: list[Raw]) -> list[Piece]:
    return api.pieces(api.message.all(messages))


def _without_system(pieces: list[Piece], opening: bool) -> list[Piece]:
    """System text is no part of the history. That which opens the request is kept, to be split off."""
    lead = 0
    while opening and lead < len(pieces) and pieces[lead][0] == SYSTEM:
        lead += 1
    return pieces[:lead] + [piece for piece in pieces[lead:] if piece[0] != SYSTEM]


class RequestText:
    """Parses more of a request when asked; see `facts.PromptText`."""

    def __init__(
        self, api: Api[Any], body: bytes, envelope: Envelope, skipped: int, parsed: list[Piece]
    ) -> None:
        """`envelope` lacks the first `skipped` messages. `parsed` holds the pieces of the last few."""
        self._api, self._body, self._envelope = api, body, envelope
        self._skipped, self._parsed = skipped, parsed
        self._opening: list[Piece] | None = None

    @cached_property
    def _messages(self) -> list[Raw]:
        return (self._api.open(self._body) if self._skipped else self._envelope).messages

    def _pieces(self, start: int, stop: int) -> list[Piece]:
        return _parse(self._api, self._messages[start:stop])

    def opening(self) -> list[Piece]:
        if self._opening is None:
            self._opening = self._pieces(0, OPENING) if _settled(self._messages) else self._parsed
            if _present(raw := self._envelope.instructions):
                instructions = content.system_pieces(_instructions(b'{"content":%b}' % raw).content)
                self._opening = instructions + self._opening
        return self._opening

    def messages_holding(self, digests: int) -> int:
        count = 0
        while digests > 0 and count < len(self._messages):
            digests -= len(_without_system(self._pieces(count, count + 1), opening=False))
            count += 1
        return count + _present(self._envelope.instructions)

    def has_tokens(self, count: int) -> bool:
        return _reaches(self._parsed, count) or _reaches(self._all_pieces(), count)

    def _all_pieces(self) -> Iterator[Piece]:
        yield from self.opening()
        for start in range(OPENING, len(self._messages), OPENING):
            yield from self._pieces(start, start + OPENING)

    def signature(self) -> int:
        tools = _tools(self._envelope.tools) if _present(self._envelope.tools) else []
        names = sorted((tool.function or tool).name or tool.type or "" for tool in tools)
        return xxh3_64_intdigest(b"%b %b" % (self._envelope.model, " ".join(names).encode()))


def _reaches(pieces: Iterable[Piece], tokens: int) -> bool:
    """A CJK character counts as a token, and any other as a quarter."""
    wide = narrow = 0
    for _, text in pieces:
        rest, found = _WIDE.subn("", text[: 4 * tokens])
        wide, narrow = wide + found, narrow + len(rest)
        if wide + math.ceil(narrow / 4) >= tokens:
            return True
    return False


def _settled(messages: list[Raw]) -> int:
    """How many of them are read as whole blocks."""
    return max(0, len(messages) - LATEST) // BLOCK * BLOCK


class PromptReader:
    def __init__(self, api: Api[Any], max_messages: int) -> None:
        self._api, self._max_messages = api, max_messages
        self._blocks: Recent[bytes] = Recent(REMEMBERED_BLOCKS)
        self._bookmarks = Bookmarks(BOOKMARKS)

    def read(self, body: bytes) -> Prompt:
        envelope, bookmark = self._open(body)
        messages, skipped = envelope.messages, bookmark.count if bookmark else 0
        if skipped + len(messages) > self._max_messages:
            raise TooLarge

        settled = _settled(messages)
        opening = not (skipped or settled)
        parsed = _parse(self._api, messages[settled:])
        latest = _without_system(parsed, opening)
        digests = self._settled_digests(body, bookmark, messages[:settled]) + history_of(latest)
        system_end = len(digests) - len(kinds_of(digests).lstrip(SYSTEM)) * DIGEST_SIZE

        previous = envelope.previous_response_id
        partial = bool(previous or envelope.conversation)
        if not digests and not partial:
            raise Unreadable("no_messages")
        return Prompt(
            history=digests[system_end:],
            latest=latest,
            source=RequestText(self._api, body, envelope, skipped, parsed),
            messages=skipped + len(messages),
            has_instructions=_present(envelope.instructions),
            system=xxh3_64_intdigest(envelope.instructions, xxh3_64_intdigest(digests[:system_end])),
            tools=xxh3_64_intdigest(envelope.tools) if _present(envelope.tools) else 0,
            max_tokens=None if envelope.max_tokens is None else int(min(max(envelope.max_tokens, -1), 2**31)),
            previous=history_of([(RESPONSE, previous)]) if previous else b"",
            conversation=envelope.conversation,
            partial=partial,
            in_thread=envelope.in_thread,
            asks_for_compaction=envelope.asks_for_compaction,
            limits_tool_choice=envelope.limits_tool_choice,
        )

    def _open(self, body: bytes) -> tuple[Envelope, Bookmark | None]:
        """The envelope, less the messages that a bookmark covers."""
        if bookmark := self._bookmarks.find(body):
            rest = body[: bookmark.start] + _PLACEHOLDER + body[bookmark.end :]
            with contextlib.suppress(Unreadable):
                envelope = self._api.open(_bounded(rest))
                # The parser's word that what was cut out did begin the messages.
                if len(envelope.messages) > LATEST and bytes(envelope.messages.pop(0)) == _PLACEHOLDER:
                    return envelope, bookmark
        return self._api.open(_bounded(body)), None

    def _settled_digests(self, body: bytes, bookmark: Bookmark | None, messages: list[Raw]) -> bytes:
        blocks, repeats = [bookmark.digests] if bookmark else [], bool(bookmark)
        hashes = list(map(xxh3_64_digest, messages))
        room = self._max_messages * PIECES_PER_MESSAGE * DIGEST_SIZE
        for at in range(0, len(messages), BLOCK):
            opening = not blocks
            key = xxh3_64_intdigest(b"".join(hashes[at : at + BLOCK]), opening)
            if (digests := self._blocks.get(key)) is None:
                digests = history_of(_without_system(_parse(self._api, messages[at : at + BLOCK]), opening))
                self._blocks.put(key, digests)
            else:
                repeats |= opening
            if (room := room - len(digests)) < 0:
                raise TooLarge
            blocks.append(digests)
        digests = b"".join(blocks)
        # A bookmark is of no use to a client that never begins alike twice.
        if messages and repeats and len(body) > WORTH_SKIPPING:
            self._bookmarks.advance(body, bookmark, messages, digests)
        return digests
