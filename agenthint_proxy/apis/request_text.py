"""A request's text, for the few decisions that digests cannot make. It is parsed only when asked for."""

import contextlib
import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from msgspec import Raw

from agenthint_proxy.apis import content
from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.decoding import is_present
from agenthint_proxy.apis.digests import Digested
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.sizes import is_quick
from agenthint_proxy.facts.amounts import KIB, MIB
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, TEXT, Piece, ends_of, last_reply_end
from agenthint_proxy.facts.lazy import lazy
from agenthint_proxy.facts.request import PromptText

ALWAYS_PARSED = 2  # messages, at the end
OPENING, LATEST, MAX_LATEST = 16, 10, 64  # messages
COUNTED_MESSAGES, COUNTED_BYTES = 4000, 32 * KIB  # past the opening, towards `has_tokens`
KEPT_CHARACTERS, KEPT_PIECES = 2 * MIB, 256  # of a message, and of a run of them

_WIDE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")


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


class RequestText(PromptText):
    def __init__(
        self, api: Api[Any], body: bytes, envelope: Envelope, digested: Digested, last_pieces: list[Piece]
    ) -> None:
        """`envelope` may lack the first messages. `digested` covers all, and `last_pieces` the last two."""
        self.api, self.body, self.envelope, self.digested = api, body, envelope, digested
        self._last_pieces = last_pieces
        self._ends_plainly = len(last_pieces) > 1 and SYSTEM not in (last_pieces[-2][0], last_pieces[-1][0])

    @lazy
    def messages(self) -> list[Raw]:
        is_whole = len(self.envelope.messages) == self.digested.count
        return (self.envelope if is_whole else self.api.open(self.body)).messages

    def parse_ahead(self) -> None:
        self.latest()
        self.opening()

    def _last_messages(self, count: int) -> list[Raw]:
        return (self.envelope.messages if count <= len(self.envelope.messages) else self.messages)[-count:]

    def _totals_from_end(self, messages: int) -> list[int]:
        """How many bytes of the history the last message gave, the last two, and so on."""
        return list(accumulate(memoryview(self.digested.sizes).cast("I")[: -messages - 1 : -1]))

    @lazy
    def count_since_reply(self) -> int:
        """How many messages follow the model's last words, up to `MAX_LATEST`. 0 if it has not spoken."""
        if not (replied := last_reply_end(self.digested.history)):
            return 0
        return bisect_right(self._totals_from_end(MAX_LATEST), len(self.digested.history) - replied)

    def count_before_latest(self) -> int:
        if (count := self.digested.count) <= LATEST:
            return 0
        return count - min(max(LATEST, self.count_since_reply + 1), MAX_LATEST, count)

    def _pieces(self, messages: list[Raw]) -> list[Piece]:
        """With no more than one message whole in memory."""
        pieces: list[Piece] = []
        for raw in messages:
            pieces += clipped(self.api.pieces(self.api.message(raw)))
        return pieces

    @lazy
    def _latest_with_system(self) -> list[Piece]:
        if (count := self.digested.count) <= ALWAYS_PARSED:
            return self._last_pieces
        messages = self._last_messages(count - self.count_before_latest())
        return self._pieces(messages[:-ALWAYS_PARSED]) + self._last_pieces

    @lazy
    def _latest(self) -> list[Piece]:
        return _first_and_last(_without_system(self._latest_with_system, self.digested.count <= LATEST))

    def latest(self) -> list[Piece]:
        return self._latest

    def last_two(self) -> list[Piece]:
        return (self._last_pieces if self._ends_plainly else self.latest())[-2:]

    def closing_order(self) -> str:
        last = [] if self._ends_plainly else self._latest_with_system[-2:]
        return last[1][1] if len(last) == 2 and (last[0][0], last[1][0]) == (TEXT, SYSTEM) else ""

    @lazy
    def _opening(self) -> list[Piece]:
        is_short = self.digested.count <= LATEST
        pieces = self._latest_with_system if is_short else self._pieces(self.messages[:OPENING])
        if is_present(raw := self.envelope.instructions):
            with contextlib.suppress(Unreadable):  # the provider will refuse them
                pieces = clipped(content.system_pieces(content.instructions_in(raw))) + pieces
        return _first_and_last(pieces)

    def opening(self) -> list[Piece]:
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
            or _reaches(self._latest_with_system, count)
            or _reaches(self._all_pieces(), count)
        )

    def _all_pieces(self) -> Iterator[Piece]:
        yield from self.opening()
        # Messages that are this long and still hold next to no text are not worth more time.
        later = self.messages[OPENING : OPENING + COUNTED_MESSAGES]
        yield from self._pieces(later[: bisect_left(list(accumulate(map(len, later))), COUNTED_BYTES)])

    def in_reading_order(self) -> Sequence[Raw]:
        return [self.envelope.tools, self.envelope.instructions, *self.messages]


def _reaches(pieces: Iterable[Piece], tokens: int) -> bool:
    """A CJK character counts as a token, and any other as a quarter."""
    wide = narrow = 0
    for _, text in pieces:
        rest, found = _WIDE.subn("", text[: 4 * tokens])
        wide, narrow = wide + found, narrow + len(rest)
        if wide + math.ceil(narrow / 4) >= tokens:
            return True
    return False
