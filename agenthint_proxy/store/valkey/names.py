"""What sessions and their index keys are called in Valkey."""

from collections.abc import Iterable

from agenthint_proxy.hint.pi import wire_id
from agenthint_proxy.matching.index import Instructions
from agenthint_proxy.matching.keys import Key


def name_of(session_id: str) -> bytes:
    """A long id and the digest that stands for it on the wire have the same name."""
    return wire_id(session_id).encode()


def packed(keys: Iterable[Key] | Instructions) -> bytes:
    return b"".join([key if isinstance(key, bytes) else key.to_bytes(8) for key in keys])
