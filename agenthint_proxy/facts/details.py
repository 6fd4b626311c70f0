"""What only a prompt's text shows of its use of the cache. It is kept until the call ends, and not stored."""

from typing import NamedTuple

from msgspec import Struct


class MessageNote(Struct, frozen=True, gc=False):
    index: int
    end: int = 0
    """How many bytes of the prompt stand before its end; 0 when that is not known."""
    role: str | None = None
    tool: str | None = None


class Sentences(NamedTuple):
    """Two arrays. The hashes are valid only within this process."""

    hashes: bytes = b""
    lengths: bytes = b""


class Details(Struct, frozen=True, gc=False):
    edits: tuple[MessageNote, ...] = ()
    changed_reply: MessageNote | None = None
    sentences: Sentences = Sentences()
    """Of the system text of a session's first call."""
    extends_flat: bool = False
    """It is not made of messages, and begins with the session's last prompt."""


NO_DETAILS = Details()
