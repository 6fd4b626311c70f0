"""A request's text, for the few decisions that digests cannot make. It is parsed only when asked for."""

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.bookmarks import count_settled
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import QUICK_BYTES, QUICK_VALUES, Decoder, is_present
from agenthint_proxy.apis.pacing import SLICE_BYTES, pace
from agenthint_proxy.config.keys import MIB
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, TEXT, Piece, ends_of

ALWAYS_PARSED = 2  # messages, at the end
OPENING = 16
KEPT_CHARACTERS, KEPT_PIECES = 2 * MIB, 256  # of a message, and of a run of them

_WIDE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")


class _Tool(Struct):
    name: str | None = None
    type: str | None = None
    function: "_Tool | None" = None


class _Instructions(Struct):
    content: Content


_tools, _instructions = Decoder(list[_Tool]), Decoder(_Instructions)


def _first_and_last(pieces: list[Piece]) -> list[Piece]:
    half = KEPT_PIECES // 2
    return pieces if len(pieces) <= KEPT_PIECES else pieces[:half] + pieces[-half:]


def clipped(pieces: list[Piece]) -> list[Piece]:
    pieces = _first_and_last(pieces)
    if sum(len(text) for _, text in pieces) <= KEPT_CHARACTERS:
        return pieces
    return [(kind, ends_of(text, KEPT_CHARACTERS // 2 // len(pieces) + 1)) for kind, text in pieces]


def _without_system(pieces: list[Piece], opening: bool) -> list[Piece]:
    lead = 0
    while opening and lead < len(pieces) and pieces[lead][0] == SYSTEM:
        lead += 1
    return pieces[:lead] + [piece for piece in pieces[lead:] if piece[0] != SYSTEM]


class RequestText:
    """See `facts.PromptText`."""

    def __init__(
        self,
        api: Api[Any],
        body: bytes,
        envelope: Envelope,
        skipped: int,
        last_pieces: list[Piece],
        sizes: bytes,
    ) -> None:
        """`envelope` lacks the first `skipped` messages. `last_pieces` are those of the last two."""
        self._api, self._body, self._envelope = api, body, envelope
        self._last_pieces, self._sizes = last_pieces, sizes
        self._is_short = not skipped and not count_settled(envelope.messages)
        self._ends_plainly = len(last_pieces) > 1 and SYSTEM not in (last_pieces[-2][0], last_pieces[-1][0])
        self._all = None if skipped else envelope.messages
        self._opening: list[Piece] | None = None
        self._latest: list[Piece] | None = None

    def messages(self) -> list[Raw]:
        if self._all is None:
            self._all = self._api.open(self._body).messages
        return self._all

    def _pieces(self, messages: list[Raw]) -> list[Piece]:
        """With no more than one message whole in memory."""
        pieces: list[Piece] = []
        for raw in messages:
            pieces += clipped(self._api.pieces([self._api.message(raw)]))
            pace()
        return pieces

    def _latest_with_system(self) -> list[Piece]:
        if self._latest is None:
            messages = self._envelope.messages
            self._latest = (
                self._pieces(messages[count_settled(messages) : -ALWAYS_PARSED]) + self._last_pieces
            )
        return self._latest

    def latest(self) -> list[Piece]:
        return _first_and_last(_without_system(self._latest_with_system(), self._is_short))

    def last_two(self) -> list[Piece]:
        return (self._last_pieces if self._ends_plainly else self.latest())[-2:]

    def closing_order(self) -> str:
        last = [] if self._ends_plainly else self._latest_with_system()[-2:]
        return last[1][1] if [kind for kind, _ in last] == [TEXT, SYSTEM] else ""

    def opening(self) -> list[Piece]:
        if self._opening is None:
            pieces = self._latest_with_system() if self._is_short else self._pieces(self.messages()[:OPENING])
            if is_present(raw := self._envelope.instructions):
                instructions = content.system_pieces(_instructions(b'{"content":%b}' % raw).content)
                pieces = clipped(instructions) + pieces
            self._opening = _first_and_last(pieces)
        return self._opening

    def messages_holding(self, digests: int) -> int:
        totals = list(accumulate(array("I", self._sizes), initial=0))
        count = min(bisect_left(totals, digests * DIGEST_SIZE), len(totals) - 1)
        return count + is_present(self._envelope.instructions)

    def reply_without_ids(self, reply: bytes, digests_after: int) -> int:
        from_end, after = list(accumulate(reversed(array("I", self._sizes)))), digests_after * DIGEST_SIZE
        count = bisect_left(from_end, after + len(reply)) + 1
        last = self._envelope.messages if count <= len(self._envelope.messages) else self.messages()
        messages = last[-count:][: count - bisect_left(from_end, after + DIGEST_SIZE)]
        if sum(map(len, messages)) > SLICE_BYTES:
            return 0
        return content.hash_without_ids(reply, self._api.tool_calls(list(map(self._api.message, messages))))

    def has_tokens(self, count: int) -> bool:
        return (
            _reaches(self._last_pieces, count)
            or _reaches(self._latest_with_system(), count)
            or _reaches(self._all_pieces(), count)
        )

    def _all_pieces(self) -> Iterator[Piece]:
        yield from self.opening()
        # Messages that are this long and still hold next to no text are not worth more time.
        later = self.messages()[OPENING : OPENING + QUICK_VALUES]
        yield from self._pieces(later[: bisect_left(list(accumulate(map(len, later))), QUICK_BYTES)])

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
