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
from agenthint_proxy.facts.outline import INSTRUCTS, count_leading

SYSTEM_MESSAGES = 8  # `Prompt.system` covers no more. It is stored, so this is a part of the store's format

MessageDigests = bytes
"""What `exact.describe` gives, then a digest if the message is system text, and then its history.

One string takes less than half the memory of a struct, and very many are remembered."""

FIXED_BYTES = exact.DESCRIPTION_SIZE + DIGEST_SIZE
_NO_DESCRIPTION, _NO_SYSTEM = bytes(exact.DESCRIPTION_SIZE), bytes(DIGEST_SIZE)
_description = itemgetter(slice(exact.DESCRIPTION_SIZE))
_system = itemgetter(slice(exact.DESCRIPTION_SIZE, FIXED_BYTES))
_history = itemgetter(slice(FIXED_BYTES, None))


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
    count: int = 0
    history: bytes = b""
    sizes: bytes = b""
    """An array of unsigned ints: how many bytes of the history each message gave."""
    descriptions: bytes = b""
    """See `exact.describe`."""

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
        """How many system messages open the list."""
        return count_leading(exact.kinds_in(self.descriptions))

    @property
    def lacks_description(self) -> bool:
        return _NO_DESCRIPTION[0] in exact.kinds_in(self.descriptions)

    def followed_by(self, messages: list[MessageDigests]) -> "Digested":
        histories = list(map(_history, messages))
        return Digested(
            self.system,
            self.leading_hash,
            self.count + len(messages),
            b"".join([self.history, *histories]),
            self.sizes + array("I", map(len, histories)).tobytes(),
            b"".join([self.descriptions, *map(_description, messages)]),
        )
