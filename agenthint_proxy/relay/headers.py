"""Which headers belong to one connection, and so are not passed on, and how the others are written."""

from collections.abc import Collection, Iterable

from multidict import CIMultiDict, istr

from agenthint_proxy.agents.declarations import ATTENDED_HEADER, KIND_HEADER, PARENT_HEADER, SESSION_HEADER
from agenthint_proxy.config.environment import TENANT_HEADER

_HOP_BY_HOP = (
    "Connection",
    "Keep-Alive",
    "Proxy-Authenticate",
    "Proxy-Authorization",
    "Proxy-Connection",
    "TE",
    "Transfer-Encoding",
    "Upgrade",
)
_OURS = SESSION_HEADER, PARENT_HEADER, KIND_HEADER, ATTENDED_HEADER, TENANT_HEADER
LOCATIONS = istr("Location"), istr("Content-Location")
NOT_DOWNSTREAM = tuple(map(istr, _HOP_BY_HOP))
NOT_UPSTREAM = tuple(map(istr, (*_HOP_BY_HOP, "Host", "Expect", "Trailer", *_OURS)))
NOT_TRAILING = tuple(map(istr, (*_HOP_BY_HOP, "Content-Length")))

_ANY_BYTES = "surrogateescape"  # with it, whatever is decoded is encoded to the same bytes


def as_text(raw: bytes) -> str:
    return raw.decode("utf-8", _ANY_BYTES)


def decode_headers(raw: Iterable[tuple[bytes, bytes]]) -> CIMultiDict[str]:
    return CIMultiDict(
        [(name.decode("utf-8", _ANY_BYTES), value.decode("utf-8", _ANY_BYTES)) for name, value in raw]
    )


def options_in(headers: CIMultiDict[str], name: str) -> set[str]:
    """The members of a header that is a list."""
    if name not in headers:
        return set()
    return {option.strip(" \t") for option in ",".join(headers.getall(name)).lower().split(",")}


def end_to_end(headers: CIMultiDict[str], dropped: tuple[istr, ...]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in filter(kept.__contains__, (*dropped, *options_in(headers, "Connection"))):
        del kept[name]
    return kept


def encode_head(first_line: str, headers: Collection[tuple[str, str]]) -> bytes:
    head = "\r\n".join([first_line, *map(": ".join, headers), "", ""]).encode("utf-8", _ANY_BYTES)
    if not head.count(b"\n") == head.count(b"\r") == len(headers) + 2:
        raise ValueError("a header holds a line break")
    return head


def as_chunk(data: bytes) -> bytes:
    """Nothing for no data, since an empty chunk would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: CIMultiDict[str] | None = None) -> bytes:
    return encode_head("0", end_to_end(trailers, NOT_TRAILING).items()) if trailers else b"0\r\n\r\n"
