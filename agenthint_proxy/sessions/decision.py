"""What matching decides about a request, and `calls.py` applies."""

import enum

from msgspec import Struct

from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.sessions.session import Lineage, Session


class Step(enum.Enum):
    FIRST = enum.auto()
    NEXT = enum.auto()
    REWRITE = enum.auto()  # the next call, on a rewritten history
    RETRY = enum.auto()


class MainDecision(Struct, frozen=True):
    evidence: str
    """The name of the rule that decided."""
    step: Step
    session: Session | None
    """As matching read it. None when a session must be made."""
    prompt: Prompt
    """The request's, less any prefilled reply."""
    declared_id: str | None = None
    """For a session that must be made. Without one it gets a random id."""
    lineage: Lineage = Lineage()
    """For a session's first call."""
    opens_turn: bool = False
    ends_detour: bool = False
    """The conversation goes on without the session's latest call."""
    calls_made: int = 1
    """More than this one when the history shows calls that the store missed."""
    holds_summary: bool = False
    """A summary that the model wrote has come back in place of the history."""
    quoted_phrases: frozenset[int] = frozenset()
    """Of a first request. Every task from its template has them, so in its reply they prove nothing."""


class SideDecision(Struct, frozen=True):
    evidence: str
    subjects: tuple[Session, ...] = ()
    """The sessions that it may serve. It has an owner only when there is exactly one."""
    declared_id: str | None = None
    """For a side call that comes before its session's first call."""
    summary_phrases_needed: int | None = None
    """How many new phrases its reply needs to be awaited as a summary. None when it cannot be one."""
    quoted_phrases: frozenset[int] = frozenset()
    """The phrases of its own request. They come back in any case, so in its reply they prove nothing."""
    last_piece: bytes | None = None
    """Of its history, when it has a system prompt of its own, and so may go on apart from its owner."""


Decision = MainDecision | SideDecision
