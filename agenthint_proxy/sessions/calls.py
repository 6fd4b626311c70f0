"""How a main call changes its session: once when the request is placed, and once when the reply ends."""

from msgspec.structs import replace

from agenthint_proxy.facts import reasoning
from agenthint_proxy.facts.history import HUMAN, TEXT, digests_in
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.phrases import first_words_hash
from agenthint_proxy.facts.reply import DELIVERED, Ending, Outcome, Reply, ToolCall
from agenthint_proxy.facts.request import Prompt, Request
from agenthint_proxy.prediction.statistics import TOOL_ACTION
from agenthint_proxy.sessions import samples
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.decision import MainDecision, Step
from agenthint_proxy.sessions.fingerprints import Fingerprints
from agenthint_proxy.sessions.flat_prompts import with_prompt
from agenthint_proxy.sessions.lifecycle import CompactionSignal, Signal, State, Turn, TurnSignal
from agenthint_proxy.sessions.session import SPAWN, Call, Exchange, Priority, Session, new_session
from agenthint_proxy.sessions.status import Reason

MAX_DETOUR_CALLS = 8
SUMMARY_PATIENCE = 8  # calls; some agents summarise in the background while they go on

_DECLARED_PRIORITIES = {Turn.STARTED: Priority.NEW_TURN, Turn.ANSWERED: Priority.ANSWERED}


def begin(decision: MainDecision, request: Request, now: float) -> Change:
    declared = request.declared
    change = Change(
        decision.session or new_session(decision.declared_id, declared.agent_type, declared.tenant, now), now
    )
    if decision.ends_detour:
        _end_detour(change)
    if decision.step is Step.FIRST:
        _introduce(change, decision, request)

    if decision.step is Step.RETRY:
        change.set_call(outcome=Outcome.OPEN, reply=b"", other_replies=(), response=b"", started=now)
    else:
        _advance(change, decision, request, now)
    session = change.session
    change.set_call(epoch=session.epoch, request_number=session.version, upstream=declared.upstream)
    change.add_upstream(request.declared.upstream)
    change.signal_turn(TurnSignal.OVER)
    change.set(
        status=replace(session.status.cleared(Signal.CALL, now), waited=0),
        open_requests=session.open_requests + 1,
        side_calls=0,
        may_lag=False,
    )
    return change


def _end_detour(change: Change) -> None:
    """The detour keeps its indexes. If it has raised the epoch, the summary that it made does not."""
    call = change.session.call
    if call and call.before and call.epoch > call.before.epoch:
        change.signal_compaction(CompactionSignal.ALREADY_COUNTED)


def _introduce(change: Change, decision: MainDecision, request: Request) -> None:
    pieces, question = decision.prompt.source.opening(), decision.prompt.first_text(HUMAN)
    fingerprints = Fingerprints(
        hook_id=change.session.fingerprints.hook_id, first_words=first_words_hash(question) if question else 0
    )
    change.set(
        agent_type=request.declared.agent_type,
        lineage=decision.lineage,
        fingerprints=fingerprints.with_pieces(pieces[:-1]),
    )


def _advance(change: Change, decision: MainDecision, request: Request, now: float) -> None:
    session, last, prompt, declared = change.session, change.session.call, decision.prompt, request.declared
    new_window = bool(last and last.window and declared.window and last.window != declared.window)
    rewritten = decision.step is Step.REWRITE or new_window
    prefix_lost = rewritten or session.awaits_rewrite
    change.signal_compaction(CompactionSignal.REWRITTEN_CALL if rewritten else CompactionSignal.PLAIN_CALL)
    if change.session.epoch > session.epoch:  # any call that the store missed may have been a rewrite too
        change.set(epoch=session.epoch + decision.calls_made)

    opens_turn = decision.opens_turn or session.turn is Turn.STARTED
    fresh = not (prompt.has_history or session.call_index)
    call = Call(
        history=prompt.history,
        index=session.call_index + decision.calls_made,
        epoch=change.session.epoch,
        partial=prompt.partial,
        previous=prompt.previous,
        system=prompt.system,
        tools=prompt.tools,
        limits_tool_choice=prompt.limits_tool_choice,
        max_tokens=prompt.max_tokens,
        signature=prompt.signature,
        turn_id=declared.turn_id,
        window=declared.window,
        end_hook_is_final=declared.end_hook_is_final,
        priority=_DECLARED_PRIORITIES.get(
            session.turn, Priority.NEW_TURN if opens_turn else Priority.CONTINUING
        ),
        turn_started=now,
        started=now,
        fresh=fresh,
        same_prefix=fresh or bool(session.lineage.parent_id),
    )
    if last:
        before = _point_of_return(last, call, decision)
        call = replace(
            _linked(change, last, call, opens_turn),
            before=before,
            reads_like_an_order=request.wording.is_long
            or request.wording.has_an_orders_wording
            or (before is not None and not prompt.ends_in_user_text and last.reads_like_an_order),
            fresh=last.fresh and last.outcome is Outcome.FAILED and not prompt.replied,
            same_prefix=not prefix_lost and prompt.signature == last.signature,
            last_prompt=_earlier_prompt(last, decision, new_window),
        )
    change.set(call=call, call_index=call.index, fingerprints=_remembered(session, prompt, prefix_lost))


