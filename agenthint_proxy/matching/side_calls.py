"""Whether a request is a side call, and which sessions it may serve.

The first rule in `RULES` that fits decides. Words alone seldom do, as a person may use the same ones.
"""

from collections.abc import Callable

from msgspec.structs import replace

from agenthint_proxy.facts.history import DIGEST_SIZE, TEXT, kinds_of
from agenthint_proxy.facts.request import Housekeeping
from agenthint_proxy.matching import keys
from agenthint_proxy.matching.alignment import latest_call
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.identity import is_handing_over
from agenthint_proxy.matching.lineage import task_phrases
from agenthint_proxy.matching.quotes import Quote
from agenthint_proxy.matching.steps import SUMMARY_PHRASES, Match
from agenthint_proxy.sessions.decision import SideCall, Step
from agenthint_proxy.sessions.lifecycle import Compaction, State
from agenthint_proxy.sessions.session import Call, Session

WARMING_TOKENS = 16  # the smallest limit that the Responses API takes
MAX_COMPACTION_CALLS = 3  # a `compaction_start` that is never closed must not demote a session for ever

Subjects = list[Session] | None
"""None when the rule does not fit. A side call may serve no session that is known."""


def _owner(evidence: Evidence, match: Match) -> Session | None:
    """The session whose history or id the request has."""
    return match.session or (None if evidence.declared.session_id else match.parent)


def _subjects(evidence: Evidence, match: Match) -> list[Session]:
    if owner := _owner(evidence, match):
        return [owner]
    return _most_quoted(_quotes(evidence, match)) or []


def _quotes(evidence: Evidence, match: Match) -> list[Quote]:
    """For a request that belongs to no session. An old session needs more than a question in common."""
    if evidence.declared.session_id or _owner(evidence, match) or evidence.prompt.partial:
        return []
    return [
        quote
        for quote in evidence.quotes
        if quote.ids or quote.exchanges or (any(quote.weight) and evidence.is_live(quote.session))
    ]


def _most_quoted(quotes: list[Quote]) -> Subjects:
    return [quote.session for quote in quotes if quote.weight == quotes[0].weight] or None


def _owner_in_doubt(evidence: Evidence, match: Match) -> Session | None:
    """The owner, unless the request is plainly its own next call."""
    owner = _owner(evidence, match)
    if owner is None or owner.call is None or match.step is Step.RETRY or match.summary or match.ends_detour:
        return None
    just_compacted = owner.compaction in (Compaction.COUNTED, Compaction.COUNTED_EARLY)
    is_asked = evidence.prompt.ends_in_user_text or evidence.prompt.closing_order
    return owner if is_asked and not just_compacted and not is_handing_over(owner) else None


def declared_side(evidence: Evidence, match: Match) -> Subjects:
    """Our header, the agent's, or the API itself says so."""
    return (
        _subjects(evidence, match) if evidence.declared.side or evidence.prompt.asks_for_compaction else None
    )


def side_thread(evidence: Evidence, match: Match) -> Subjects:
    """It answers the tool calls of a side call."""
    called_tools = evidence.last_reply and evidence.last_reply[-DIGEST_SIZE:][:1] != TEXT
    if not called_tools or (match.session and match.session.call and evidence.has_same_system(match.session)):
        return None
    return evidence.find(keys.side_thread_key(evidence.last_exchange)) or None


def cache_warming(evidence: Evidence, match: Match) -> Subjects:
    """A new and tiny limit on a prompt that a session has sent, or that only adds the reply to be scored."""
    limit, history = evidence.prompt.max_tokens, evidence.history
    if limit is None or not 0 <= limit <= WARMING_TOKENS:
        return None
    owner = _owner(evidence, match)
    known = [owner] if owner else filter(evidence.has_same_system, evidence.find(keys.request_key(history)))

    def repeats(call: Call) -> bool:
        if limit > 1 or evidence.prompt.partial:
            return call.history == history and call.previous == evidence.prompt.previous
        if evidence.prompt.flat:
            return match.step is not Step.REWRITE
        return bool(history) and (call.history + call.reply).startswith(history)

    found = [each for each in known if each.call and each.call.max_tokens != limit and repeats(each.call)]
    return found or (_subjects(evidence, match) if evidence.wording.is_probe else None)


