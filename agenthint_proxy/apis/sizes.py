"""The limits on what is parsed, and what is quick enough to parse on the event loop.

The JSON decoder keeps the GIL for the whole of a call, even in a thread. These limits are checked before
it is called, and keep its longest call short.
"""

from math import inf

from msgspec import Raw

from agenthint_proxy.apis import media
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.facts.amounts import KIB, MIB

LARGE_BYTES = 4 * MIB  # a larger body is handled in threads and slices, so that other streams keep flowing
MAX_TEXT_BYTES = 20 * MIB  # 16 MB of text, and the JSON around it
MAX_VALUES = 1 << 20
MAX_CONTAINERS = 1 << 18  # objects and arrays, which take far longer to build than other values
ALWAYS_QUICK_BYTES, QUICK_BYTES, QUICK_COMMAS = 32 * KIB, 256 * KIB, 6000
SCAN_BYTES = 64 * KIB  # a large document is scanned in such slices, and the event loop runs between them

_NOT_COUNTED = bytes(set(range(256)) - set(b",[{"))
_NOT_STRUCTURE = _NOT_COUNTED.replace(b'"', b"")


def is_quick(*documents: bytes | Raw) -> bool:
    """Whether they are read in a few milliseconds, whatever they hold."""
    size = sum(map(len, documents))
    return size <= ALWAYS_QUICK_BYTES or (
        size <= QUICK_BYTES and b"".join(documents).count(b",") <= QUICK_COMMAS
    )


def check_text_size(request: bytes) -> None:
    """Raises TooLarge. Images and files do not count, as they are hashed and never decoded."""
    if len(request) > MAX_TEXT_BYTES and len(request) - sum(media.sizes_in(request)) > MAX_TEXT_BYTES:
        raise TooLarge


def check_values(document: bytes | Raw, max_containers: int) -> None:
    """Raises TooLarge. It counts the commas and opening brackets that stand outside strings."""
    # Most are within the limits even with those inside strings, which take three times as long to tell apart.
    at_most = len(bytes(document).translate(None, _NOT_COUNTED)) if len(document) <= MAX_TEXT_BYTES else inf
    if at_most <= min(max_containers, MAX_VALUES):
        return
    commas = containers = 0
    view, in_string, escape = memoryview(document), False, b""
    for at in range(0, len(view), SCAN_BYTES):
        piece = escape + view[at : at + SCAN_BYTES]
        if in_string and b'"' not in piece and not piece.endswith(b"\\"):  # within an image, say
            escape = b""
            continue
        piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.translate(None, _NOT_STRUCTURE).split(b'"')
        structure = b"".join(runs[in_string::2])
        in_string ^= len(runs) % 2 == 0
        commas += (found := structure.count(b","))
        containers += len(structure) - found
        if commas > MAX_VALUES or containers > max_containers:
            raise TooLarge
