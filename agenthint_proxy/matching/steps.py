"""What kind of call a request is, for a session that is known to be the right one."""

from msgspec import Struct

from agenthint_proxy.facts.history import DIGEST_SIZE
from agenthint_proxy.facts.phrases import Phrases
from agenthint_proxy.matching.alignment import Relation, latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.quotes import holds_summary
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.session import Session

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
    # With no tools and no reply, under another system prompt, it is a guard as likely as a new chat.
    may_be_a_helper = not (prompt.tools or evidence.replied or evidence.has_same_system_and_tools(call))
    return Match(Step.REWRITE if rewritten and not may_be_a_helper else Step.NEXT, session)


def summary_held(evidence: Evidence, session: Session) -> Match | None:
    """The request has a summary of the session, and not the history that it stands for."""
    kept, call, history = session.fingerprints, latest_call(session), evidence.history
    if history.startswith(call.history):
        return None
    is_held = any(holds_summary(evidence.phrases.anywhere, each) for each in kept.each_summary())
    if is_held and not evidence.continues_side_call_of(session):
        return Match(Step.REWRITE, session, summary=kept.summaries)
    # The latest reply may have been the summary, if it comes back in the user's role.
    has_lost_nothing = call.history[-DIGEST_SIZE:] + call.reply in history or evidence.stands_where(call)
    if has_lost_nothing or call.before is None or not evidence.shares_system_or_tools(call.before):
        return None
    if holds_summary(evidence.phrases.by_user, kept.last_reply, call.reply_length > LONG_SUMMARY):
        return Match(Step.REWRITE, session, ends_detour=True, summary=kept.last_reply)
    return None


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
    if before is None or before.tools != prompt.tools:
        return False
    stood_apart = before.tools != call.tools or call.system != before.system == prompt.system
    return before.is_continued_by(prompt) and (stood_apart or call.reads_like_an_order)
