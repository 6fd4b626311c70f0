"""Digests a system text span by span, so that a later text shows where it differs, and in what way."""

import re
import string
from bisect import bisect_left
from itertools import takewhile

from xxhash import xxh3_64_digest

from agenthint_proxy.facts.outline import HASH_SIZE, NO_STAMP, span_bounds

MAX_CHARACTERS = 2_000_000  # a change further into the system text is found, but not its place
MARGIN = 64  # a value may begin before its span, or end after it
LONGEST_EXAMINED = 4000  # spans are longer only past half a million characters

_IN_VALUE = string.ascii_letters + "_-"
# Each pattern begins with one of a few characters, which the search skips to quickly.
_VALUE = re.compile(r"[0-9][\w-]*(?:[.,:][0-9][\w-]*)*", re.ASCII)
_CALENDAR = re.compile(
    r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|AM|PM|Jan(?:uary)?|Feb(?:ruary)?"
    r"|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|(?:Sep|Nov|Dec)(?:t?ember)?|Oct(?:ober)?)\b"
)
_STAMP = re.compile(
    r"""[0-9](?:
        [0-9]?:[0-9]{2}                                         # a time
      | [0-9]{0,3}[-/][0-9]{1,2}[-/][0-9]                       # a date in figures
      | [0-9]?(?:st|nd|rd|th)?,?\ (?:[A-Za-z]{3,9},?\ )?20[0-9]{2}  # or in words
      | [0-9a-f-]{9}                                            # a Unix time, or a long id
    )(?:[0-9a-f]|[-+:.,/T\ ]{1,2}[0-9]){0,32}""",
    re.VERBOSE,
)


_BOUNDS = list(takewhile(lambda bounds: bounds[0] < MAX_CHARACTERS, span_bounds()))
_STARTS, _SIZES = [start for start, _ in _BOUNDS], [end - start for start, end in _BOUNDS]
_LEADS = [min(start, MARGIN) for start in _STARTS]
_SLICES = [slice(max(0, start - MARGIN), end + 2 * MARGIN) for start, end in _BOUNDS]


def windows(text: str) -> list[tuple[str, int, int]]:
    """Each span with the text around it: that window, where the span begins in it, and the span's size."""
    around = map(text.__getitem__, _SLICES[: bisect_left(_STARTS, len(text))])
    return list(zip(around, _LEADS, _SIZES, strict=False))


def digest(window: str, lead: int, size: int) -> bytes:
    """See `facts.outline.Span`."""
    exact = xxh3_64_digest(window[lead : lead + size].encode())[:HASH_SIZE]
    if size > LONGEST_EXAMINED or len(between := _VALUE.split(window)) == 1:
        return exact + exact[:2] + NO_STAMP
    # It is cut after the values are taken out, so that a value which grows longer moves nothing.
    wording = "0".join([words.rstrip(_IN_VALUE) for words in between[:-1]] + between[-1:])
    wording = _CALENDAR.sub("0", wording)[: lead + size]
    stamp = _STAMP.search(window, max(0, lead - MARGIN // 2))
    stamped = xxh3_64_digest(stamp[0].encode())[:2] if stamp and stamp.start() < lead + size else NO_STAMP
    return exact + xxh3_64_digest(wording.encode())[:2] + stamped
