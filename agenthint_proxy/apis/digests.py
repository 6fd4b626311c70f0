"""Digests a request's messages. Each is remembered by a hash of its bytes, and so is parsed only once."""

from array import array
from operator import attrgetter
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import exact
from agenthint_proxy.apis.base import Api
from agenthint_proxy.apis.decoding import QUICK_BYTES, is_slow
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.apis.pacing import leave_loop, pace
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, Piece, history_of
from agenthint_proxy.facts.recent import Recent

ENTRY_BYTES = 300  # what a remembered entry takes beside its contents
PIECES_PER_MESSAGE = 2  # on average, at the limit on messages
AT_ONCE = 4096  # messages hashed and looked up in one step


class Message(Struct, gc=False):
    history: bytes
    exact: bytes
    """See `facts/outline.py`. Empty if it could not be made."""
    lifetime_s: int
    """What its cache markers ask for."""
    system: bytes = b""
    """System text is no part of the history, so its digest stands here instead."""


class Digested(Struct, gc=False):
    """The same for a run of messages. `system` is only that of the messages which open a request."""

    history: bytes = b""
    exact: bytes = b""
    lifetime_s: int = 0
    system: bytes = b""
    sizes: bytes = b""
    """An array of unsigned ints: how many bytes of the history each message gave."""

    @property
    def size(self) -> int:
        return 2 * ENTRY_BYTES + len(self.history) + len(self.exact) + len(self.sizes)

    def followed_by(self, messages: list[Message]) -> "Digested":
        histories = list(map(_history, messages))
        return Digested(
            self.history + b"".join(histories),
            self.exact + b"".join(map(_exact, messages)),
            exact.shortest([self.lifetime_s, *map(_lifetime, messages)]),
            self.system,
            self.sizes + array("I", map(len, histories)).tobytes(),
        )


_history, _exact, _lifetime = attrgetter("history"), attrgetter("exact"), attrgetter("lifetime_s")


def opening_system(messages: list[Message]) -> bytes:
    """The digests of the system text that comes before any history."""
    lead = next((at for at, message in enumerate(messages) if message.history), len(messages))
    return b"".join([message.system for message in messages[:lead]])


class Digester:
    def __init__(self, api: Api[Any], max_messages: int, capacity_bytes: int, on_fault: FaultHandler) -> None:
        """`on_fault` hears of a failure that costs only a message's exact digest."""
        self._api, self._on_fault = api, on_fault
        self._max_history_bytes = max_messages * PIECES_PER_MESSAGE * DIGEST_SIZE
        self._known: Recent[Message] = Recent(capacity_bytes)

    def knows(self, messages: list[Raw]) -> bool:
        return all(self._known.get_each(map(xxh3_64_intdigest, messages)))

    def digest(self, messages: list[Raw]) -> list[Message]:
        """It parses only those that it does not remember."""
        digested: list[Message] = []
        size = 0
        for start in range(0, len(messages), AT_ONCE):
            some = messages[start : start + AT_ONCE]
            for raw, message in zip(some, self._known.get_each(map(xxh3_64_intdigest, some)), strict=True):
                digested.append(message := message or self.parse(raw)[0])
                if (size := size + len(message.history)) > self._max_history_bytes:
                    raise TooLarge
            pace()
        return digested

    def check_size(self, history: bytes) -> None:
        if len(history) > self._max_history_bytes:
            raise TooLarge

    def parse(self, raw: Raw) -> tuple[Message, list[Piece]]:
        if len(raw) > QUICK_BYTES and is_slow([raw]):
            leave_loop()
        parsed = self._api.message(raw)
        pieces = self._api.pieces([parsed])
        try:
            exactly, lifetime = exact.digest(self._api.rendered, parsed, pieces)
        except Exception as error:
            self._on_fault(error)
            exactly, lifetime = b"", 0
        digests = history_of(pieces)
        if digests[:1] == SYSTEM:
            message = Message(b"", exactly, lifetime, digests)
        else:
            message = Message(digests, exactly, lifetime)
        if exactly:
            self._known.put(xxh3_64_intdigest(raw), message, ENTRY_BYTES + len(digests))
        pace()
        return message, pieces
