"""Whether a request is a side call. Words alone seldom settle that, as a person may use the same ones."""

from agenthint_proxy.facts.history import USER_TEXT
from agenthint_proxy.facts.request import Chore, Declarations, Prompt
from agenthint_proxy.sessions.index import Index, asked_key
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.placement import Move, Placement
from agenthint_proxy.sessions.recognition import Recognition, latest
from agenthint_proxy.sessions.session import Call, Compaction, Session

WARMING_TOKENS = 16  # the smallest limit that the Responses API takes
MAX_COMPACTION_CALLS = 3  # a `compaction_start` that is never closed must not demote a session for ever


def standalone(seen: Recognition, index: Index, placement: Placement, now: float) -> Placement:
    """A request with no id and no replies: a new conversation, or a question about another one."""
    prompt, declared = seen.prompt, seen.declared
    if prompt.max_tokens is not None and prompt.max_tokens <= WARMING_TOKENS:
        owners = [each for each in index.tips.get(asked_key(prompt.history)) if _warms(prompt, latest(each))]
        if owners or prompt.max_tokens <= 1:
            return Placement(Move.SIDE, owners[0] if len(owners) == 1 else None, "cache_warming")
    certain = declared.side or declared.chore is Chore.CERTAIN
    if prompt.tools and not certain:
        return placement

    subjects, phrases = seen.quotes.subjects(now)
    subjects = [s for s in subjects if s.call and (s.call.system != prompt.system or s.call.tools)]
    compacting = [session for session in subjects if session.compaction is Compaction.RUNNING]
    if certain or compacting or (subjects and _is_about(subjects[0], phrases, seen)):
        subjects = compacting or subjects
        evidence = "declared_side" if declared.side else "quotes_session" if subjects else "side_wording"
        return Placement(Move.SIDE, subjects[0] if len(subjects) == 1 else None, evidence, subjects=subjects)
    if len(subjects) == 1 and phrases > 1:  # the next request may yet show that this was its summary
        placement.subjects = subjects
    return placement


def _is_about(subject: Session, phrases: int, seen: Recognition) -> bool:
    """Whether a request with no tools, which quotes so many of the session's phrases, serves it."""
    declared = seen.declared
    if declared.chore >= Chore.PLAUSIBLE or not seen.prompt.history:
        return True
    if seen.quotes.callers or (declared.transcript and phrases > 1):
        return True
    # Between a tool's end and the next call, an agent asks things such as which tools to offer.
    call = latest(subject)
    another_agent = bool(call.tools) and seen.prompt.system != call.system
    return subject.life.state is State.TOOL and another_agent and not seen.quotes.is_delegated()


def evidence(
    prompt: Prompt, declared: Declarations, placement: Placement, owner: Session | None
) -> str | None:
    """Why this is a side call of the session that it was placed with, if it is."""
    if declared.side:
        return "declared_side"
    if declared.chore is Chore.CERTAIN:
        return "side_wording"
    if prompt.max_tokens is not None and prompt.max_tokens <= 1:
        return "cache_warming"
    if owner is None or placement.summary or owner.handoff:
        return None

    call = owner.call
    if owner.compaction is Compaction.RUNNING and owner.side_calls < MAX_COMPACTION_CALLS:
        resumed = placement.move is Move.REWRITE and owner.side_calls and call and prompt.tools == call.tools
        return None if resumed else "compaction_event"
    if call is None or placement.move is Move.RETRY or owner.compaction is Compaction.DECLARED:
        return None
    if prompt.history == call.history and _warms(prompt, call):
        return "cache_warming"
    if not prompt.latest or prompt.latest[-1][0] not in USER_TEXT:
        return None
    if _has_other_instructions(prompt, declared, owner, call):
        return "other_instructions"
    return "side_wording" if declared.chore is Chore.LIKELY and placement.move is not Move.REWRITE else None


def _warms(prompt: Prompt, call: Call) -> bool:
    limit = prompt.max_tokens
    return limit is not None and limit <= WARMING_TOKENS and limit != call.max_tokens


def _has_other_instructions(prompt: Prompt, declared: Declarations, owner: Session, call: Call) -> bool:
    new_system, new_tools = prompt.system != call.system, prompt.tools != call.tools
    tools_dropped = new_tools and not prompt.tools
    asks_for_a_chore = declared.chore >= Chore.PLAUSIBLE
    if prompt.replied or prompt.partial:
        return asks_for_a_chore and (tools_dropped or (new_system and (new_tools or not prompt.tools)))

    # It has none of the session's replies: a question beside it, unless it is the first one again.
    if tools_dropped and (asks_for_a_chore or declared.transcript):
        return True
    helps_a_tool = new_tools and owner.life.state is State.TOOL and not declared.shared_id
    starts_over = call.history.startswith(prompt.history)
    return new_system and not starts_over and (not prompt.tools or helps_a_tool)
