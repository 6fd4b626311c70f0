"""Whose call it is, when the request comes with an id."""

from msgspec.structs import replace

from agenthint_proxy.facts.history import HUMAN
from agenthint_proxy.matching import identity, rollouts, side_calls
from agenthint_proxy.matching.alignment import latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.steps import Match, step_within
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.lifecycle import Compaction, State
from agenthint_proxy.sessions.session import Session


def by_declared_id(evidence: Evidence, session_id: str) -> Match | None:
    """None when the id is one that several conversations share, and this is not the one that holds it."""
    session, flat = evidence.candidates.by_id(session_id), evidence.prompt.flat
    if session is None or session.call is None:
        if session and session.call_index:
            return Match(Step.FIRST, session)
        origin = rollouts.forked_prompt(evidence, flat) if flat else identity.forked_history(evidence)
        return replace(origin or Match(Step.FIRST), session=session)
    if flat:
        return rollouts.step_within(evidence, flat, session)
    if _began_with_a_helper(evidence, session):
        return Match(Step.FIRST, session)
    match = step_within(evidence, session)
    if evidence.declared.shared_id and not evidence.prompt.partial and not match.summary:
        return None if _is_another_conversation(evidence, session) else match
    return match


def _began_with_a_helper(evidence: Evidence, session: Session) -> bool:
    """The id's only call had no tools and other instructions: a title, say, that was sent ahead."""
    call, prompt = latest_call(session), evidence.prompt
    is_other_agent = bool(prompt.tools) and not call.tools and call.system != prompt.system
    return call.index == 1 and call.fresh and is_other_agent and not (evidence.replied or prompt.partial)


def _is_another_conversation(evidence: Evidence, holder: Session) -> bool:
    """Some agents give a sub-agent their own id. Sharing it would pile both on one server."""
    prompt, call = evidence.prompt, latest_call(holder)
    if call.reply and prompt.history.startswith(call.history + call.reply):
        return False
    alignment = evidence.alignment(holder)
    if alignment.continues and alignment.shared:
        return False
    if other := identity.recognise(evidence)[1].session:
        return other.id != holder.id
    if side_calls.recognise(evidence, Match(Step.NEXT, holder)):
        return False  # a side call stays with its owner
    if prompt.system != call.system and prompt.tools != call.tools:
        return True
    compacted = (
        holder.side_calls
        or holder.compaction is not Compaction.NONE
        or evidence.wording.is_agents_note(evidence.first_text(HUMAN))
    )
    is_busy = call.is_open or holder.status.state is State.TOOL
    return is_busy and not compacted and not alignment.shares_user_text
