"""Reads a request into a Prompt, with work that follows what is new in it.

Messages are read in blocks, and a block's digests are remembered under a hash of its bytes. So
whatever a client leaves alone is never parsed twice, wherever the rest changes. Where it leaves
the whole beginning alone, as most do, a bookmark cuts that out before the body is even split.
"""

import contextlib
import math
import re
import secrets
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from agenthint_proxy.apis import content, exact
from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.bookmarks import WORTH_SKIPPING, Bookmark, Bookmarks, Digested
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import QUICK_BYTES, QUICK_VALUES, Decoder, first_byte, is_present, is_slow
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.exact import FaultHandler, MessageDigests
from agenthint_proxy.apis.outlines import Outliner
from agenthint_proxy.apis.pacing import SLICE_BYTES, leave_loop, pace
from agenthint_proxy.config.keys import LARGE_BYTES, MIB
from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    RESPONSE,
    SYSTEM,
    TEXT,
    Piece,
    ends_of,
    history_of,
    kinds_of,
)
from agenthint_proxy.facts.outline import HASH_SIZE, Outline
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt

BLOCK = 8
LATEST = 3  # this many last messages are always parsed, as their text is needed
OPENING = 16
REMEMBERED_BYTES = 8 * MIB  # of blocks, and of bookmarks; forgetting only costs time
PIECES_PER_MESSAGE = 2  # on average, at the limit on messages
# Text for the decisions that digests cannot make: characters of a message, and pieces of a run of them.
KEPT_CHARACTERS, KEPT_PIECES = 2 * MIB, 256

_COUNT_SIZE = array("I").itemsize
_PLACEHOLDER = b'{"%b":0}' % secrets.token_hex(8).encode()
_WIDE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")


class _Tool(Struct):
    name: str | None = None
    type: str | None = None
    function: "_Tool | None" = None


class _Instructions(Struct):
    content: Content


class _Block(Struct):
    text: Raw = Raw(b'""')


_tools, _instructions, _blocks = Decoder(list[_Tool]), Decoder(_Instructions), Decoder(list[_Block | str])


def _text_of(instructions: Raw) -> bytes | Raw:
    """As one JSON string, still undecoded, so that a cache marker or a change of form is no change."""
    if first_byte(instructions) != b"[" or len(instructions) > MIB:
        return instructions
    texts = [
        block.encode() if isinstance(block, str) else bytes(block.text)[1:-1]
        for block in _blocks(instructions)
    ]
    return b'"%b"' % b"".join(texts)


def _first_and_last(pieces: list[Piece]) -> list[Piece]:
    half = KEPT_PIECES // 2
    return pieces if len(pieces) <= KEPT_PIECES else pieces[:half] + pieces[-half:]