def _earlier_prompt(last: Call, decision: MainDecision, new_window: bool) -> SentPrompt | None:
    counted = decision.session and decision.session.awaits_rewrite
    if last.last_prompt and (counted or new_window or decision.holds_summary):
        return replace(last.last_prompt, summarised=True)
    return last.last_prompt


def _linked(change: Change, last: Call, call: Call, opens_turn: bool) -> Call:
    """The call, given its place in the turn and the gap before it."""
    if not opens_turn and not (last.ended_turn and change.session.lineage.relation == SPAWN):
        call = replace(call, position=last.position + 1, turn_started=last.turn_started)
        if last.ended_turn:
            samples.of_next_actions(change, State.RUNNING.value)
    samples.of_doubted_turn_end(change)
    if last.outcome is Outcome.COMPLETE:
        gap = max(0, call.started - last.ended)
        samples.of_gap(change, last, gap, not opens_turn, call.started)
        return replace(call, gap=gap)
    return call


def _point_of_return(last: Call, call: Call, decision: MainDecision) -> Exchange | None:
    """A request that ends in user text may prove to be a detour, and so may its tool loop."""
    before = last.before
    if decision.prompt.ends_in_user_text:
        return before if decision.ends_detour else last.as_exchange()
    if before is None or decision.ends_detour or call.index > before.index + MAX_DETOUR_CALLS:
        return None
    return before if last.reads_like_an_order or before.system != call.system == last.system else None


def _remembered(session: Session, prompt: Prompt, prefix_lost: bool) -> Fingerprints:
    fingerprints = session.fingerprints.with_pieces(prompt.last_two[-1:])
    if prompt.flat or fingerprints.points:
        points = with_prompt(fingerprints.points, prompt.flat) if prompt.flat else ()
        fingerprints = replace(fingerprints, points=points)
    if fingerprints.summaries and (
        prefix_lost or session.call_index >= fingerprints.summarised_at + SUMMARY_PATIENCE
    ):
        fingerprints = replace(fingerprints, summaries=())
    if session.call and (returned := prompt.last_reply) not in session.call.replies:
        # Some agents rewrite the ids of tool calls. From now on, their spelling is the one that comes back.
        known = fingerprints.reply_digests
        respelled = [digest for digest in digests_in(returned) if digest[:1] != TEXT and digest not in known]
        return fingerprints.with_digests(b"".join(respelled))
    return fingerprints


def note_tool_calls(so_far: list[ToolCall], session: Session) -> Change | None:
    """Of a reply that still streams, so that a sub-agent which starts meanwhile finds its parent."""
    fingerprints = session.fingerprints.with_arguments(so_far)
    if fingerprints == session.fingerprints:
        return None
    change = Change(session)
    change.set(fingerprints=fingerprints)
    return change


def finish(
    session: Session,
    request_number: int,
    reply: Reply,
    now: float,
    sent: SentPrompt | None = None,
    quoted_phrases: frozenset[int] = frozenset(),
    held: float = 0,
) -> Change:
    """`held` is the time from the request's arrival to its sending, which no prediction may count."""
    change = Change(session, now)
    change.set(open_requests=session.open_requests - 1)
    call = session.call
    if call is None or call.request_number != request_number:
        return change
    if held:
        call = replace(call, started=call.started + held, turn_started=call.turn_started + held)
        change.set(call=call)

    reply_length, reply = len(reply.text), reasoning.set_apart(reply)
    references = (reply.references,) if reply.references else ()
    change.set_call(
        outcome=reply.outcome,
        ended=now,
        reply=reply.digests,
        other_replies=references + reply.other_choices,
        reply_length=reply_length,
        reply_without_ids=reply.without_ids,
        response=reply.response,
        last_prompt=sent if reply.outcome in DELIVERED else call.last_prompt,
    )
    # A reply that goes on in the background has an id too, and the next call will name it.
    fingerprints = session.fingerprints.with_response_id(reply.response)
    if reply.outcome is not Outcome.COMPLETE:
        change.set(fingerprints=fingerprints)
        return change
    change.set(fingerprints=fingerprints.with_reply(reply).without_echoes(quoted_phrases))
    if reply.compacts:
        change.signal_compaction(CompactionSignal.IN_REPLY)
    samples.of_reply(change, call, reply.usage.output, now)
    _await_what_follows(change, call, reply, now)
    return change


def _await_what_follows(change: Change, call: Call, reply: Reply, now: float) -> None:
    """Tool calls open a tool wait, whatever the finish reason. Most other replies end the turn."""
    status = begun = change.session.status
    # Some agents start a tool, or even finish it, before the reply has ended.
    for tool in reply.tool_calls:
        if tool.call_id not in begun.ended_tools and not begun.tool(tool.call_id):
            status = status.with_tool(tool.call_id, tool.name, now)

    if reply.ending is Ending.ASKS_APPROVAL:
        change.set(status=status.asking(Reason.APPROVAL, now))
        samples.of_next_actions(change, State.PAUSE.value)
    elif reply.keeps_agent_working or status.tools:
        change.set(status=status.working(now))
        samples.of_next_actions(change, *[TOOL_ACTION + tool.name for tool in reply.tool_calls])
    else:
        change.set(status=status.after(Signal.WAIT, now))
        if call.tools:
            samples.of_turn_end(change, now)
        else:  # an agent without tools may run a command that the reply holds, and go on
            change.set_call(ended_turn=True, end_in_doubt=True)
