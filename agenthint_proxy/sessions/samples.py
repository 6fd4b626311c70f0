"""Which samples a call, its gap and its tools give to the statistics. Only completed main calls count."""

from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction import adaptive_ttl
from agenthint_proxy.prediction.statistics import (
    ACTION,
    INTERVAL,
    LATENCY,
    OUTPUT,
    POOLED,
    TURN_CALLS,
    TURN_TIME,
    Sample,
)
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Call, Session

MAX_ACTIONS = 40  # of one call


def _completed_call(change: Change) -> Call | None:
    call = change.session.call
    return call if call and call.outcome is Outcome.COMPLETE else None


def of_reply(change: Change, call: Call, output_tokens: int | None, now: float) -> None:
    change.samples.append(Sample(LATENCY, call.position, now - call.started))
    if output_tokens is not None:
        change.samples.append(Sample(OUTPUT, call.position, output_tokens))


def of_next_actions(change: Change, *actions: str) -> None:
    """The agent went on after its latest call, whatever the reply suggested."""
    if call := _completed_call(change):
        change.samples += [Sample(ACTION, call.position, action) for action in actions[:MAX_ACTIONS]]
        if call.ended_turn:
            change.set_call(ended_turn=False, end_in_doubt=False)


def of_turn_end(change: Change, now: float, tools_ran: bool = False) -> None:
    if (call := _completed_call(change)) and not call.ended_turn:
        _add_turn(change, call, now, tools_ran)


def of_doubted_turn_end(change: Change) -> None:
    """A new turn, an event or a long silence shows that the latest reply did end its turn."""
    if (call := change.session.call) and call.end_in_doubt:
        _add_turn(change, call, call.ended, tools_ran=False)


def _add_turn(change: Change, call: Call, ended: float, tools_ran: bool) -> None:
    change.samples.append(Sample(TURN_CALLS, POOLED, call.position))
    change.samples.append(Sample(TURN_TIME, POOLED, max(0, ended - call.turn_started)))
    if not tools_ran:
        change.samples.append(Sample(ACTION, call.position, State.PAUSE.value))
    change.set_call(ended_turn=True, end_in_doubt=False)


def of_tool(change: Change, name: str, duration_ms: float) -> None:
    if call := change.session.call:
        change.samples.append(Sample(name, call.position, duration_ms, of_tool=True))


def of_gap(change: Change, last: Call, gap: float, tools_answered: bool, now: float) -> None:
    """The next request has come, which ends the gap and any tool that no event has ended."""
    session, status = change.session, change.session.status
    change.gaps.append((None if last.gap is None else last.gap / 1000, gap / 1000))
    change.set(long_gaps=adaptive_ttl.scored(session.long_gaps, gap / 1000))
    if not status.time_waited(now):
        change.samples.append(Sample(INTERVAL, last.position, gap))
    if tools_answered and _one_tool_had_the_gap(session):
        of_tool(change, status.tools[0].name, status.time_in(status.tools[0], now))


def _one_tool_had_the_gap(session: Session) -> bool:
    """The gap only bounds a tool that shared it with other tools, a summary or an unanswered question."""
    status = session.status
    shared = status.ended_tools or status.question or session.side_calls
    return len({tool.name for tool in status.tools}) == 1 and not shared
