"""Reads an agent's own options and settings. What cannot be read is the agent's to complain of."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], tuple[str, ...]]:
    """The option's values, and the other arguments."""
    values, others, words = list[str](), list[str](), iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif name in names:
            values.append(attached if equals else next(words, ""))
        elif word[:2] in names:  # as in -cmodel=a
            values.append(word[2:])
        else:
            others.append(word)
    return values, tuple(others)


def option(arguments: Sequence[str], *names: str) -> str | None:
    """The last value, which is the one that counts."""
    return next(reversed(take_option(arguments, *names)[0]), None)


def has_flag(arguments: Sequence[str], *names: str) -> bool:
    return option(arguments, *names) is not None


def read_text(path: Path | str) -> str:
    try:
        data = Path(path).read_bytes()
        return data.decode(json.detect_encoding(data))
    except (OSError, ValueError):
        return ""


def parse_json(text: str) -> Settings | None:
    """With the comments and trailing commas that agents allow."""
    try:
        settings = json.loads(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None


def read_json(path: Path | str) -> Settings:
    return parse_json(read_text(path)) or {}


def table(settings: object, *path: str) -> Settings:
    for key in path:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def text(settings: object, *path: str) -> str | None:
    value = table(settings, *path[:-1]).get(path[-1])
    return value if value and isinstance(value, str) else None


def items(settings: object, *path: str) -> list[Any]:
    value = table(settings, *path[:-1]).get(path[-1])
    return value if isinstance(value, list) else []


def folders_up(start: Path) -> list[Path]:
    return [start, *start.parents]
