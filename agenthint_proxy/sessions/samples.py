"""Which samples a call, its gap and its tools give to the statistics. Only completed main calls teach."""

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
    samples = [Sample(LATENCY, call.position, now - call.started)]
    if output_tokens is not None:
        samples.append(Sample(OUTPUT, call.position, output_tokens))
    change.learned += samples
    change.set_call(samples=(*call.samples, *samples))


def of_next_actions(change: Change, *actions: str) -> None:
    """The agent went on after its latest call, whatever the reply suggested."""
    if call := _completed_call(change):
        kept = () if call.ended_turn else call.next_samples
        samples = [Sample(ACTION, call.position, action) for action in actions[: MAX_ACTIONS - len(kept)]]
        _set_next(change, call, kept, samples, ended_turn=False)


def of_turn_end(change: Change, now: float, tools_ran: bool = False) -> None:
    if (call := _completed_call(change)) and not call.ended_turn:
        samples = [
            Sample(TURN_CALLS, POOLED, call.position),
            Sample(TURN_TIME, POOLED, max(0, now - call.turn_started)),
        ]
        if not tools_ran:
            samples.append(Sample(ACTION, call.position, State.PAUSE.value))
        _set_next(change, call, call.next_samples if tools_ran else (), samples, ended_turn=True)


def _set_next(
    change: Change, call: Call, kept: tuple[Sample, ...], samples: list[Sample], ended_turn: bool
) -> None:
    change.unlearned += call.next_samples[len(kept) :]
    change.learned += samples
    change.set_call(next_samples=(*kept, *samples), ended_turn=ended_turn)


def of_tool(change: Change, name: str, duration_ms: float) -> None:
    if call := change.session.call:
        change.learned.append(Sample(name, call.position, duration_ms, of_tool=True))


def of_gap(change: Change, last: Call, gap: float, tools_answered: bool, now: float) -> tuple[Sample, ...]:
    """The next request has come, which ends the gap and any tool that no event has ended."""
    session, status = change.session, change.session.status
    change.gaps.append((None if last.gap is None else last.gap / 1000, gap / 1000))
    change.set(long_gaps=adaptive_ttl.scored(session.long_gaps, gap / 1000))
    samples = [] if status.time_waited(now) else [Sample(INTERVAL, last.position, gap)]
    if tools_answered and _one_tool_had_the_gap(session):
        tool = status.tools[0]
        samples.append(Sample(tool.name, last.position, status.time_in(tool, now), of_tool=True))
    change.learned += samples
    return tuple(samples)


def _one_tool_had_the_gap(session: Session) -> bool:
    """The gap only bounds a tool that shared it with other tools, a summary or an unanswered question."""
    status = session.status
    shared = status.ended_tools or status.question or session.side_calls
    return len({tool.name for tool in status.tools}) == 1 and not shared