def compaction_event(evidence: Evidence, match: Match) -> Subjects:
    """It comes while a declared compaction runs."""
    owner = _owner(evidence, match)
    if owner is None:
        quotes = [] if evidence.prompt.tools else _quotes(evidence, match)
        return _most_quoted([quote for quote in quotes if quote.session.compaction is Compaction.RUNNING])
    if (
        owner.compaction is not Compaction.RUNNING
        or owner.side_calls >= MAX_COMPACTION_CALLS
        or match.summary
    ):
        return None
    same_tools = owner.call is not None and owner.call.tools == evidence.prompt.tools
    return None if match.step is Step.REWRITE and owner.side_calls and same_tools else [owner]


def quotes_session(evidence: Evidence, match: Match) -> Subjects:
    """It retells a conversation under other instructions, in whatever language."""
    return _most_quoted([quote for quote in _quotes(evidence, match) if _retells(evidence, quote)])


def _retells(evidence: Evidence, quote: Quote) -> bool:
    session, prompt, wording = quote.session, evidence.prompt, evidence.wording
    is_an_agent = bool(prompt.tools) and not prompt.limits_tool_choice
    if is_an_agent and (prompt.tools == latest_call(session).tools or task_phrases(evidence, quote)):
        return False
    if quote.ids and not is_an_agent:
        return True
    # Where neither has a system prompt, only the model's words tell a helper from the same program.
    if (
        (evidence.has_system_prompt or not quote.exchanges)
        and evidence.has_same_system(session)
        and prompt.tools == latest_call(session).tools
    ):
        return False
    if evidence.continues_side_call_of(session):  # it was a conversation of its own after all
        return False
    # Another task from the same template, or another member of a group chat, opens as the session did.
    if evidence.opens_like(session) and not (evidence.replied and quote.exchanges > 1):
        return False
    parts = bool(quote.questions) + quote.exchanges + bool(quote.arguments)
    if is_an_agent:  # one that is handed another's work looks much the same
        return parts + quote.ids > 1 and (
            wording.is_transcript or wording.housekeeping >= Housekeeping.PLAUSIBLE
        )
    if task_phrases(evidence, quote) and not quote.questions and not quote.exchanges:
        return False
    return parts > 1 or not prompt.history or wording.housekeeping >= Housekeeping.PLAUSIBLE


def repeats_question(evidence: Evidence, match: Match) -> Subjects:
    """A helper is given the question on which a session is still at work: to pick tools, or to note it."""
    prompt, found = evidence.prompt, []
    for quote in [] if evidence.replied else _quotes(evidence, match):
        session, call = quote.session, latest_call(quote.session)
        is_busy = call.is_open or session.status.state is State.TOOL
        verbatim = bool(prompt.history) and prompt.history[-DIGEST_SIZE:] in call.history
        if not quote.questions or evidence.is_same_agent(call) or task_phrases(evidence, quote):
            continue
        if not verbatim and evidence.opens_like(session):
            continue
        # Two agents may be asked the same thing. But only a helper begins with another's later question.
        has_no_tools = bool(call.tools) and not prompt.tools and not quote.exchanges
        begins_late = verbatim and len(kinds_of(prompt.history)) == 1 and not evidence.opens_like(session)
        keeps_notes = (
            verbatim and bool(call.tools) and evidence.wording.housekeeping >= Housekeeping.PLAUSIBLE
        )
        if keeps_notes or (is_busy and (has_no_tools or (begins_late and call.index > 1))):
            found.append(quote)
    return _most_quoted(found)


