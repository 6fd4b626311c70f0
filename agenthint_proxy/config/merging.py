"""Lays settings over one another: the proxy's own, and those of the agents that `run` connects."""

from collections.abc import Mapping
from typing import Any


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Objects are merged too, so that setting one member leaves the others."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = result[key] if isinstance(result.get(key), dict) else {}
            result[key] = merged(below, value) if isinstance(value, dict) else value
    return result
