"""The header's value: compact JSON in unpadded base64url, within a size budget."""

import base64
import re
from collections.abc import Iterable

import orjson

from agenthint_proxy.facts.document import Document

HEADER = "X-Agent-Hint"
BUDGET = 4096


def from_json(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def to_json(value: str) -> bytes:
    return base64.urlsafe_b64decode(value + "==")


def encode(document: Document, shedding: Iterable[str] = (), budget: int = BUDGET) -> str | None:
    """Drop whole groups, in the given order, until the value fits. None when it never does."""
    order = iter(shedding)
    while len(value := from_json(orjson.dumps(document))) > budget:
        if (group := next(order, None)) is None:
            return None
        document = {name: members for name, members in document.items() if name != group}
    return value


def decode(value: str) -> Document:
    """Raises ValueError, with the reason."""
    if not re.fullmatch(r"[\w+/-]+=*", value, re.ASCII):
        raise ValueError("it is not base64url")
    try:
        document = orjson.loads(to_json(value))
    except ValueError:
        raise ValueError("it does not hold JSON; it may be cut short") from None
    if not isinstance(document, dict):
        raise ValueError("it does not hold a JSON object")
    return document
