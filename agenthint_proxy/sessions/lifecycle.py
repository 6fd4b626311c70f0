"""Three small state machines, as tables: a session's state, its turn and its compaction.

A signal that a table does not list for a state leaves that state alone, which is what makes late,
repeated and unpaired events harmless.
"""

import enum


class State(enum.StrEnum):
    RUNNING = "running"  # a model call is open, or the agent is about to make one
    TOOL = "tool"  # the agent is running tools
    PAUSE = "pause"  # it waits for a person: for an approval, an answer or the next turn
    SUSPEND = "suspend"  # that wait has lasted `suspendAfterMs`
    FINALIZE = "finalize"  # the session is over; a new call, turn or `session_start` reopens it


class Signal(enum.Enum):
    CALL = enum.auto()
    WORK = enum.auto()  # the agent is busy, with no tool open
    TOOLS = enum.auto()  # the agent is busy, with tools open
    WAIT = enum.auto()
    OVERDUE = enum.auto()
    END = enum.auto()


STATES: dict[Signal, dict[State, State]] = {
    Signal.CALL: dict.fromkeys(State, State.RUNNING),
    Signal.WORK: dict.fromkeys((State.TOOL, State.PAUSE, State.SUSPEND), State.RUNNING),
    Signal.TOOLS: dict.fromkeys((State.RUNNING, State.PAUSE, State.SUSPEND), State.TOOL),
    Signal.WAIT: dict.fromkeys((State.RUNNING, State.TOOL), State.PAUSE),
    Signal.OVERDUE: {State.PAUSE: State.SUSPEND},
    Signal.END: dict.fromkeys(State, State.FINALIZE),
}


class Turn(enum.StrEnum):
    """What events have said of a person's part in the next call."""

    UNDECLARED = enum.auto()  # the request alone must show it
    STARTED = enum.auto()
    ANSWERED = enum.auto()  # a person has answered a question inside the turn


class TurnSignal(enum.Enum):
    START = enum.auto()
    ANSWER = enum.auto()
    OVER = enum.auto()  # the call has come, or the turn has ended without it


TURNS: dict[TurnSignal, dict[Turn, Turn]] = {
    TurnSignal.START: dict.fromkeys(Turn, Turn.STARTED),
    TurnSignal.ANSWER: {Turn.UNDECLARED: Turn.ANSWERED},
    TurnSignal.OVER: dict.fromkeys(Turn, Turn.UNDECLARED),
}


class Compaction(enum.StrEnum):
    """A compaction may be declared, seen in a request, or both in either order. It raises the epoch once."""

    NONE = enum.auto()
    RUNNING = enum.auto()  # it has been declared to start, so the calls meanwhile are side calls
    COUNTED = enum.auto()  # the epoch has risen, and the rewritten history is still to come
    COUNTED_EARLY = enum.auto()  # the same, and the start, which the end overtook, is still to come too
    SEEN = enum.auto()  # a request has raised the epoch, and the declared end may still come


class CompactionSignal(enum.Enum):
    START = enum.auto()
    END = enum.auto()
    GIVE_UP = enum.auto()
    IN_REPLY = enum.auto()  # the provider has compacted the history itself
    ALREADY_COUNTED = enum.auto()  # the call for the summary has raised the epoch
    REWRITTEN_CALL = enum.auto()
    PLAIN_CALL = enum.auto()


NONE, RUNNING, COUNTED, COUNTED_EARLY, SEEN = list(Compaction)
RISES, STAYS = 1, 0

COMPACTIONS: dict[CompactionSignal, dict[Compaction, tuple[Compaction, int]]] = {
    CompactionSignal.START: {
        **dict.fromkeys((NONE, COUNTED, SEEN), (RUNNING, STAYS)),
        COUNTED_EARLY: (COUNTED, STAYS),
    },
    CompactionSignal.END: {NONE: (COUNTED_EARLY, RISES), RUNNING: (COUNTED, RISES)},
    CompactionSignal.GIVE_UP: {RUNNING: (NONE, STAYS)},
    CompactionSignal.IN_REPLY: dict.fromkeys((NONE, RUNNING, SEEN), (COUNTED, RISES)),
    CompactionSignal.ALREADY_COUNTED: dict.fromkeys(Compaction, (COUNTED, STAYS)),
    CompactionSignal.REWRITTEN_CALL: {
        **dict.fromkeys((NONE, RUNNING, SEEN), (SEEN, RISES)),
        **dict.fromkeys((COUNTED, COUNTED_EARLY), (NONE, STAYS)),
    },
    CompactionSignal.PLAIN_CALL: dict.fromkeys(Compaction, (NONE, STAYS)),
}
"""The next state, and what the epoch does."""
