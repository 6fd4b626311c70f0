"""A prompt, reduced to what shows its size and how far it begins like another. It holds only hashes."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Raw
from xxhash import xxh3_64_intdigest

SHORTEST_STRETCH, STRETCHES_PER_DOUBLING = 256, 16
OPENING_PARTS = 4  # the tools, the system prompt and a task are what sessions share, so each ends a stretch
MEDIA_SAMPLE, MEDIA_KEPT = 4096, 32  # a megabyte of image then counts for about 2,000 tokens

_ENCODED = re.compile(rb"(?:[A-Za-z0-9+]|\\?/){128}")


class Shape(NamedTuple):
    stretches: tuple[tuple[int, int], ...] = ()
    """For each: a hash of the prompt up to its end, and its own bytes."""
    size: int = 0
    """In bytes. What lies past the last stretch is taken as the prompt's own."""
    continues: bool = False
    """The server holds the earlier part of the conversation, and this is only what is added to it."""


def shape_of(parts: Sequence[bytes | Raw], model: int = 0, continues: bool = False) -> Shape:
    """`parts` are the prompt's tools, instructions and messages, in the order in which a model reads them."""
    text = memoryview(_without_media(b"".join(parts)))
    ends, end = set(accumulate(map(len, parts[:OPENING_PARTS]))), 0
    while end < len(text):
        ends.add(end := end + max(SHORTEST_STRETCH, end // STRETCHES_PER_DOUBLING))
    stretches, start, digest = [], 0, model
    for end in sorted(ends):
        if start < end <= len(text):
            digest = xxh3_64_intdigest(text[start:end], digest)
            stretches.append((digest, end - start))
            start = end
    return Shape(tuple(stretches), len(text), continues)


def _without_media(text: bytes) -> bytes:
    """An image or a sound takes far fewer tokens than text of its length."""
    if b"base64" not in text and b"input_audio" not in text:
        return text
    return b"".join(
        text[at : at + (MEDIA_KEPT if _ENCODED.match(text, at) else MEDIA_SAMPLE)]
        for at in range(0, len(text), MEDIA_SAMPLE)
    )
