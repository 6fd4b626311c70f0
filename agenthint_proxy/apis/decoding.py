"""Typed JSON decoding, of documents that may be very large or not quite JSON."""

from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.pacing import SLICE_BYTES, pace
from agenthint_proxy.apis.repairs import repaired
from agenthint_proxy.apis.stepwise import SPLIT_AT_ONCE_BYTES, StepwiseDecoding, check_size, count_marks
from agenthint_proxy.config.keys import KIB, MIB

QUICK_BYTES, QUICK_VALUES = 32 * KIB, 4000  # values within either are parsed in a few milliseconds

Shape = TypeVar("Shape")


def first_byte(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1])


def is_present(value: Raw) -> bool:
    return len(value) > len(b"null") or bytes(value) not in (b"", b"null", b'""', b"[]", b"[ ]")


def is_slow(values: list[Raw]) -> bool:
    """Whether they may take too long to parse on the event loop."""
    size = sum(map(len, values))
    return size > QUICK_BYTES and (
        size > MIB or sum(count_marks(each, b",") for each in values) > QUICK_VALUES
    )


class Decoder(Generic[Shape]):
    def __init__(self, shape: type[Shape], is_shallow: bool = False) -> None:
        """A shallow shape leaves raw whatever may be nested, so far more of it is decoded in one step."""
        self._shape, self._decode, self._is_shallow = shape, msgspec.json.Decoder(shape).decode, is_shallow

    def __call__(self, data: bytes | Raw) -> Shape:
        """Raises Unreadable."""
        for _ in range(3):  # as it came, and after each kind of repair
            try:
                if len(data) <= (SPLIT_AT_ONCE_BYTES if self._is_shallow else SLICE_BYTES):
                    return self._decode(data)
                check_size(data)
                stepwise: Shape = StepwiseDecoding().decode(data, self._shape)
                return stepwise
            except (msgspec.ValidationError, RecursionError):
                break
            except ValueError:
                pace()
            if (mended := repaired(bytes(data))) is None:
                break
            data = mended
        raise Unreadable("unreadable")

    def each(self, payloads: list[bytes]) -> list[Shape]:
        """Every payload that fits the shape. Keep-alives and foreign events are passed over."""
        if sum(map(len, payloads)) <= SLICE_BYTES:
            try:
                return list(map(self._decode, payloads))
            except (ValueError, RecursionError):
                pass
        return [shape for payload in payloads if b"}" in payload for shape in self._if_readable(payload)]

    def _if_readable(self, payload: bytes) -> list[Shape]:
        try:
            return [self(payload)]
        except TooLarge:
            raise
        except Unreadable:
            return []
