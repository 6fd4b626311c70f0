"""A prompt or a reply that is not made of messages, and the hashes of its beginnings.

Text is taken as UTF-8, and token ids as decimal numbers with a comma after each. The hashes are
stored, so how one is made is a part of the store's format.
"""

import re
from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts import reasoning

BLOCK = 4096
STEPS = (BLOCK, 64, 1)
"""The end of an earlier prompt is searched for in steps of these many bytes, coarse to fine."""

# Where a prompt meets its reply, chat templates add and drop spaces and the tags around reasoning.
JOINT = rb"(?:\s|%b){0,16}" % "|".join(reasoning.TAGS).encode()
_JOINT = re.compile(JOINT)


class Bytes(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


class Prefix(Struct, frozen=True, gc=False, array_like=True):
    """Stands for the first `length` bytes of a text."""

    length: int
    hashes: tuple[int, int, int]
    """Of the text up to `length`, rounded down to each of `STEPS`."""

    @property
    def exact(self) -> int:
        return self.hashes[-1]


def extend_chain(chain: list[int], data: Bytes) -> None:
    """`chain[n]` stands for the first `n` blocks. This adds the whole blocks that it lacks."""
    for start in range((len(chain) - 1) * BLOCK, len(data) - BLOCK + 1, BLOCK):
        chain.append(xxh3_64_intdigest(data[start : start + BLOCK], chain[-1]))


def without_joint(reply: bytes) -> bytes:
    joint = _JOINT.match(reply)
    return reply[joint.end() :] if joint else reply


class FlatText:
    def __init__(self, data: Bytes, chain: list[int] | None = None) -> None:
        self.data, self.length, self._chain = data, len(data), chain or [0]
        extend_chain(self._chain, data)

    def hashes_at(self, ends: Iterable[int]) -> list[int]:
        """The hash of the text up to each of these places."""
        hashes, start, block = [], -1, b""
        for end in ends:
            number, rest = divmod(end, BLOCK)
            if rest and start != end - rest:
                start = end - rest
                block = self.data[start : start + BLOCK]
            seed = self._chain[number]
            hashes.append(xxh3_64_intdigest(block[:rest], seed) if rest else seed)
        return hashes

    def prefix(self, length: int) -> Prefix:
        coarse, fine, exact = self.hashes_at([length - length % step for step in STEPS])
        return Prefix(length, (coarse, fine, exact))

    def whole(self) -> Prefix:
        return self.prefix(self.length)

    def starts_with(self, prefix: Prefix) -> bool:
        return prefix.length <= self.length and self.hashes_at([prefix.length]) == [prefix.exact]

    def after(self, length: int) -> "FlatText":
        """What follows a prompt of this length, from where its reply would begin."""
        return FlatText(without_joint(self.data[length:]))
