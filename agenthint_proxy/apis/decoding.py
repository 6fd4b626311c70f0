"""Typed JSON decoding, of documents that may be very large or not quite JSON."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
import orjson
from msgspec import Raw

from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.repairs import repaired
from agenthint_proxy.apis.sizes import MAX_CONTAINERS, MAX_TEXT_BYTES, MAX_VALUES, QUICK_BYTES, check_values

Shape = TypeVar("Shape")


def first_byte(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1]) if value else b""


def is_present(value: Raw) -> bool:
    return len(value) > len(b"null") or bytes(value) not in (b"", b"null", b'""', b"[]", b"[ ]")


def as_text(value: Raw) -> str:
    """Its JSON."""
    if len(value) > MAX_TEXT_BYTES:
        raise TooLarge
    return str(value, "utf-8", "replace")


def respelled(document: str | bytes, sort_keys: bool = True) -> bytes | None:
    """One spelling for all that have the same value. None for what is not JSON."""
    try:
        return orjson.dumps(orjson.loads(document), option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None


def encoded_size(value: msgspec.Struct) -> int:
    return len(msgspec.msgpack.encode(value))


class Decoder(Generic[Shape]):
    def __init__(self, shape: type[Shape], *, of_request: bool = False, is_shallow: bool = False) -> None:
        """A shape `of_request` leaves media raw, and the request's text has been measured as a whole.

        A shallow shape also leaves raw whatever may be nested, so it builds no container.
        """
        self._decode, self._of_request = msgspec.json.Decoder(shape).decode, of_request
        self._decode_array: Callable[[bytes], list[Shape]] = msgspec.json.Decoder(list[shape]).decode  # type: ignore[valid-type]
        self._max_containers = MAX_VALUES if is_shallow else MAX_CONTAINERS
        self._too_short_to_count = 2 * self._max_containers

    def __call__(self, data: bytes | Raw) -> Shape:
        """Raises Unreadable."""
        if len(data) > self._too_short_to_count:
            if len(data) > MAX_TEXT_BYTES and not self._of_request:
                raise TooLarge
            check_values(data, self._max_containers)
        for _ in range(3):  # as it came, and after each kind of repair
            try:
                return self._decode(data)
            except (msgspec.ValidationError, RecursionError):
                break
            except ValueError:
                pass
            if (mended := repaired(bytes(data))) is None:
                break
            data = mended
        raise Unreadable("unreadable")

    def all(self, values: list[Raw]) -> list[Shape]:
        """As one by one, but a fifth quicker. Raises Unreadable."""
        if sum(map(len, values)) <= QUICK_BYTES:
            try:
                return self._decode_array(b"[%b]" % b",".join(values))
            except (ValueError, RecursionError):
                pass
        return list(map(self, values))

    def each(self, payloads: list[bytes]) -> list[Shape]:
        """Every payload that fits the shape. Keep-alives and foreign events are passed over."""
        if sum(map(len, payloads)) <= QUICK_BYTES:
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


_untyped: Decoder[Any] = Decoder(Any)


def untyped(value: Raw) -> Any:
    """None for a member that is absent."""
    return _untyped(value) if value else None
