"""A conversation's history, reduced to digests.

A conversation is a sequence of *pieces*: a user's text, the model's text, a tool call, its result.
Each piece becomes an eight-byte *digest*, one byte for its kind and seven of hash, and a *history*
is those digests joined. Prefix tests and searches on histories are then plain bytes operations.

Digests are stored, so what goes into one is a part of the store's format.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable

from xxhash import xxh3_64_digest

DIGEST_SIZE = 8
UNIQUE_ID_LENGTH = 20

SYSTEM = b"s"
HUMAN = b"h"  # text in the user's role, which a person or the agent may have written
MEDIA = b"m"
RESULT = b"r"
TEXT = b"t"  # the model's
CALL = b"c"  # a tool call, known by id, name and arguments
UNIQUE_CALL = b"C"  # a tool call whose id alone is unique
RESPONSE = b"i"  # a Responses id

FROM_MODEL = TEXT + CALL + UNIQUE_CALL
FROM_AGENT = HUMAN + MEDIA + RESULT

_DIGEST: re.Pattern[bytes] = re.compile(b"." * DIGEST_SIZE, re.DOTALL)

Piece = tuple[bytes, str]


def history_of(pieces: Iterable[Piece]) -> bytes:
    history: list[bytes] = []
    for kind, text in pieces:
        history += kind, xxh3_64_digest(text.encode())[1:]
    return b"".join(history)


def digests_in(history: bytes) -> list[bytes]:
    return _DIGEST.findall(history)


def kinds_of(history: bytes) -> bytes:
    return history[::DIGEST_SIZE]


def last_reply_end(history: bytes) -> int:
    """Where the model's last words end; 0 when it has not spoken."""
    return len(kinds_of(history).rstrip(FROM_AGENT)) * DIGEST_SIZE


def last_reply_in(history: bytes) -> bytes:
    """The model's last words; empty when it has not spoken."""
    spoken = kinds_of(history).rstrip(FROM_AGENT)
    return history[len(spoken.rstrip(FROM_MODEL)) * DIGEST_SIZE : len(spoken) * DIGEST_SIZE]


def common_length(one: bytes, other: bytes, step: int = 1) -> int:
    """Of their beginnings, counted in steps of so many bytes."""
    view, ends = memoryview(other), range(step, min(len(one), len(other)) + 1, step)
    return bisect_left(ends, True, key=lambda end: not one.startswith(view[:end]))


def ends_of(text: str, limit: int) -> str:
    return text if len(text) <= 2 * limit else f"{text[:limit]}\n{text[-limit:]}"
