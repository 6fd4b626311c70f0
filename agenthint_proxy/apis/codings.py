"""Inflates a copy of a compressed body, piece by piece and never past a limit."""

import io
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import brotli

from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.facts.amounts import KIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STEP_BYTES = 256 * KIB  # inflated at a time
MAX_FRAMES_PER_FEED = 4096  # each new frame copies the bytes after it


class _Frame(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Brotli:
    """Brotli has no second frame: bytes after its end are an error."""

    eof, unused_data = False, b""

    def __init__(self) -> None:
        self._decompressor = brotli.Decompressor()

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        return bytes(self._decompressor.process(data, output_buffer_limit=max_length))


def _deflate(first_byte: int) -> _Frame:
    """HTTP's "deflate" comes both with zlib's header and without."""
    return zlib.decompressobj(zlib.MAX_WBITS if first_byte & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS)


_FRAMES: dict[str, Callable[[int], _Frame]] = {
    "gzip": lambda _: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "deflate": _deflate,
    "br": lambda _: _Brotli(),
    "zstd": lambda _: zstd.ZstdDecompressor(),
}


class Inflater:
    def __init__(self, coding: str, limit: int) -> None:
        if coding not in _FRAMES:
            raise Unreadable("unknown_encoding")
        self._new_frame, self._room = _FRAMES[coding], limit
        self._frame: _Frame | None = None
        self.has_long_window = coding in ("br", "zstd")
        """It may keep megabytes of what it has inflated."""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """What the next bytes inflate to, a slice at a time."""
        frames = 0
        for at in range(0, len(data), STEP_BYTES):
            rest = data[at : at + STEP_BYTES]
            while rest:
                if self._frame is None or self._frame.eof:
                    self._frame, frames = self._new_frame(rest[0]), frames + 1
                if frames > MAX_FRAMES_PER_FEED:
                    raise TooLarge
                yield from self._inflate(self._frame, rest)
                rest = self._frame.unused_data

    def _inflate(self, frame: _Frame, data: bytes) -> Iterator[bytes]:
        while True:
            try:
                inflated = frame.decompress(data, STEP_BYTES)
            except (zlib.error, brotli.error, zstd.ZstdError):
                raise Unreadable("unreadable") from None
            self._room -= len(inflated)
            if self._room < 0:
                raise TooLarge
            yield inflated
            if frame.eof or len(inflated) < STEP_BYTES:
                return
            data = getattr(frame, "unconsumed_tail", b"")  # zlib hands back what the others keep


def inflated(body: bytes, content_encoding: str, limit: int) -> bytes:
    if not (inflater := inflater_for(content_encoding, limit)):
        return body
    result = io.BytesIO()  # it grows in place, where a join needs twice the memory
    result.writelines(inflater.feed(body))
    return result.getvalue()


def inflater_for(content_encoding: str, limit: int) -> Inflater | None:
    coding = content_encoding.strip().lower().removeprefix("x-")
    return None if coding in ("", "identity") else Inflater(coding, limit)
