"""Small helpers for what the commands print."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def inert(text: str) -> str:
    """Text from traffic must not drive the terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]
