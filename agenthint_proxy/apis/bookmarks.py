"""Remembers where the known beginning of a request's messages ends. Only digests and offsets are kept."""

import re

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis.digests import Digested
from agenthint_proxy.apis.request_text import OPENING
from agenthint_proxy.apis.sizes import is_quick
from agenthint_proxy.facts.recent import Recent

STRIDE, WINDOW = 8192, 256
WORTH_SKIPPING = 2 * STRIDE
MAX_START = 4 << 20  # the messages are looked for only this far into a body
MESSAGES_PER_MOVE = 8
OVERHEAD_BYTES = 500

_COMMA = re.compile(rb"\s{0,64},\s{0,64}")


class Bookmark(Struct, gc=False):
    """A body's bytes from `start` to `end`, whose hash is `digest`, were the messages that are `digested`."""

    start: int
    end: int
    digested: Digested
    digest: int
    opens_quickly: bool
    """The first few of them may be parsed on the event loop."""

    def size(self) -> int:
        digested = self.digested
        return len(digested.history) + len(digested.sizes) + len(digested.descriptions)


AT_START = Bookmark(0, 0, Digested(), 0, True)


def _key(body: bytes, offset: int) -> int:
    offset -= offset % STRIDE
    return xxh3_64_intdigest(body[offset - WINDOW : offset], offset)


def _digest(body: bytes, start: int, end: int) -> int:
    return xxh3_64_intdigest(memoryview(body)[start:end])


class Bookmarks:
    """Kept under a window of bytes shortly before their end, so a body finds its own with no parsing."""

    def __init__(self, capacity_bytes: int) -> None:
        self._by_window: Recent[Bookmark] = Recent(capacity_bytes, Bookmark.size, OVERHEAD_BYTES)

    def find(self, body: bytes) -> Bookmark:
        for offset in range(len(body), STRIDE, -STRIDE):
            if bookmark := self._by_window.get(_key(body, offset)):
                return (
                    bookmark if _digest(body, bookmark.start, bookmark.end) == bookmark.digest else AT_START
                )
        return AT_START

    def advance(self, body: bytes, bookmark: Bookmark, later: list[Raw], digested: Digested) -> None:
        """Move it on through the `later` messages, until it covers all that are `digested`."""
        if (leading := digested.leading) == digested.count:  # the system text may go on
            return
        skipped = bookmark.digested.count
        messages, opening = (
            later[: digested.count - skipped],
            later[: max(0, max(OPENING, leading) - skipped)],
        )
        if bookmark is AT_START:
            start = at = body.find(memoryview(messages[0])[:WINDOW], 0, MAX_START)
            comma = _COMMA.match(body, start + len(messages[0]))
        else:
            start, comma = bookmark.start, _COMMA.match(body, bookmark.end)
            at = comma.end() if comma else -1
        # They do not line up if they came from a repaired copy, or if the first occurs twice.
        if at < 0 or not comma or not body.startswith(joined := comma[0].join(messages), at):
            return
        end = at + len(joined)
        if bookmark is not AT_START:
            self._by_window.drop(_key(body, bookmark.end))
        if end - start > WORTH_SKIPPING:
            opens_quickly = bookmark.opens_quickly and is_quick(*opening)
            moved = Bookmark(start, end, digested, _digest(body, start, end), opens_quickly)
            self._by_window.put(_key(body, end), moved)
