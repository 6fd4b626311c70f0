"""A session, its latest call and the record of its recent ones."""

import enum
from collections import deque
from typing import Any

from msgspec import Struct

from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.facts.request import Chore
from agenthint_proxy.sessions.lifecycle import Lifecycle

Lessons = list[tuple[deque[Any], Any]]
"""Samples and the windows they went into, so that they can be taken back."""


class Priority(enum.IntEnum):
    BACKGROUND = 1
    CONTINUING = 2
    OPENING = 3
    ANSWERED = 4


class Call(Struct, eq=False):
    """A main call: what it sent, what came back, and the counters it stands at."""

    history: bytes
    index: int
    epoch: int
    partial: bool = False
    previous: bytes = b""
    system: int = 0
    tools: int = 0
    max_tokens: int | None = None
    signature: int | None = None
    turn_id: str | None = None
    window: str | None = None
    chore: Chore = Chore.NO

    outcome: Outcome = Outcome.OPEN
    reply: bytes = b""
    reply_length: int = 0
    response: bytes = b""

    priority: Priority = Priority.CONTINUING
    position: int = 1
    """Its number within its turn."""
    turn_started: float = 0
    started: float = 0
    ended: float = 0
    gap: float | None = None
    """The gap that came before it."""
    fresh: bool = False
    """The conversation has no earlier history, and no call of it has been accepted."""
    rewrote: bool = False
    same_prefix: bool = True
    """The model, the tools and the earlier history are those of the call before."""
    ended_turn: bool = False

    before: "Call | None" = None
    """The call to return to, should this one turn out to have been a side call."""
    lessons: Lessons = []
    sequel: Lessons = []
    """What it taught about the agent's next action. An event may correct that."""

    @property
    def failed(self) -> bool:
        return self.outcome in (Outcome.FAILED, Outcome.INCOMPLETE, Outcome.ABANDONED)


class CallRecord(Struct, gc=False):
    """One request, as the control endpoint shows it."""

    kind: str
    evidence: str
    call_index: int
    epoch: int
    started: float
    hint: str | None = None
    outcome: Outcome = Outcome.OPEN
    status: int | None = None
    first_token: float | None = None
    ended: float | None = None
    usage: Usage | None = None
    tools: tuple[str, ...] = ()
    gap: float | None = None
    human_wait: float | None = None


class Compaction(enum.Enum):
    NONE = enum.auto()
    RUNNING = enum.auto()
    DECLARED = enum.auto()  # an event has raised the epoch; the next request must not
    OBSERVED = enum.auto()  # a request has raised the epoch; a late event must not


class Session(Struct, eq=False):
    id: str
    agent_type: str
    life: Lifecycle
    seen: float
    parent_id: str | None = None
    relation: str | None = None
    fork_point: int | None = None
    call_index: int = 0
    epoch: int = 0
    call: Call | None = None
    records: list[CallRecord] = []
    long_gaps: tuple[float, ...] | None = None
    """Its share of the adaptive TTL; see `retention.py`."""

    open_requests: int = 0
    side_calls: int = 0
    """Completed since the last main call."""
    summarised_at: int = 0
    """The call index at its latest side call."""
    restored: bool = False
    """Read from the store, which may have missed its very last calls."""
    turn_declared: bool = False
    compaction: Compaction = Compaction.NONE
    ended_unstarted: bool = False
    """A `compaction_end` has come without its start, which is then still on its way."""
    announced: object = None
    """The status that listeners last heard."""
    quoted_id: str | None = None
    """The session that its only request quoted, and may have been summarising."""

    # The keys it is filed under; see `index.py`.
    tips: tuple[int, ...] = ()
    heard: bytes = b""
    phrases: tuple[int, ...] = ()
    last_words: tuple[int, ...] = ()
    summaries: tuple[int, ...] = ()
    handoff: tuple[int, ...] = ()
    errands: tuple[int, ...] = ()
