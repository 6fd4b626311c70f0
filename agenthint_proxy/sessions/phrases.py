"""Digests of phrases, which show that one text quotes another.

A phrase is a run of text between the characters that transcripts use as labels and quoting, so
it survives being set into `[User]: ...`, XML, JSON or a Python repr.
"""

import re

from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts.history import ends_of

MIN_LENGTH, MAX_LENGTH = 10, 80
OPENING = 320
EDGE = 1500

_PHRASE = re.compile(rf"""[^\s\\:"'<>\[\]=][^\n\\:"'<>\[\]=]{{{MIN_LENGTH - 1},}}""")


def mark(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 4  # 60 bits make the smallest int that is enough


def _phrases(text: str) -> list[str]:
    return _PHRASE.findall(text.replace("\\n", "\n"))


def _marks(phrases: list[str]) -> tuple[int, ...]:
    return tuple([mark(phrase[:MAX_LENGTH].rstrip()) for phrase in phrases])


def all_marks(text: str, limit: int) -> tuple[int, ...]:
    """Every phrase in the first and last `limit` characters."""
    return _marks(_phrases(ends_of(text, limit)))


def opening_mark(text: str) -> tuple[int, ...]:
    """The first phrase, which also outlasts truncation."""
    found = _PHRASE.search(text[:OPENING].replace("\\n", "\n"))
    return _marks([found[0]]) if found else ()


def telling_marks(text: str, count: int) -> tuple[int, ...]:
    """Up to `count` phrases of prose, spread over both ends. Headings are left out: templates share them."""
    prose = [
        phrase
        for phrase in _phrases(ends_of(text, EDGE))
        if phrase[0] != "#" and (" " in phrase or not phrase.isascii())
    ]
    if len(prose) > count:
        prose = [prose[at * len(prose) // count] for at in range(count)]
    return tuple(dict.fromkeys(_marks(prose)))
