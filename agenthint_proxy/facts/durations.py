"""Lengths of time, as people write them."""

import re

_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def duration_ms(text: str) -> float:
    """Raises ValueError, with what to write instead."""
    part = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])(?:in)? ?"
    if not re.fullmatch(f"(?:{part}){{1,5}}", text := text.strip().lower()):
        raise ValueError("must be a number and a unit, such as 90s, 30m, 2h or 7d")
    return sum(float(number) * _UNITS_MS[unit] for number, unit in re.findall(part, text))
