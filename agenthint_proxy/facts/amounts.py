"""Amounts, as people read them."""

KIB, MIB = 1 << 10, 1 << 20


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${max(amount, 0.0001):.4f}"


def time_span(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1 if seconds < 10 else None):g} s"
    return f"{round(seconds / 60, 1):g} min" if seconds < 7200 else f"{round(seconds / 3600, 1):g} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
