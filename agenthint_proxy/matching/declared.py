"""Whose call it is, when the request comes with an id."""

from msgspec.structs import replace

from agenthint_proxy.facts.history import HUMAN
from agenthint_proxy.matching import identity, rollouts, side_calls
from agenthint_proxy.matching.alignment import is_busy, latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.steps import Match, step_within
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.lifecycle import Compaction
from agenthint_proxy.sessions.session import Session


def by_declared_id(evidence: Evidence, session_id: str) -> Match | None:
    """None when the id is one that several conversations share, and this is not the one that holds it."""
    session, flat = evidence.candidates.by_id(session_id), evidence.prompt.flat
    if session is None or session.call is None:
        if session and session.call_index:
            return Match(Step.FIRST, session)
        origin = identity.forked_history(evidence)
        return replace(origin or Match(Step.FIRST), session=session)
    if flat:
        is_repeated = session.call.is_repeated_by(evidence.prompt)
        return step_within(evidence, session) if is_repeated else rollouts.step_to(flat, session)
    match = step_within(evidence, session)
    if evidence.declared.shared_id and not evidence.prompt.partial and not match.summary:
        return None if _is_another_conversation(evidence, session) else match
    return match


def _is_another_conversation(evidence: Evidence, holder: Session) -> bool:
    """Some agents give a sub-agent their own id. Sharing it would pile both on one server."""
    prompt, call = evidence.prompt, latest_call(holder)
    if call.is_continued_by(prompt):
        return False
    alignment = evidence.alignment(holder)
    began_with_a_helper = call.fresh and not call.tools and prompt.tools  # a title, say
    if began_with_a_helper or (alignment.continues and alignment.shared):
        return False
    if other := identity.recognise(evidence)[1].session:
        return other.id != holder.id
    if side_calls.recognise(evidence, Match(Step.NEXT, holder)):
        return False  # a side call stays with its owner
    if evidence.has_other_system_and_tools(call):
        return True
    is_compacting = holder.side_calls or holder.compaction is not Compaction.NONE
    compacted = is_compacting or evidence.wording.is_agents_note(prompt.first_text(HUMAN))
    return is_busy(holder) and not compacted and not alignment.shares_user_text