def _clipped(pieces: list[Piece]) -> list[Piece]:
    pieces = _first_and_last(pieces)
    if sum(len(text) for _, text in pieces) <= KEPT_CHARACTERS:
        return pieces
    return [(kind, ends_of(text, KEPT_CHARACTERS // 2 // len(pieces) + 1)) for kind, text in pieces]


def _parse(
    api: Api[Any], messages: list[Raw], opening: bool, exactly: MessageDigests | None = None
) -> tuple[list[Piece], Digested]:
    """System text is no part of the history. That which opens the request is digested, to be split off."""
    parsed: list[Piece] = []
    counts, digests, shortest = [], b"", 0
    for raw, message in zip(messages, api.message.all(messages), strict=True):
        pieces = api.pieces([message])
        counts.append(len(pieces) if pieces and pieces[0][0] != SYSTEM else 0)
        parsed += pieces
        if exactly:
            digest, lifetime = exactly.of(raw, message, pieces)
            digests += digest
            if lifetime:
                shortest = exact.shortest([lifetime, shortest])
    pace()
    digested = _without_system(parsed, opening) if 0 in counts else parsed
    return parsed, Digested(history_of(digested), array("I", counts).tobytes(), False, digests, shortest)


def _parse_slowly(
    api: Api[Any], messages: list[Raw], opening: bool, exactly: MessageDigests | None = None
) -> tuple[list[Piece], Digested]:
    """The same, with no more than one message whole in memory."""
    parsed: list[Piece] = []
    whole = Digested(b"", b"", slow=True)
    for message in messages:
        pieces, digested = _parse(api, [message], opening and not any(whole.counts), exactly)
        pieces = _clipped(pieces)
        parsed, whole = parsed + pieces, _joined([whole, digested])
        pace()
    return parsed, whole


def _without_system(pieces: list[Piece], opening: bool) -> list[Piece]:
    lead = 0
    while opening and lead < len(pieces) and pieces[lead][0] == SYSTEM:
        lead += 1
    return pieces[:lead] + [piece for piece in pieces[lead:] if piece[0] != SYSTEM]


def _closing_order(pieces: list[Piece]) -> str:
    return pieces[-1][1] if [kind for kind, _ in pieces[-2:]] == [TEXT, SYSTEM] else ""


def _joined(runs: list[Digested]) -> Digested:
    return Digested(
        b"".join([run.digests for run in runs]),
        b"".join([run.counts for run in runs]),
        runs[0].slow or (len(runs) > 1 and runs[1].slow and len(runs[0].counts) < OPENING * _COUNT_SIZE),
        b"".join([run.exact for run in runs]),
        exact.shortest([run.lifetime_s for run in runs]),
    )


class RequestText:
    """Parses more of a request when asked; see `facts.PromptText`."""

    def __init__(
        self, api: Api[Any], body: bytes, envelope: Envelope, skipped: int, parsed: list[Piece], counts: bytes
    ) -> None:
        """`envelope` lacks the first `skipped` messages. `parsed` holds the pieces of the last few."""
        self._api, self._body, self._envelope = api, body, envelope
        self._skipped, self._parsed, self._counts = skipped, parsed, counts
        self._opening: list[Piece] | None = None

    @cached_property
    def messages(self) -> list[Raw]:
        return (self._api.open(self._body) if self._skipped else self._envelope).messages

    def _pieces(self, start: int, stop: int) -> list[Piece]:
        messages = self.messages[start:stop]
        parse = _parse_slowly if sum(map(len, messages)) > MIB else _parse
        return parse(self._api, messages, opening=False)[0]

    def opening(self) -> list[Piece]:
        if self._opening is None:
            self._opening = self._pieces(0, OPENING) if _settled(self.messages) else self._parsed
            if is_present(raw := self._envelope.instructions):
                instructions = content.system_pieces(_instructions(b'{"content":%b}' % raw).content)
                self._opening = _clipped(instructions) + self._opening
            self._opening = _first_and_last(self._opening)
        return self._opening

    def messages_holding(self, digests: int) -> int:
        totals = list(accumulate(array("I", self._counts), initial=0))
        return min(bisect_left(totals, digests), len(totals) - 1) + is_present(self._envelope.instructions)

    def reply_without_ids(self, reply: bytes, digests_after: int) -> int:
        from_end = list(accumulate(reversed(array("I", self._counts))))
        count = bisect_left(from_end, digests_after + len(reply) // DIGEST_SIZE) + 1
        last = self._envelope.messages if count <= len(self._envelope.messages) else self.messages
        messages = last[-count:][: count - bisect_left(from_end, digests_after + 1)]
        if sum(map(len, messages)) > SLICE_BYTES:
            return 0
        return content.hash_without_ids(reply, self._api.tool_calls(self._api.message.all(messages)))

    def has_tokens(self, count: int) -> bool:
        return _reaches(self._parsed, count) or _reaches(self._all_pieces(), count)

    def _all_pieces(self) -> Iterator[Piece]:
        yield from self.opening()
        # Messages that are this long and still hold next to no text are not worth more time.
        later = self.messages[OPENING : OPENING + QUICK_VALUES]
        within = bisect_left(list(accumulate(map(len, later))), QUICK_BYTES)
        yield from self._pieces(OPENING, OPENING + within)

    def signature(self) -> int:
        if len(self._envelope.tools) > MIB:  # too many to name, so any change in them counts
            return xxh3_64_intdigest(self._envelope.tools, xxh3_64_intdigest(self._envelope.model))
        tools = _tools(self._envelope.tools) if is_present(self._envelope.tools) else []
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


def _raise(error: Exception) -> None:
    raise error


class PromptReader:
    def __init__(self, api: Api[Any], max_messages: int, on_fault: FaultHandler = _raise) -> None:
        """`on_fault` hears of a failure that costs only the prompt's outline."""
        self._api, self._max_messages, self._on_fault = api, max_messages, on_fault
        self._exactly, self._outliner = MessageDigests(api.rendered, on_fault), Outliner()
        self._blocks: Recent[Digested] = Recent(REMEMBERED_BYTES)
        self._bookmarks = Bookmarks(REMEMBERED_BYTES)

    def read(self, body: bytes) -> Prompt:
        envelope, bookmark = self._open(body)
        messages, skipped = envelope.messages, bookmark.count if bookmark else 0
        if skipped + len(messages) > self._max_messages:
            raise TooLarge

        settled = _settled(messages)
        opening = not (skipped or settled)
        parsed, last = self._digest(messages[settled:], opening)
        whole = _joined([self._digest_settled(body, bookmark, messages[:settled]), last])
        digests = whole.digests
        self._check_pieces(len(digests))
        system_end = len(digests) - len(kinds_of(digests).lstrip(SYSTEM)) * DIGEST_SIZE

        previous = envelope.previous_response_id
        partial = bool(previous or envelope.conversation)
        if not digests and not partial:
            raise Unreadable("no_messages")
        text = RequestText(self._api, body, envelope, skipped, parsed, whole.counts)
        if whole.slow or len(body) > LARGE_BYTES or is_slow([envelope.instructions]):
            leave_loop()
            text.opening()  # now, as it would later be asked for on the event loop
        model, outline = self._outline(envelope, whole, text)
        return Prompt(
            history=digests[system_end:],
            latest=_first_and_last(_without_system(parsed, opening)),
            source=text,
            messages=skipped + len(messages),
            has_instructions=is_present(envelope.instructions),
            system=xxh3_64_intdigest(
                _text_of(envelope.instructions), xxh3_64_intdigest(digests[:system_end])
            ),
            tools=xxh3_64_intdigest(envelope.tools) if is_present(envelope.tools) else 0,
            max_tokens=None if envelope.max_tokens is None else int(min(max(envelope.max_tokens, -1), 2**31)),
            previous=history_of([(RESPONSE, previous)]) if previous else b"",
            conversation=envelope.conversation,
            partial=partial,
            in_thread=envelope.in_thread,
            asks_for_compaction=envelope.asks_for_compaction,
            limits_tool_choice=envelope.limits_tool_choice,
            closing_order=_closing_order(parsed),
            model=model,
            outline=outline,
        )

    def _outline(
        self, envelope: Envelope, whole: Digested, text: RequestText
    ) -> tuple[str | None, Outline | None]:
        name = None
        try:
            name, model = self._outliner.model(envelope.model)
            if len(whole.exact) // HASH_SIZE == len(whole.counts) // _COUNT_SIZE:
                return name, self._outliner.outline(envelope, model, whole, lambda: text.messages)
        except Exception as error:
            self._on_fault(error)
        return name, None

    def _open(self, body: bytes) -> tuple[Envelope, Bookmark | None]:
        """The envelope, less the messages that a bookmark covers."""
        if bookmark := self._bookmarks.find(body):
            view = memoryview(body)
            rest = b"".join([view[: bookmark.start], _PLACEHOLDER, view[bookmark.end :]])
            with contextlib.suppress(Unreadable):
                envelope = self._api.open(rest)
                # The parser's word that what was cut out did begin the messages.
                if len(envelope.messages) > LATEST and bytes(envelope.messages.pop(0)) == _PLACEHOLDER:
                    return envelope, bookmark
        return self._api.open(body), None

    def _digest(self, messages: list[Raw], opening: bool) -> tuple[list[Piece], Digested]:
        if not is_slow(messages):
            return _parse(self._api, messages, opening, self._exactly)
        leave_loop()
        return _parse_slowly(self._api, messages, opening, self._exactly)

    def _digest_settled(self, body: bytes, bookmark: Bookmark | None, messages: list[Raw]) -> Digested:
        if not messages:
            return bookmark.digested if bookmark else Digested(b"", b"")
        runs, repeats, size = [bookmark.digested] if bookmark else [], bool(bookmark), 0
        hashes = list(map(xxh3_64_digest, messages))
        for at in range(0, len(messages), BLOCK):
            opening = not runs
            key = xxh3_64_intdigest(b"".join(hashes[at : at + BLOCK]), opening)
            if (block := self._blocks.get(key)) is None:
                block = self._digest(messages[at : at + BLOCK], opening)[1]
                self._blocks.put(key, block, block.size)
            else:
                repeats |= opening
            self._check_pieces(size := size + len(block.digests))
            runs.append(block)
        settled = _joined(runs)
        # A bookmark is of no use to a client that never begins alike twice.
        if repeats and len(body) > WORTH_SKIPPING:
            self._bookmarks.advance(body, bookmark, messages, settled)
        return settled

    def _check_pieces(self, digest_bytes: int) -> None:
        if digest_bytes > self._max_messages * PIECES_PER_MESSAGE * DIGEST_SIZE:
            raise TooLarge
