"""Digests a request's messages. Each is remembered by a hash of its bytes, and is then not parsed again."""

from array import array
from itertools import repeat
from operator import itemgetter
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import exact
from agenthint_proxy.apis.base import Api
from agenthint_proxy.apis.decoding import QUICK_BYTES, is_slow
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.apis.pacing import leave_loop, pace
from agenthint_proxy.config.keys import MIB
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, Piece, history_of
from agenthint_proxy.facts.outline import HASH_SIZE
from agenthint_proxy.facts.recent import Recent

REMEMBERED_BYTES = 8 * MIB  # some 58,000 messages; forgetting only costs time
RECORD_OVERHEAD_BYTES = 120
PIECES_PER_MESSAGE = 2  # on average, at the limit on messages
AT_ONCE = 4096  # messages hashed and looked up in one step

Record = bytes
"""What is remembered of a message: its exact digest, the lifetime that its cache markers ask for, its layout,
a digest if it is system text, and its history. One string takes less than half the memory of a struct."""

_exact, _lifetime, _layout, _system, _history = map(
    itemgetter, (slice(4), slice(4, 8), slice(8, 11), slice(11, 19), slice(19, None))
)
_NO_EXACT, _NO_SYSTEM = bytes(HASH_SIZE), bytes(DIGEST_SIZE)


def _record(exact_digest: bytes, lifetime_s: int, layout: bytes, digests: bytes) -> Record:
    """System text is no part of the history."""
    head = exact_digest + lifetime_s.to_bytes(4) + layout
    return head + (digests if digests[:1] == SYSTEM else _NO_SYSTEM + digests)


def opening_system(records: list[Record]) -> bytes:
    """The digests of the system text that comes before any history."""
    system = b""
    for record in records:
        if _history(record):
            break
        system += _system(record).removeprefix(_NO_SYSTEM)
    return system


class Digested(Struct, gc=False):
    """What a request's messages read as, from the first up to some point."""

    system: bytes = b""
    history: bytes = b""
    sizes: bytes = b""
    """An array of unsigned ints: how many bytes of the history each message gave."""
    exact: bytes = b""
    """A digest of each message; see `facts/outline.py`."""
    lifetime_s: int = 0
    layouts: bytes = b""
    """Of each message; see `exact.digest`."""

    @property
    def lacks_exact_digest(self) -> bool:
        return _NO_EXACT[0] in self.exact[::HASH_SIZE]

    def followed_by(self, records: list[Record]) -> "Digested":
        histories = list(map(_history, records))
        return Digested(
            self.system,
            self.history + b"".join(histories),
            self.sizes + array("I", map(len, histories)).tobytes(),
            self.exact + b"".join(map(_exact, records)),
            exact.shortest([self.lifetime_s, *map(int.from_bytes, set(map(_lifetime, records)))]),
            self.layouts + b"".join(map(_layout, records)),
        )


def new_records() -> Recent[Record]:
    """Digesters of several APIs may share them, and so one bound on their memory."""
    return Recent(REMEMBERED_BYTES, lambda record: RECORD_OVERHEAD_BYTES + len(record))


class Digester:
    def __init__(
        self, api: Api[Any], max_messages: int, records: Recent[Record], on_fault: FaultHandler
    ) -> None:
        """`on_fault` hears of a failure that costs only a message's exact digest."""
        self._api, self._on_fault = api, on_fault
        self.max_history_bytes = max_messages * PIECES_PER_MESSAGE * DIGEST_SIZE
        self._records, self._seed = records, xxh3_64_intdigest(api.name.encode())

    def _recall(self, messages: list[Raw]) -> list[Record | None]:
        return self._records.get_each(map(xxh3_64_intdigest, messages, repeat(self._seed)))

    def remembers(self, messages: list[Raw]) -> bool:
        return all(self._recall(messages))

    def records_of(self, messages: list[Raw]) -> list[Record]:
        """It parses only those that it does not remember, and gives up once there is too much history."""
        records: list[Record] = []
        room = self.max_history_bytes
        for start in range(0, len(messages), AT_ONCE):
            some = messages[start : start + AT_ONCE]
            for raw, record in zip(some, self._recall(some), strict=True):
                records.append(record := record or self.parse(raw)[0])
                if (room := room - len(_history(record))) < 0:
                    raise TooLarge
            pace()
        return records

    def parse(self, raw: Raw) -> tuple[Record, list[Piece]]:
        if len(raw) > QUICK_BYTES and is_slow([raw]):
            leave_loop()
        message = self._api.message(raw)
        pieces = self._api.pieces([message])
        try:
            exact_digest, lifetime_s, layout = exact.digest(self._api.rendered, message, pieces)
        except Exception as error:
            self._on_fault(error)
            exact_digest, lifetime_s, layout = _NO_EXACT, 0, bytes(exact.LAYOUT_SIZE)
        record = _record(exact_digest, lifetime_s, layout, history_of(pieces))
        self._records.put(xxh3_64_intdigest(raw, self._seed), record)
        pace()
        return record, pieces
