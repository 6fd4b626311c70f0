"""Mends what real clients and servers emit against the JSON standard, and leaves every other byte alone."""

import codecs
import io
import re
from collections.abc import Iterator

from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.sizes import SCAN_BYTES

MAX_GROWTH_BYTES = 1 << 20

# These stand for an escaped backslash and an escaped quote. JSON allows neither byte anywhere.
_BACKSLASH, _QUOTE = b"\x00", b"\x01"
_HIGH, _LOW = rb"\\u[dD][89abAB]..", rb"\\u[dD][c-fC-F].."
_LONE_SURROGATE = re.compile(rb"\\u[dD](?:[89abAB]..(?!%b)|[c-fC-F]..(?<!%b.{6}))" % (_LOW, _HIGH))
_NOT_FINITE = re.compile(rb"NaN|-?Infinity")
_SUSPECT = re.compile(rb"\\u[dD]|NaN|Infinity|\xef\xbb\xbf")
# What may go on in the next slice: a word, an escape, or a pair of them.
_UNFINISHED = re.compile(rb"(?:N|NaN?|-|-?I[nfity]{0,7}|(?:%b)?(?:\\(?:u\w{0,3})?)?)\Z" % _HIGH)
_LONGEST_UNFINISHED = 11


def repaired(data: bytes) -> bytes | None:
    """With one kind of flaw mended. None when there is nothing to mend."""
    return _without_bad_tokens(data) or _without_stray_bytes(data)


def _without_bad_tokens(data: bytes) -> bytes | None:
    """Lone surrogates become U+FFFD, NaN and Infinity become null, and a byte-order mark goes."""
    if len(data) <= SCAN_BYTES and not _SUSPECT.search(data):
        return None
    result, in_string, changed = io.BytesIO(), False, data.startswith(codecs.BOM_UTF8)
    for piece in _masked_slices(data):
        mended = _LONE_SURROGATE.sub(rb"\\ufffd", piece)
        if b"NaN" in mended or b"Infinity" in mended:
            runs = mended.split(b'"')
            outside = slice(in_string, None, 2)
            if runs[outside]:
                runs[outside] = _NOT_FINITE.sub(b"null", b'"'.join(runs[outside])).split(b'"')
            mended = b'"'.join(runs)
        in_string ^= bool(mended.count(b'"') % 2)
        changed |= mended != piece
        result.write(mended.replace(_BACKSLASH, b"\\\\").replace(_QUOTE, b'\\"'))
    return result.getvalue() if changed else None


def _masked_slices(data: bytes) -> Iterator[bytes]:
    """In these every quote begins or ends a string, and every backslash begins an escape."""
    start, rest = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0, b""
    for at in range(start, len(data), SCAN_BYTES):
        piece = (rest + data[at : at + SCAN_BYTES]).replace(b"\\\\", _BACKSLASH).replace(b'\\"', _QUOTE)
        unfinished = _UNFINISHED.search(piece, max(0, len(piece) - _LONGEST_UNFINISHED))
        assert unfinished is not None  # it may be empty
        rest = unfinished[0]
        yield piece[: unfinished.start()]
    yield rest


def _without_stray_bytes(data: bytes) -> bytes | None:
    """Bytes that are not UTF-8 become U+FFFD, which is three times as long."""
    if data.isascii():
        return None
    result, decoder = io.BytesIO(), codecs.getincrementaldecoder("utf-8")("replace")
    for at in range(0, len(data), SCAN_BYTES):
        result.write(decoder.decode(data[at : at + SCAN_BYTES]).encode())
        if result.tell() - at > MAX_GROWTH_BYTES:
            raise TooLarge
    return None if result.getvalue() == data else result.getvalue()
