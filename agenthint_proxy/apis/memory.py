"""What the reader remembers of earlier requests. Only digests and offsets; forgetting only costs time."""

from typing import Generic, TypeVar

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

STRIDE, WINDOW = 8192, 256
WORTH_SKIPPING = 2 * STRIDE

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps at least the `size` entries last used, in two generations. Safe to share between threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._young: dict[int, Value] = {}
        self._old: dict[int, Value] = {}

    def get(self, key: int) -> Value | None:
        value = self._young.get(key)
        if value is None and (value := self._old.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: int, value: Value) -> None:
        if len(self._young) >= self._size:
            self._old, self._young = self._young, {}
        self._young[key] = value

    def drop(self, key: int) -> None:
        self._young.pop(key, None)


class Bookmark(Struct, gc=False):
    """A body's bytes from `start` to `end` were its first `count` messages, which read as `digests`."""

    start: int
    end: int
    count: int
    digests: bytes
    digest: int


def _key(body: bytes, offset: int) -> int:
    offset -= offset % STRIDE
    return xxh3_64_intdigest(body[offset - WINDOW : offset], offset)


def _digest(body: bytes, start: int, end: int) -> int:
    return xxh3_64_intdigest(memoryview(body)[start:end])


class Bookmarks:
    """Filed under a window of bytes shortly before their end, so a body finds its own with no parsing."""

    def __init__(self, size: int) -> None:
        self._by_window: Recent[Bookmark] = Recent(size)

    def find(self, body: bytes) -> Bookmark | None:
        for offset in range(len(body), STRIDE, -STRIDE):
            if bookmark := self._by_window.get(_key(body, offset)):
                return bookmark if _digest(body, bookmark.start, bookmark.end) == bookmark.digest else None
        return None

    def advance(self, body: bytes, bookmark: Bookmark | None, messages: list[Raw], digests: bytes) -> None:
        """Move the bookmark, or a new one, past these next messages. `digests` covers all up to there."""
        start = bookmark.start if bookmark else body.find(messages[0])
        end = bookmark.end if bookmark else start
        for message in messages:
            at = body.find(b"{", end)
            # They do not line up if they came from a repaired copy, or if the first occurs twice.
            if start < 0 or body[end:at].strip() != b"," * (end > start) or not body.startswith(message, at):
                return
            end = at + len(message)
        if bookmark:
            self._by_window.drop(_key(body, bookmark.end))
        if end - start > WORTH_SKIPPING:
            count = len(messages) + (bookmark.count if bookmark else 0)
            self._by_window.put(
                _key(body, end), Bookmark(start, end, count, digests, _digest(body, start, end))
            )
