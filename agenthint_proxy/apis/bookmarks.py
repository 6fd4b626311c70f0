"""Remembers where the known beginning of a request's messages ends. Only digests and offsets are kept."""

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis.digests import Digested
from agenthint_proxy.apis.pacing import pace
from agenthint_proxy.facts.recent import Recent

STRIDE, WINDOW = 8192, 256
WORTH_SKIPPING = 2 * STRIDE
MAX_START = 4 << 20  # the messages are looked for only this far into a body
BLOCK = 8  # a bookmark moves by so many messages at a time
LATEST = 3  # and stays at least so far from the end, where clients still change them
OVERHEAD_BYTES = 500


def count_settled(messages: list[Raw]) -> int:
    """How many of them a bookmark may pass. The others are the latest."""
    return max(0, len(messages) - LATEST) // BLOCK * BLOCK


class Bookmark(Struct, gc=False):
    """A body's bytes from `start` to `end`, whose hash is `digest`, were its first `count` messages."""

    start: int
    end: int
    count: int
    digested: Digested
    digest: int
    opens_slowly: bool
    """The first few of them take too long to parse on the event loop."""

    def size(self) -> int:
        return (
            OVERHEAD_BYTES + len(self.digested.history) + len(self.digested.exact) + len(self.digested.sizes)
        )


def _key(body: bytes, offset: int) -> int:
    offset -= offset % STRIDE
    return xxh3_64_intdigest(body[offset - WINDOW : offset], offset)


def _digest(body: bytes, start: int, end: int) -> int:
    return xxh3_64_intdigest(memoryview(body)[start:end])


class Bookmarks:
    """Filed under a window of bytes shortly before their end, so a body finds its own with no parsing."""

    def __init__(self, capacity_bytes: int) -> None:
        self._by_window: Recent[Bookmark] = Recent(capacity_bytes, Bookmark.size)

    def find(self, body: bytes) -> Bookmark | None:
        for offset in range(len(body), STRIDE, -STRIDE):
            if bookmark := self._by_window.get(_key(body, offset)):
                return bookmark if _digest(body, bookmark.start, bookmark.end) == bookmark.digest else None
        return None

    def advance(
        self, body: bytes, bookmark: Bookmark, messages: list[Raw], digested: Digested, opens_slowly: bool
    ) -> None:
        """Move it past these next messages, which may be the first. `digested` covers all up to there."""
        first = memoryview(messages[0])[:WINDOW]
        start = bookmark.start if bookmark.count else body.find(first, 0, MAX_START)
        end = bookmark.end if bookmark.count else start
        for message in messages:
            at = body.find(b"{", end)
            # They do not line up if they came from a repaired copy, or if the first occurs twice.
            if start < 0 or body[end:at].strip() != b"," * (end > start) or not body.startswith(message, at):
                return
            end = at + len(message)
        pace()
        if bookmark.count:
            self._by_window.drop(_key(body, bookmark.end))
        if end - start > WORTH_SKIPPING:
            count = bookmark.count + len(messages)
            moved = Bookmark(start, end, count, digested, _digest(body, start, end), opens_slowly)
            self._by_window.put(_key(body, end), moved)
