"""How silence, or the lack of room, changes a session. Each store only says when to look."""

import enum
import math
from typing import NamedTuple

from agenthint_proxy.sessions import samples
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import Signal, State
from agenthint_proxy.sessions.session import Session


class Delays(NamedTuple):
    """In milliseconds. Infinity is never."""

    pause: float
    """An agent that makes no call has stopped: it was interrupted, has given up, or has only been opened."""
    tool_pause: float
    """So, most likely, has one that stays in a tool of which no event has been heard."""
    suspend: float
    finalize: float
    forget: float


class Fate(enum.Enum):
    STAYS = enum.auto()
    FORGOTTEN = enum.auto()


def what_is_due(session: Session, delays: Delays, now: float, has_no_room: bool = False) -> Change | Fate:
    """The next step only. With no room, a session ends and is then forgotten, unless a request is open."""
    due, signal = next_timer(session, delays)
    if has_no_room and not session.open_requests:
        due, signal = now, None if session.status.state is State.FINALIZE else Signal.END
    if due > now:
        return Fate.STAYS
    return signalled(session, signal, due) if signal else Fate.FORGOTTEN


def next_timer(session: Session, delays: Delays) -> tuple[float, Signal | None]:
    """When it is due, and its signal. With none, the session is to be forgotten."""
    status, quiet_since = session.status, session.last_seen
    state, end = status.state, quiet_since + min(delays.finalize, delays.forget)
    if state is State.PAUSE:
        due, signal = status.wait_began + delays.suspend, Signal.OVERDUE
    elif session.open_requests:
        return math.inf, None
    elif state is State.FINALIZE:
        return quiet_since + delays.forget, None
    elif state is State.RUNNING:
        due, signal = quiet_since + delays.pause, Signal.WAIT
    elif state is State.TOOL and not any(tool.declared for tool in status.tools):
        due, signal = quiet_since + delays.tool_pause, Signal.WAIT
    else:
        return end, Signal.END
    return (due, signal) if due < end or session.open_requests else (end, Signal.END)


def signalled(session: Session, signal: Signal, at: float) -> Change:
    change, status = Change(session), session.status
    samples.of_doubted_turn_end(change)
    change.set(status=status.cleared(signal, at) if signal is Signal.END else status.after(signal, at))
    return change
