"""Decodes a large JSON document in short steps, and within a bound on the memory that its values take.

The decoder keeps the GIL for a whole call, and can make fifty bytes of objects from one of input.
Here it is only asked to pass over a large value, which is quick and builds nothing. Objects and
arrays are taken apart that way until their members are small. What is never built, such as an
image or log probabilities, costs nothing.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.pacing import SLICE_BYTES, leave_loop, pace
from agenthint_proxy.config.keys import KIB, LARGE_BYTES, MIB

# Values are counted without parsing, by their marks: commas, opening brackets and backslashes.
MAX_MARKS = 4_000_000  # in a document
MAX_ELEMENTS = 1 << 20  # in an array, counted by commas
SPLIT_AT_ONCE_BYTES = 2 * MAX_ELEMENTS  # so few bytes cannot hold too many elements
MAX_BUILT_BYTES = 24 * MIB
BYTES_PER_MARK = 64
MAX_UNTYPED_MARKS = 100_000  # in a value that has no shape to take it apart by
MAX_DEPTH = 12  # each level passes over its bytes again
SHORT_ARRAY = 128
SMALL_BYTES = 16 * KIB  # such a value is decoded whole

_MARKS = b",[{\\"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b",[{"))
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")
_PAST_16_BITS = b"\xf0", b"\xf1", b"\xf2", b"\xf3", b"\xf4", b"\\ud", b"\\uD"  # how such a character begins
_ArrayStart = msgspec.defstruct(
    "_ArrayStart", [(f"element_{at}", Raw, Raw()) for at in range(SHORT_ARRAY + 1)], array_like=True
)


@cache
def _decoder(shape: Any) -> Callable[[bytes | Raw], Any]:
    return msgspec.json.Decoder(shape).decode


@cache
def _outline(shape: type[Struct]) -> tuple[Any, list[tuple[str, Any, bool]]]:
    """The struct with every member left raw, and each member's name, shape and need to be there."""
    fields = msgspec.structs.fields(shape)
    raw = [(each.name, Raw, msgspec.field(default=Raw(), name=each.encode_name)) for each in fields]
    return msgspec.defstruct("Outline", raw), [(each.name, each.type, each.required) for each in fields]


def _slices(data: bytes | Raw) -> Iterator[bytes]:
    view = memoryview(data)
    for at in range(0, len(view), SLICE_BYTES):
        yield bytes(view[at : at + SLICE_BYTES + 3])  # with enough to tell an escape at its end
        pace()


def count_marks(data: bytes | Raw, marks: bytes = _MARKS) -> int:
    # Finding is many times quicker than counting, and passes over an image at once.
    return sum(piece.count(mark) for piece in _slices(data) for mark in marks if mark in piece)


def _width(data: bytes | Raw) -> int:
    """At most so many bytes for each character, as Python keeps a whole text as wide as its widest."""
    width = 1
    for piece in _slices(data):
        if not piece.isascii() or (b"\\" in piece and _WIDE_ESCAPE.search(piece)):
            if any(mark in piece for mark in _PAST_16_BITS):
                return 4
            width = 2
    return width


def _count_characters(text: bytes | Raw) -> int:
    """At most so many. Python's own JSON writes each one outside ASCII as six bytes."""
    return len(text) - 5 * sum(piece.count(b"\\u") - piece.count(b"\\\\u") for piece in _slices(text))


def check_size(document: bytes | Raw) -> None:
    """Raises TooLarge unless the decoder can pass over all of it quickly."""
    if len(document) > LARGE_BYTES and count_marks(document) > MAX_MARKS:
        raise TooLarge


class StepwiseDecoding:
    """Of one document. It gives what the decoder would, and raises its errors or TooLarge."""

    def __init__(self) -> None:
        self._objects = self._text = 0
        self._width = 1

    def decode(self, data: bytes | Raw, shape: Any, depth: int = 0) -> Any:
        pace()
        if shape is Raw:  # it is kept as it is, but tool arguments are made into text later
            self._spend(width * len(data) if (width := _width(data)) > 1 else 0)
            return data
        if len(data) <= SMALL_BYTES:
            self._spend(BYTES_PER_MARK * (1 + len(bytes(data).translate(None, _NOT_STRUCTURE))), text=data)
            return _decoder(shape)(data)
        first = next((piece.lstrip()[:1] for piece in _slices(data) if not piece.isspace()), b"")
        for option in get_args(shape) if get_origin(shape) in (Union, UnionType) else (shape,):
            if depth < MAX_DEPTH and first == b"[" and get_origin(option) is list:
                return self._array(data, get_args(option)[0], depth + 1)
            if (
                depth < MAX_DEPTH
                and first == b"{"
                and isinstance(option, type)
                and issubclass(option, Struct)
            ):
                return self._struct(data, option, depth + 1)
        marks = 0 if first == b'"' else count_marks(data)
        if marks > MAX_UNTYPED_MARKS:
            raise TooLarge
        self._spend(BYTES_PER_MARK * marks, text=data)
        return _decoder(shape)(data)

    def _struct(self, data: bytes | Raw, shape: type[Struct], depth: int) -> Struct:
        outline, fields = _outline(shape)
        members = {}
        for (name, member_shape, required), raw in zip(
            fields, msgspec.structs.astuple(_decoder(outline)(data)), strict=True
        ):
            if raw:
                members[name] = self.decode(raw, member_shape, depth)
            elif required:
                raise msgspec.ValidationError(name)
        return shape(**members)

    def _array(self, data: bytes | Raw, shape: Any, depth: int) -> list[Any]:
        if len(data) > SPLIT_AT_ONCE_BYTES and count_marks(data, b",") > MAX_ELEMENTS:
            # The commas may all be inside a few elements.
            elements = list(filter(None, msgspec.structs.astuple(_decoder(_ArrayStart)(data))))
            if len(elements) > SHORT_ARRAY:
                raise TooLarge
        else:
            elements = _decoder(list[Raw])(data)
            pace()
        if len(elements) * BYTES_PER_MARK > MAX_BUILT_BYTES:
            raise TooLarge
        return elements if shape is Raw else [self.decode(element, shape, depth) for element in elements]

    def _spend(self, objects: int, text: bytes | Raw = b"") -> None:
        self._width = max(self._width, _width(text))  # for all of it, as a message's texts are joined
        self._objects, self._text = (
            self._objects + objects,
            self._text + (_count_characters(text) if self._width > 1 else len(text)),
        )
        built = self._objects + self._text * self._width
        if built > MAX_BUILT_BYTES:
            raise TooLarge
        if built > LARGE_BYTES:
            leave_loop()
