"""What the commands print goes to a terminal that may be another program's."""

import contextlib
import os
import sys


def inert(text: str) -> str:
    """Text from traffic must not drive the terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def say(message: str) -> None:
    """A line of `run`'s, among those of its command."""
    # Unbuffered, as a failed flush at exit would replace the command's exit code with 120.
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"agenthint-proxy: {inert(message)}\n".encode())
