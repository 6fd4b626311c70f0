"""What a request's messages read as: each by itself, and all together."""

from array import array
from operator import itemgetter
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import exact
from agenthint_proxy.apis.base import Api
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.facts.history import DIGEST_SIZE, SYSTEM, Piece, history_of
from agenthint_proxy.facts.outline import HASH_SIZE, INSTRUCTS, count_leading

SYSTEM_MESSAGES = 8  # `Prompt.system` covers no more. It is stored, so this is a part of the store's format

MessageDigests = bytes
"""What `exact.describe` gives, then a digest if the message is system text, and then its history.

One string takes less than half the memory of a struct, and very many are remembered."""

_exact, _lifetime, _layout, _system, _history = map(
    itemgetter, (slice(4), slice(4, 8), slice(8, 11), slice(11, 19), slice(19, None))
)
_NO_DESCRIPTION, _NO_SYSTEM = bytes(exact.DESCRIPTION_SIZE), bytes(DIGEST_SIZE)
FIXED_BYTES = len(_NO_DESCRIPTION + _NO_SYSTEM)


def read_messages(
    api: Api[Any], messages: list[Raw], on_fault: FaultHandler
) -> tuple[list[MessageDigests], list[list[Piece]]]:
    """Each one's digests and pieces. `on_fault` hears of a failure that costs only the exact digests."""
    decoded = api.message.all(messages)
    pieces = list(map(api.pieces, decoded))
    try:
        descriptions = exact.describe(api.rendered, decoded, pieces)
    except Exception as error:
        on_fault(error)
        descriptions = [_NO_DESCRIPTION] * len(messages)
    return [
        description + digests if digests[:1] == SYSTEM else description + _NO_SYSTEM + digests
        for description, digests in zip(descriptions, map(history_of, pieces), strict=True)
    ], pieces


class Digested(Struct, gc=False):
    """What a request's messages read as, from the first up to some point."""

    system: bytes = b""
    """The digests of the system text that comes before any history."""
    leading_hash: int = 0
    """Of the very bytes of the system messages that open the list."""
    history: bytes = b""
    sizes: bytes = b""
    """An array of unsigned ints: how many bytes of the history each message gave."""
    exact: bytes = b""
    """A digest of each message; see `facts/outline.py`."""
    lifetime_s: int = 0
    layouts: bytes = b""
    """Of each message; see `exact.describe`."""

    @classmethod
    def before(cls, messages: list[Raw], digests: list[MessageDigests]) -> "Digested":
        """The point before the first of a request's messages."""
        system, leading_hash = b"", 0
        for each in digests[:SYSTEM_MESSAGES]:
            if _history(each):
                break
            system += _system(each).removeprefix(_NO_SYSTEM)
        for raw, each in zip(messages, digests, strict=True):
            if not each.startswith(INSTRUCTS):
                break
            leading_hash = xxh3_64_intdigest(raw, leading_hash)
        return cls(system, leading_hash)

    @property
    def leading(self) -> int:
        return count_leading(self.exact)

    @property
    def count(self) -> int:
        return len(self.exact) // HASH_SIZE

    @property
    def lacks_exact_digest(self) -> bool:
        return _NO_DESCRIPTION[0] in self.exact[::HASH_SIZE]

    def followed_by(self, messages: list[MessageDigests]) -> "Digested":
        histories = list(map(_history, messages))
        return Digested(
            self.system,
            self.leading_hash,
            self.history + b"".join(histories),
            self.sizes + array("I", map(len, histories)).tobytes(),
            self.exact + b"".join(map(_exact, messages)),
            exact.shortest([self.lifetime_s, *map(int.from_bytes, set(map(_lifetime, messages)))]),
            self.layouts + b"".join(map(_layout, messages)),
        )
