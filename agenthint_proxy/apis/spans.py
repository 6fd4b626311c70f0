"""Digests a system text span by span, so that a later text shows where it differs, and in what way."""

import re
import string

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from agenthint_proxy.apis.pacing import pace
from agenthint_proxy.facts.outline import HASH_SIZE, NO_STAMP, span_bounds
from agenthint_proxy.facts.recent import Recent

MARGIN = 64  # a value may begin before its span, or end after it
LONGEST_EXAMINED = 4000  # spans are longer only past half a million characters
REMEMBERED_SPANS = 4096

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


class Spans:
    """A text that changes at every call mostly keeps its spans, so those are remembered."""

    def __init__(self) -> None:
        self._known: Recent[bytes] = Recent(REMEMBERED_SPANS)

    def of(self, text: str) -> bytes:
        """See `Opening.spans`."""
        spans = []
        for start, end in span_bounds():
            if start >= len(text):
                break
            lead, size = min(start, MARGIN), end - start
            window = text[start - lead : end + 2 * MARGIN]
            key = xxh3_64_intdigest(window.encode(), start)
            if (span := self._known.get(key)) is None:
                self._known.put(key, span := _digest(window, lead, size))
                pace()
            spans.append(span)
        return b"".join(spans)


def _digest(window: str, lead: int, size: int) -> bytes:
    exact = xxh3_64_digest(window[lead : lead + size].encode())[:HASH_SIZE]
    if size > LONGEST_EXAMINED or len(between := _VALUE.split(window)) == 1:
        return exact + exact[:2] + NO_STAMP
    # It is cut after the values are taken out, so that a value which grows longer moves nothing.
    wording = "0".join([words.rstrip(_IN_VALUE) for words in between[:-1]] + between[-1:])
    wording = _CALENDAR.sub("0", wording)[: lead + size]
    stamp = _STAMP.search(window, max(0, lead - MARGIN // 2))
    stamped = xxh3_64_digest(stamp[0].encode())[:2] if stamp and stamp.start() < lead + size else NO_STAMP
    return exact + xxh3_64_digest(wording.encode())[:2] + stamped
