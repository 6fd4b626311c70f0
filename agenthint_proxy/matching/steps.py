"""What kind of call a request is, for a session that is known to be the right one."""

from msgspec import Struct

from agenthint_proxy.facts.history import DIGEST_SIZE, RESULT, digests_in, history_of
from agenthint_proxy.facts.phrases import Phrases
from agenthint_proxy.matching.alignment import Relation, latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.quotes import holds_summary
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.session import Call, Exchange, Session

LONG_SUMMARY = 1000  # characters


class Match(Struct, frozen=True):
    """An identity rule's answer."""

    step: Step
    session: Session | None = None
    ends_detour: bool = False
    """The conversation goes on without the session's latest call."""
    summary: Phrases = ()
    """Of the summary that came back in this request."""
    parent: Session | None = None
    """The session that a new one is a fork of."""
    inherited: int = 0
    """Pieces of history shared with that parent."""


def step_within(evidence: Evidence, session: Session) -> Match:
    prompt, call = evidence.prompt, latest_call(session)
    if call.is_repeated_by(prompt):
        return Match(Step.RETRY if call.failed or evidence.declared.retry else Step.NEXT, session)
    if prompt.partial or call.is_continued_by(prompt):
        return Match(Step.NEXT, session)
    if call.partial:  # there is no earlier history to compare with
        return summary_returned(evidence, session) or Match(Step.NEXT, session)

    alignment = evidence.alignment(session)
    extends = alignment.relation is Relation.EXTENDS
    # With nothing lost, words that come back are a quotation (a commit message, say) and no summary.
    if extends and not call.failed and (alignment.common or evidence.begins_like(session)):
        return Match(Step.NEXT, session)
    if not extends and returns_from_detour(evidence, session):
        return Match(Step.NEXT, session, ends_detour=True)
    if summary := summary_returned(evidence, session):
        return summary
    rewritten = alignment.relation in (Relation.REWRITES, Relation.REPLACES) and not call.is_open
    # A guard, a helper or a new chat under the same id leaves the session's history as it was.
    is_bare = not (prompt.tools or evidence.replied or evidence.has_same_system_and_tools(call))
    is_beside = is_bare or (evidence.has_other_system_and_tools(call) and not alignment.shared)
    is_lost = rewritten and not is_beside and not _only_wraps_results(evidence, call)
    return Match(Step.REWRITE if is_lost else Step.NEXT, session)


def _only_wraps_results(evidence: Evidence, call: Call) -> bool:
    """Tool results come back from an agent's store as JSON, in their old places. Cleared ones do not."""
    old, new = digests_in(call.history), digests_in(evidence.history)
    changed = {now for then, now in zip(old, new, strict=False) if now != then}
    wrapped = (history_of([piece]) for piece in evidence.prompt.latest if piece[1].startswith("{"))
    return len(new) > len(old) and all(each[:1] == RESULT for each in changed) and bool(changed & {*wrapped})


def summary_held(evidence: Evidence, session: Session) -> Match | None:
    """The request has a summary of the session, and not the history that it stands for."""
    kept, call, history = session.fingerprints, latest_call(session), evidence.history
    if history.startswith(call.history):
        return None
    phrases = evidence.phrases.anywhere if _comes_next(evidence, session) else evidence.phrases.outside_system
    is_held = any(holds_summary(phrases, each) for each in kept.each_summary())
    if is_held and not evidence.continues_side_call_of(session):
        return Match(Step.REWRITE, session, summary=kept.summaries)
    # The latest reply may have been the summary: in the user's role, or beside the exchange before it.
    if call.before is None or evidence.holds_exchange(call) or evidence.stands_where(call):
        return None
    is_cut = call.reply not in history and not history.startswith(call.before.history)
    goes_on = call.reads_like_an_order and is_cut and evidence.holds_exchange(call.before)
    phrases = evidence.phrases.anywhere if goes_on else evidence.phrases.by_user
    is_held = holds_summary(phrases, kept.last_reply, call.reply_length > LONG_SUMMARY)
    is_its_agents = goes_on or evidence.shares_system_or_tools(call.before)
    if is_held and is_its_agents and not _may_be_pasted(evidence, session, call.before):
        return Match(Step.REWRITE, session, ends_detour=True, summary=kept.last_reply)
    return None


def _comes_next(evidence: Evidence, session: Session) -> bool:
    """After a summary call. A new chat too may have, in its system prompt, a summary of an old one."""
    kept = session.fingerprints
    summed_itself_up = session.side_calls == 1 and not kept.side_exchange and evidence.is_live(session)
    has_its_reply = bool(evidence.replied) and evidence.last_reply in kept.reply_digests
    return session.side_calls > 0 and (summed_itself_up or has_its_reply or evidence.follows_at_once(session))


def _stood_apart(evidence: Evidence, call: Call, before: Exchange) -> bool:
    """That call had other tools than the one before, or a system prompt that was for it alone."""
    return before.tools != call.tools or call.system != before.system == evidence.prompt.system


def _may_be_pasted(evidence: Evidence, session: Session, before: Exchange) -> bool:
    """A person may take an answer, or a planning mode's, to a new chat or an earlier point of this one."""
    call, alignment = latest_call(session), evidence.alignment(session)
    is_no_plain_chat = call.tools or call.reads_like_an_order or _stood_apart(evidence, call, before)
    is_a_programs = is_no_plain_chat and evidence.follows_at_once(session)
    went_back = 0 < evidence.replied <= alignment.common * DIGEST_SIZE
    return not is_a_programs and (went_back or not alignment.shared)


def lacks_its_first_message(evidence: Evidence, session: Session) -> bool:
    """An agent that acts with neither tools nor a system prompt cannot go on without its first message."""
    call = latest_call(session)
    acts = call.position > 1 or bool(call.before and call.before.position > 1)
    if not acts or call.tools or evidence.prompt.tools or evidence.replied or evidence.has_system_prompt:
        return False
    return evidence.has_same_system(session) and not evidence.begins_like(session)


def summary_returned(evidence: Evidence, session: Session) -> Match | None:
    return None if lacks_its_first_message(evidence, session) else summary_held(evidence, session)


def returns_from_detour(evidence: Evidence, session: Session) -> bool:
    """The request goes on as if the session's latest call had not been made, and the agent had made it."""
    call, prompt = latest_call(session), evidence.prompt
    before = call.before
    if before is None or before.tools != prompt.tools or not before.is_continued_by(prompt):
        return False
    return call.reads_like_an_order or _stood_apart(evidence, call, before)