def other_instructions(evidence: Evidence, match: Match) -> Subjects:
    """A session's history or id, under another system prompt or without its tools."""
    owner = _owner_in_doubt(evidence, match)
    return [owner] if owner and _has_other_instructions(evidence, owner, latest_call(owner)) else None


def _has_other_instructions(evidence: Evidence, owner: Session, call: Call) -> bool:
    prompt, wording = evidence.prompt, evidence.wording
    new_system, new_tools = prompt.system != call.system, prompt.tools != call.tools
    tools_withdrawn = (new_tools and not prompt.tools) or (
        prompt.limits_tool_choice and not call.limits_tool_choice
    )
    asks_for_housekeeping = wording.housekeeping >= Housekeeping.PLAUSIBLE
    if evidence.replied or prompt.partial:
        checks_it = new_system and prompt.history == call.history  # as a guardrail beside the call does
        if tools_withdrawn and (checks_it or wording.reads_like_an_order):
            return True
        return asks_for_housekeeping and (tools_withdrawn or (new_system and (new_tools or not prompt.tools)))

    # It has none of the session's replies: a question beside it, unless it is the first one again.
    if tools_withdrawn and (asks_for_housekeeping or wording.is_transcript):
        return True
    helps_a_tool = new_tools and owner.status.state is State.TOOL and not evidence.declared.shared_id
    starts_over = call.history.startswith(prompt.history) and (
        call.failed or not call.tools or bool(prompt.tools)
    )
    return new_system and not starts_over and (not prompt.tools or helps_a_tool)


def side_wording(evidence: Evidence, match: Match) -> Subjects:
    """The program's own words say so, or a session's history or id comes with an order for housekeeping."""
    housekeeping = evidence.wording.housekeeping
    if housekeeping is Housekeeping.CERTAIN:
        return _subjects(evidence, match)
    owner = _owner_in_doubt(evidence, match) if housekeeping is Housekeeping.LIKELY else None
    stands_alone = not (evidence.replied or evidence.prompt.tools)
    return [owner] if owner and (stands_alone or match.step is not Step.REWRITE) else None


RULES: dict[str, Callable[[Evidence, Match], Subjects]] = {
    "declared_side": declared_side,
    "side_thread": side_thread,
    "cache_warming": cache_warming,
    "compaction_event": compaction_event,
    "quotes_session": quotes_session,
    "repeats_question": repeats_question,
    "other_instructions": other_instructions,
    "side_wording": side_wording,
}


def recognise(evidence: Evidence, match: Match) -> SideCall | None:
    for name, rule in RULES.items():
        if (subjects := rule(evidence, match)) is not None:
            return _side_call(evidence, name, subjects)
    return None


def _side_call(evidence: Evidence, rule: str, subjects: list[Session]) -> SideCall:
    wording, declared_id = evidence.wording, evidence.declared.session_id
    # A declared id outweighs the traffic, unless it is one that an agent shares with its sub-agents.
    if declared_id and not (evidence.declared.shared_id and len(subjects) == 1):
        named = evidence.candidates.by_id(declared_id)
        subjects = [named] if named else []
    # Under the session's own instructions, what follows a tool call is the session itself.
    is_apart = not any(
        each.call and evidence.has_same_system(each) and evidence.has_system_prompt for each in subjects
    )
    side_call = SideCall(
        rule, tuple(subjects), declared_id, last_piece=evidence.history[-DIGEST_SIZE:] if is_apart else None
    )
    if rule == "cache_warming" or wording.takes_notes:
        return side_call
    is_asked_for = (
        rule in ("declared_side", "compaction_event") or wording.housekeeping >= Housekeeping.PLAUSIBLE
    )
    return replace(
        side_call,
        summary_phrases_needed=1 if is_asked_for else SUMMARY_PHRASES,
        quoted_phrases=frozenset(evidence.phrases.anywhere),
    )
