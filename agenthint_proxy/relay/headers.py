"""Which headers belong to one connection, and so are not passed on."""

import re

from multidict import CIMultiDict, CIMultiDictProxy, istr

from agenthint_proxy.agents.declarations import ATTENDED_HEADER, KIND_HEADER, PARENT_HEADER, SESSION_HEADER

_UNWRITABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f\udc80-\udcff]")
_HOP_BY_HOP = (
    "Connection",
    "Keep-Alive",
    "Proxy-Authenticate",
    "Proxy-Authorization",
    "Proxy-Connection",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
)
LOCATIONS = istr("Location"), istr("Content-Location")
NOT_DOWNSTREAM = tuple(map(istr, _HOP_BY_HOP))
NOT_UPSTREAM = tuple(
    map(istr, (*_HOP_BY_HOP, "Host", "Expect", SESSION_HEADER, PARENT_HEADER, KIND_HEADER, ATTENDED_HEADER))
)


def end_to_end(headers: CIMultiDictProxy[str], dropped: tuple[istr, ...]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in dropped:
        kept.popall(name, None)
    for listed in headers.getall("Connection", ()):
        for option in listed.split(","):
            kept.popall(option.strip(), None)
    if not "".join(kept.values()).isprintable():
        return CIMultiDict((name, _writable(value)) for name, value in kept.items())
    return kept


def _writable(value: str) -> str:
    """aiohttp refuses control characters, and writes only UTF-8: it would drop the bytes of Latin-1 text."""
    return _UNWRITABLE.sub(lambda found: chr(ord(found[0]) & 0xFF) if found[0] > "\x7f" else " ", value)
