"""What a call says of itself in the headers that `labelHeaders` names, such as its team."""

import re

from agenthint_proxy.facts.ids import digest_id, without_key

MAX_LABELS, MAX_VALUE_LENGTH = 8, 64
NAME = re.compile("[A-Za-z][A-Za-z0-9_]{0,31}")
TRAITS = ("agent_type", "model", "upstream")
"""What calls can be added up by, besides a label."""
OTHER = "(other)"
"""Stands for the values that have found no room."""

_WORD = re.compile(r"[\w-]+")
_KEY_HEADER = re.compile(
    r"(?i).*(?:authorization|authentication|\bauth$|\bkeys?\b|apikey|accesskey|token|secret|password"
    r"|credential|cookie|signature|jwt|assertion|bearer)"
)


def name_to_add_up_by(text: str) -> str:
    """Raises ValueError."""
    if not NAME.fullmatch(text):
        raise ValueError(f"must be a name in labelHeaders, or one of {', '.join(TRAITS)}")
    return text


def carries_key(header: str) -> bool:
    return bool(_KEY_HEADER.match(header.replace("_", "-")))


def label_from(value: str) -> str:
    """A key that was sent by mistake becomes a digest. So does the end of a long value, to keep it apart."""
    text = without_key(value)
    if any(without_key(word) != word for word in _WORD.findall(text)):
        return digest_id(text)
    if not text.isprintable():
        text = text.encode("unicode_escape").decode()
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    digest = digest_id(text)[-8:]
    return f"{text[: MAX_VALUE_LENGTH - len(digest) - 1]}~{digest}"
