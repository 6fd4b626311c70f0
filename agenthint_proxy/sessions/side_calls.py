"""How a side call changes the sessions that it serves. It moves no counter and no state."""

from itertools import filterfalse

from msgspec.structs import replace

from agenthint_proxy.facts import reasoning
from agenthint_proxy.facts.phrases import Phrases, first_phrase, own_phrases, sample_phrases, spread
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.facts.request import Declarations
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.decision import SideDecision
from agenthint_proxy.sessions.fingerprints import PHRASES_PER_SUMMARY
from agenthint_proxy.sessions.session import Session, new_session


def begin(decision: SideDecision, declared: Declarations, now: float) -> Change | None:
    """The change to its owner, if it has one."""
    if len(decision.subjects) == 1:
        change = Change(decision.subjects[0], now)
    elif decision.declared_id:
        change = Change(new_session(decision.declared_id, declared.agent_type, declared.tenant, now), now)
    else:
        return None
    change.set(open_requests=change.session.open_requests + 1)
    change.add_upstream(declared.upstream)
    return change


def finish(session: Session, decision: SideDecision, is_owner: bool, reply: Reply, now: float) -> Change:
    change = Change(session, now if is_owner else None)
    change.set(open_requests=session.open_requests - is_owner)
    if reply.outcome is not Outcome.COMPLETE:
        return change
    fingerprints = session.fingerprints
    if decision.last_piece is not None and reply.digests:
        fingerprints = replace(fingerprints, side_exchange=decision.last_piece + reply.digests)
    elif decision.summary_phrases_needed is not None:  # the session has summarised itself
        fingerprints = replace(fingerprints, side_exchange=b"")
    if decision.summary_phrases_needed is not None:
        phrases = _summary_phrases(reply, decision.quoted_phrases)
        if len(phrases) >= decision.summary_phrases_needed:
            fingerprints = fingerprints.with_summary(phrases, session.call_index)
        change.set(side_calls=session.side_calls + 1)
    change.set(fingerprints=fingerprints)
    return change


def _summary_phrases(reply: Reply, quoted: frozenset[int]) -> Phrases:
    """A summary may be written as a tool's arguments, and the provider's own may be encrypted."""
    text = "\n".join([reasoning.set_apart(reply).text, *[tool.arguments for tool in reply.tool_calls]])
    own = [each for each in own_phrases(text, 2 * PHRASES_PER_SUMMARY) if each not in quoted]
    if len(own) >= PHRASES_PER_SUMMARY:
        return tuple(spread(own, PHRASES_PER_SUMMARY))
    # A short one must come back whole. What looks like a heading may be all that sets it apart.
    others = sample_phrases(text, 2 * PHRASES_PER_SUMMARY) or (first_phrase(text) if reply.compacts else ())
    return tuple(dict.fromkeys([*own, *filterfalse(quoted.__contains__, others)]))[: PHRASES_PER_SUMMARY - 1]
