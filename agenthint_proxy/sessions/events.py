"""How a declared event changes a session. It overrides inference, and a fact seen both ways counts once."""

from collections.abc import Callable

from msgspec.structs import replace

from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.ids import UNKNOWN_TOOL
from agenthint_proxy.facts.phrases import phrase_hash
from agenthint_proxy.prediction.statistics import TOOL_ACTION
from agenthint_proxy.sessions import samples
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import Compaction, CompactionSignal, Signal, State, TurnSignal
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.status import OpenTool, Reason, Status, made_up_id

REOPENING = ("session_start", "turn_start")


def apply(session: Session, event: Event, now: float) -> Change | None:
    """None when the session is over, and the event does not reopen it."""
    if session.status.state is State.FINALIZE and event.name not in REOPENING:
        return None
    change = Change(session, now)
    if session.dormant and event.name == "session_start":  # what was open has ended with the last process
        change.set(status=session.status.cleared(Signal.CALL, now))
    if event.hook_id:
        change.set(fingerprints=replace(session.fingerprints, hook_id=phrase_hash(event.hook_id)))
    HANDLERS[event.name](change, event, now)
    return change


def _session_start(change: Change, event: Event, now: float) -> None:
    session = change.session
    if event.parent_session_id and event.parent_session_id != session.id:
        relation = event.relation or session.lineage.relation
        change.set(lineage=replace(session.lineage, parent_id=event.parent_session_id, relation=relation))
    if session.status.state is State.FINALIZE:
        change.set(status=session.status.cleared(Signal.CALL, now))


def _turn_start(change: Change, event: Event, now: float) -> None:
    call, status = change.session.call, change.session.status.answered(now)
    # While the turn's first call is open, this is the same news, come late.
    if not (call and call.is_open and call.position == 1):
        change.signal_turn(TurnSignal.START)
    change.signal_compaction(CompactionSignal.GIVE_UP)
    change.set(status=status.after(Signal.TOOLS if status.tools else Signal.CALL, now))


def _turn_end(change: Change, event: Event, now: float) -> None:
    call, status = change.session.call, change.session.status
    if not (call and call.is_open):  # if one is open, its reply will tell
        samples.of_doubted_turn_end(change)
        samples.of_turn_end(change, now, tools_ran=bool(status.ended_tools))
        change.signal_turn(TurnSignal.OVER)
        change.set(status=status.cleared(Signal.WAIT, now))


def _tool_start(change: Change, event: Event, now: float) -> None:
    status = change.session.status
    if status.is_over(event.call_id):
        return
    by_name = (tool for tool in status.tools if not tool.declared and tool.name == event.tool)
    tool = status.tool(event.call_id) or next(by_name, None)
    if tool is None:
        name = event.tool or UNKNOWN_TOOL
        status = status.with_tool(event.call_id or made_up_id(name, now), name, now, declared=True)
        samples.of_next_actions(change, TOOL_ACTION + name)
    elif not tool.declared:
        status = status.with_tool(
            event.call_id or tool.call_id, tool.name, now, declared=True, instead_of=tool
        )
    change.set(status=status.working(now))


def _tool_end(change: Change, event: Event, now: float) -> None:
    status = change.session.status
    ended = _tools_ended_by(event, status)
    if not ended:  # its start, should that follow, is then known as late
        change.set(status=status.without_tool(event.call_id or ""))
        return
    for tool in ended:
        if (duration := _duration(status, tool, event.duration_ms, now)) is not None:
            samples.of_tool(change, tool.name, duration)
        status = status.without_tool(tool.call_id, tool)
    if event.call_id and event.call_id != ended[0].call_id:
        status = status.without_tool(event.call_id)
    change.set(status=status.working(now))
    if not status.tools:  # it ran, so any question about it has been answered
        _human_wait_end(change, event, now)


def _tools_ended_by(event: Event, status: Status) -> tuple[OpenTool, ...]:
    if not event.call_id and not event.tool:
        return status.tools
    by_name = (tool for tool in status.tools if tool.name == event.tool and not status.is_over(event.call_id))
    tool = status.tool(event.call_id) or next(by_name, None)
    return (tool,) if tool else ()


def _duration(status: Status, tool: OpenTool, declared: float | None, now: float) -> float | None:
    measured = status.time_in(tool, now)
    if status.time_waited(now) == tool.waited_before:
        return measured if declared is None else declared
    if status.question:  # there is no telling where the wait ended and the tool began
        return None
    # Agents differ in whether their figure includes the wait.
    return measured if declared is None else min(declared, measured)


def _human_wait_start(change: Change, event: Event, now: float) -> None:
    status = change.session.status
    if status.is_over(event.call_id):
        return
    if not status.waiting and not status.tools:
        samples.of_next_actions(change, State.PAUSE.value)
    change.set(status=status.asking(Reason.APPROVAL if event.kind == "approval" else Reason.INPUT, now))


def _human_wait_end(change: Change, event: Event, now: float) -> None:
    status = change.session.status
    if status.question:
        change.signal_turn(TurnSignal.ANSWER)
        change.set(status=status.answered(now).working(now))


def _compaction_start(change: Change, event: Event, now: float) -> None:
    if change.signal_compaction(CompactionSignal.START) and change.session.compaction is Compaction.RUNNING:
        change.set(side_calls=0)


def _compaction_end(change: Change, event: Event, now: float) -> None:
    if change.signal_compaction(CompactionSignal.END):
        change.set(status=change.session.status.working(now))


def _compaction_failed(change: Change, event: Event, now: float) -> None:
    if change.signal_compaction(CompactionSignal.GIVE_UP):
        change.set(status=change.session.status.working(now))


def _session_end(change: Change, event: Event, now: float) -> None:
    samples.of_doubted_turn_end(change)
    change.signal_turn(TurnSignal.OVER)
    change.signal_compaction(CompactionSignal.GIVE_UP)
    change.set(status=change.session.status.cleared(Signal.END, now))


HANDLERS: dict[str, Callable[[Change, Event, float], None]] = {
    "session_start": _session_start,
    "turn_start": _turn_start,
    "turn_end": _turn_end,
    "tool_start": _tool_start,
    "tool_end": _tool_end,
    "human_wait_start": _human_wait_start,
    "human_wait_end": _human_wait_end,
    "compaction_start": _compaction_start,
    "compaction_end": _compaction_end,
    "compaction_failed": _compaction_failed,
    "session_end": _session_end,
}
