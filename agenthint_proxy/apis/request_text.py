"""A request's text, for the few decisions that digests cannot make. It is parsed only when asked for."""

import contextlib
import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.content import Content
from agenthint_proxy.apis.decoding import Decoder, is_present
from agenthint_proxy.apis.digests import Digested
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.sizes import is_quick
from agenthint_proxy.config.keys import KIB, MIB
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, TEXT, Piece, ends_of, last_reply_end

ALWAYS_PARSED = 2  # messages, at the end
OPENING, LATEST, MAX_LATEST = 16, 10, 64  # messages
COUNTED_MESSAGES, COUNTED_BYTES = 4000, 32 * KIB  # past the opening, towards `has_tokens`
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
    return pieces if len(pieces) <= KEPT_PIECES else pieces[: KEPT_PIECES // 2] + pieces[-KEPT_PIECES // 2 :]


def clipped(pieces: list[Piece]) -> list[Piece]:
    if len(pieces) == 1 and len(pieces[0][1]) <= KEPT_CHARACTERS:  # most messages
        return pieces
    pieces = _first_and_last(pieces)
    if sum([len(text) for _, text in pieces]) <= KEPT_CHARACTERS:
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
        self, api: Api[Any], body: bytes, envelope: Envelope, digested: Digested, last_pieces: list[Piece]
    ) -> None:
        """`envelope` may lack the first messages. `digested` covers all, and `last_pieces` the last two."""
        self.api, self.body, self.envelope, self.digested = api, body, envelope, digested
        self._last_pieces = last_pieces
        self._ends_plainly = len(last_pieces) > 1 and SYSTEM not in (last_pieces[-2][0], last_pieces[-1][0])
        self._all = envelope.messages if len(envelope.messages) == digested.count else None
        self._opening: list[Piece] | None = None
        self._latest: list[Piece] | None = None
        self._with_system = last_pieces if self._all is not None and len(self._all) <= ALWAYS_PARSED else None

    def messages(self) -> list[Raw]:
        if self._all is None:
            self._all = self.api.open(self.body).messages
        return self._all

    def parse_ahead(self) -> None:
        self._latest_with_system()
        with contextlib.suppress(Unreadable):  # it is raised again if the opening is ever needed
            self.opening()

    def _last_messages(self, count: int) -> list[Raw]:
        return (self.envelope.messages if count <= len(self.envelope.messages) else self.messages())[-count:]

    def _totals_from_end(self, messages: int) -> list[int]:
        """How many bytes of the history the last message gave, the last two, and so on."""
        return list(accumulate(memoryview(self.digested.sizes).cast("I")[: -messages - 1 : -1]))

    def count_before_latest(self) -> int:
        history, count = self.digested.history, self.digested.count
        if count <= LATEST:
            return 0
        replied = last_reply_end(history)
        after_reply = len(history) - replied if replied else 0
        totals = self._totals_from_end(LATEST)
        if totals[-1] <= after_reply:
            totals = self._totals_from_end(MAX_LATEST)
        return count - min(max(LATEST, bisect_right(totals, after_reply) + 1), len(totals))

    def _pieces(self, messages: list[Raw]) -> list[Piece]:
        """With no more than one message whole in memory."""
        pieces: list[Piece] = []
        for raw in messages:
            pieces += clipped(self.api.pieces(self.api.message(raw)))
        return pieces

    def _latest_with_system(self) -> list[Piece]:
        if self._with_system is None:
            messages = self._last_messages(self.digested.count - self.count_before_latest())
            self._with_system = self._pieces(messages[:-ALWAYS_PARSED]) + self._last_pieces
        return self._with_system

    def latest(self) -> list[Piece]:
        if self._latest is None:
            pieces = _without_system(self._latest_with_system(), opening=self.digested.count <= LATEST)
            self._latest = _first_and_last(pieces)
        return self._latest

    def last_two(self) -> list[Piece]:
        return (self._last_pieces if self._ends_plainly else self.latest())[-2:]

    def closing_order(self) -> str:
        last = [] if self._ends_plainly else self._latest_with_system()[-2:]
        return last[1][1] if len(last) == 2 and (last[0][0], last[1][0]) == (TEXT, SYSTEM) else ""

    def opening(self) -> list[Piece]:
        if self._opening is None:
            is_short = self.digested.count <= LATEST
            pieces = self._latest_with_system() if is_short else self._pieces(self.messages()[:OPENING])
            if is_present(raw := self.envelope.instructions):
                instructions = content.system_pieces(_instructions(b'{"content":%b}' % raw).content)
                pieces = clipped(instructions) + pieces
            self._opening = _first_and_last(pieces)
        return self._opening

    def messages_holding(self, digests: int) -> int:
        totals = list(accumulate(array("I", self.digested.sizes), initial=0))
        count = min(bisect_left(totals, digests * DIGEST_SIZE), len(totals) - 1)
        return count + is_present(self.envelope.instructions)

    def reply_without_ids(self, reply: bytes, digests_after: int) -> int:
        from_end, after = self._totals_from_end(self.digested.count), digests_after * DIGEST_SIZE
        count = bisect_left(from_end, after + len(reply)) + 1
        messages = self._last_messages(count)[: count - bisect_left(from_end, after + DIGEST_SIZE)]
        if not is_quick(*messages):
            return 0
        return content.hash_without_ids(reply, self.api.tool_calls(list(map(self.api.message, messages))))

    def has_tokens(self, count: int) -> bool:
        return (
            _reaches(self._last_pieces, count)
            or _reaches(self._latest_with_system(), count)
            or _reaches(self._all_pieces(), count)
        )

    def _all_pieces(self) -> Iterator[Piece]:
        yield from self.opening()
        # Messages that are this long and still hold next to no text are not worth more time.
        later = self.messages()[OPENING : OPENING + COUNTED_MESSAGES]
        yield from self._pieces(later[: bisect_left(list(accumulate(map(len, later))), COUNTED_BYTES)])

    def signature(self) -> int:
        if len(self.envelope.tools) > MIB:  # too many to name, so any change in them counts
            return xxh3_64_intdigest(self.envelope.tools, xxh3_64_intdigest(self.envelope.model))
        tools = _tools(self.envelope.tools) if is_present(self.envelope.tools) else []
        names = sorted((tool.function or tool).name or tool.type or "" for tool in tools)
        return xxh3_64_intdigest(b"%b %b" % (self.envelope.model, " ".join(names).encode()))


def _reaches(pieces: Iterable[Piece], tokens: int) -> bool:
    """A CJK character counts as a token, and any other as a quarter."""
    wide = narrow = 0
    for _, text in pieces:
        rest, found = _WIDE.subn("", text[: 4 * tokens])
        wide, narrow = wide + found, narrow + len(rest)
        if wide + math.ceil(narrow / 4) >= tokens:
            return True
    return False
