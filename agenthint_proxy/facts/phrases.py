"""Hashes of phrases, which show that one text quotes another.

A phrase is a sentence, or less where one of the characters that transcripts use as labels and
quoting cuts it short. So it survives being set into `[User]: ...`, XML, JSON or a Python repr.

Phrase hashes are stored, so how one is made is a part of the store's format.
"""

import re
from collections.abc import Iterable
from itertools import filterfalse
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts.history import ends_of

MIN_LENGTH, MAX_LENGTH = 10, 80
MAX_LABEL_LENGTH = 24
HEAD_LENGTH = 320
SAMPLED_LENGTH = 1500  # at each end of a text
EDGE_LENGTH = 24
MAX_HEADING_WORDS = 6

Phrases = tuple[int, ...]
Item = TypeVar("Item")

_PHRASE = re.compile(rf"""[^\s\\:"'<>\[\]=][^\n\\:"'<>\[\]=]{{{MIN_LENGTH - 1},}}""")
_PHRASE_AND_COLON = re.compile(f"{_PHRASE.pattern}:?")
# What a template puts around a text that it does not quote. A search skips quickly to a leading set.
_WRAPPED = re.compile(r"[`,;)}](?:(?<=`)|(?<=[.?!].))")
_ESCAPED = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})")
_PLACEHOLDER = re.compile(r"\{\{? ?\w+ ?\}\}?")
_WIDE_STOP = re.compile("[\u3002\uff01\uff1f\uff1a]")


def phrase_hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 4  # 60 bits make the smallest int that is enough


def _hashes(phrases: Iterable[str]) -> Phrases:
    return tuple([phrase_hash(phrase.removesuffix(":")[:MAX_LENGTH].rstrip()) for phrase in phrases])


def _unescaped(text: str) -> str:
    """Text reads the same inside a JSON string as outside."""
    if "\\" not in text:
        return text
    return _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), text.replace("\\n", "\n"))


def _by_sentence(text: str) -> str:
    text = text.replace(". ", ".\n").replace("? ", "?\n").replace("! ", "!\n")
    return text if text.isascii() else _WIDE_STOP.sub(lambda stop: stop[0] + "\n", text)


def _is_prose(phrase: str) -> bool:
    """Templates share their headings, labels, tag names and keys."""
    is_label = phrase[0] == "#" or (phrase[-1] == ":" and len(phrase) <= MAX_LABEL_LENGTH)
    return not is_label and (" " in phrase.rstrip() or not phrase.isascii())


def all_phrases(text: str, limit: int) -> set[int]:
    """Every phrase in the first and last `limit` characters."""
    text = _unescaped(ends_of(text, limit))
    found = set(_PHRASE.findall(text))  # a store of format 1 holds phrases of several sentences
    if (sentences := _by_sentence(text)) != text:
        found.update(_PHRASE.findall(sentences))
    if _WRAPPED.search(text):
        found.update(_PHRASE.findall(_WRAPPED.sub("\n", sentences)))
    return set(_hashes(found))


def first_phrase(text: str) -> Phrases:
    """The first phrase of any sort, if there is one. It also outlasts truncation."""
    found = len(text) >= MIN_LENGTH and _PHRASE.search(_by_sentence(_unescaped(text[:HEAD_LENGTH])))
    return _hashes([found[0]]) if found else ()


def _prose(text: str, limit: int) -> list[str]:
    return list(filter(_is_prose, _PHRASE_AND_COLON.findall(_by_sentence(_unescaped(ends_of(text, limit))))))


def sample_phrases(text: str, count: int, limit: int = SAMPLED_LENGTH) -> Phrases:
    """Up to `count` phrases of prose, spread over the first and last `limit` characters."""
    if len(text) < MIN_LENGTH or not (prose := _prose(text, limit)):
        return ()
    return tuple(dict.fromkeys(_hashes(spread(prose, count))))


def spread(items: list[Item], count: int) -> list[Item]:
    return [items[at * len(items) // count] for at in range(count)] if len(items) > count else items


def _is_heading(phrase: str) -> bool:
    """It leads up to something, is bold, or is a few words that end in no stop."""
    phrase = phrase.rstrip()
    is_short = phrase.isascii() and len(phrase.split()) <= MAX_HEADING_WORDS and phrase[-1].isalpha()
    return is_short or phrase.endswith((":", "\uff1a", "**"))


def own_phrases(text: str, count: int) -> Phrases:
    """The same, of a text that may fill in a form: no headings, and the longest phrase of each stretch."""
    prose = _prose(text, SAMPLED_LENGTH)
    prose = list(filterfalse(_is_heading, prose)) or prose
    count = min(count, len(prose))
    stretches = [prose[at * len(prose) // count : (at + 1) * len(prose) // count] for at in range(count)]
    return tuple(dict.fromkeys(_hashes([max(stretch, key=len) for stretch in stretches])))


def edges_of_templates(text: str) -> Phrases:
    """How its sentences with placeholders begin and end, which filling them in leaves as it is."""
    if not _PLACEHOLDER.search(ends_of(text, SAMPLED_LENGTH)):
        return ()
    templates = map(_PLACEHOLDER.split, _prose(text, SAMPLED_LENGTH))
    return _edges([(parts[0], parts[-1]) for parts in templates if len(parts) > 1])


def edges_of_sentences(text: str) -> Phrases:
    return _edges([(each, each) for each in _prose(text, HEAD_LENGTH)])


def _edges(parts: list[tuple[str, str]]) -> Phrases:
    edges = [edge for head, tail in parts for edge in (head[:EDGE_LENGTH], tail.rstrip()[-EDGE_LENGTH:])]
    return tuple([phrase_hash(f"\n{edge}") for edge in edges if len(edge) == EDGE_LENGTH])


def first_words_hash(text: str) -> int:
    """A hash of all up to the end of the first phrase of prose. Texts from one template share it."""
    head = _by_sentence(text[:HEAD_LENGTH])
    end = next((found.end() for found in _PHRASE_AND_COLON.finditer(head) if _is_prose(found[0])), len(head))
    return phrase_hash(head[:end])
