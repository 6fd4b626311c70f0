"""Whether a request is a side call, and which sessions it may serve.

The first rule in `RULES` that fits decides. Words alone seldom do, as a person may use the same ones.
"""

from collections.abc import Callable

from agenthint_proxy.facts.history import DIGEST_SIZE, TEXT
from agenthint_proxy.matching import keys
from agenthint_proxy.matching.alignment import is_busy, latest_call
from agenthint_proxy.matching.commands import commands_in
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.identity import is_handing_over
from agenthint_proxy.matching.lineage import task_phrases
from agenthint_proxy.matching.quotes import Quote, holds_summary, most_quoted
from agenthint_proxy.matching.steps import Match, lacks_its_first_message, summary_held
from agenthint_proxy.sessions.decision import SideDecision, Step
from agenthint_proxy.sessions.lifecycle import Compaction, State
from agenthint_proxy.sessions.session import Call, Session

WARMING_TOKENS = 16  # the smallest limit that the Responses API takes
UNASKED_SUMMARY_PHRASES = 2  # one phrase identifies nothing, unless a summary was asked for and had no more
PASTED_PARTS = 2  # replies and tool results; a person seldom copies more of them into one message
MAX_COMPACTION_CALLS = 3  # a `compaction_start` that is never closed must not demote a session for ever

Subjects = list[Session] | None
"""None when the rule does not fit. A side call may serve no session that is known."""


def _owner(evidence: Evidence, match: Match) -> Session | None:
    """The session whose history or id the request has."""
    return match.session or (None if evidence.declared.session_id else match.parent)


def _subjects(evidence: Evidence, match: Match) -> list[Session]:
    return [owner] if (owner := _owner(evidence, match)) else most_quoted(_quotes(evidence, match))


def _quotes(evidence: Evidence, match: Match) -> list[Quote]:
    """For a request that belongs to no session. An old session needs more than a question in common."""
    if evidence.declared.session_id or _owner(evidence, match) or evidence.prompt.partial:
        return []
    quotes = [each for each in evidence.quotes if any(each.weight)]
    return [each for each in quotes if each.ids or each.exchanges or evidence.is_live(each.session)]


def _owner_in_doubt(evidence: Evidence, match: Match) -> Session | None:
    """The owner, unless the request is plainly its own next call."""
    owner = _owner(evidence, match)
    if owner is None or owner.call is None or match.step is Step.RETRY or match.summary or match.ends_detour:
        return None
    is_asked = evidence.prompt.ends_in_user_text or evidence.prompt.closing_order
    return owner if is_asked and not owner.awaits_rewrite and not is_handing_over(owner) else None


def declared_side(evidence: Evidence, match: Match) -> Subjects:
    """Our header, the agent's, the API itself or a hook says so."""
    is_declared = evidence.declared.side or evidence.prompt.asks_for_compaction
    return _subjects(evidence, match) if is_declared or _is_in_a_compaction(evidence, match) else None


def _is_in_a_compaction(evidence: Evidence, match: Match) -> bool:
    """One has been declared to start, and this is not yet the history that it leaves."""
    owner = _owner(evidence, match)
    if not owner or owner.compaction is not Compaction.RUNNING or owner.side_calls >= MAX_COMPACTION_CALLS:
        return False
    is_rewritten = match.step is Step.REWRITE and owner.side_calls and evidence.has_same_tools(owner)
    return not (match.summary or is_rewritten)


def side_thread(evidence: Evidence, match: Match) -> Subjects:
    """It goes on from a side call: it answers its tool calls, or is the next step of a compaction."""
    owner = match.session if match.session and match.session.call else None
    if evidence.last_reply and evidence.last_reply[-DIGEST_SIZE:][:1] != TEXT:
        is_its_own = owner and evidence.has_same_system(owner)
        return None if is_its_own else evidence.find(keys.side_thread_key(evidence.last_exchange)) or None
    if evidence.prompt.tools or evidence.prompt.flat or match.summary:
        return None
    known = [owner] if owner else [] if evidence.declared.session_id else [q.session for q in evidence.quotes]
    return [each for each in known if _passes_a_summary_on(evidence, each)] or None


def _passes_a_summary_on(evidence: Evidence, session: Session) -> bool:
    """To a helper that lacks the agent's first message, or to a step that puts several together."""
    if lacks_its_first_message(evidence, session):
        return bool(summary_held(evidence, session))
    said = set().union(*map(evidence.phrases.of, evidence.prompt.last_two))
    held = [each for each in session.fingerprints.each_summary() if holds_summary(said, each)]
    is_answered = evidence.replied and not evidence.knows_last_reply  # a summary stands as the model's reply
    return len(held) > 1 and (is_answered or evidence.follows_at_once(session))


def cache_warming(evidence: Evidence, match: Match) -> Subjects:
    """A new and tiny limit on a prompt that a session has sent, or that only adds the reply to be scored."""
    limit, history = evidence.prompt.max_tokens, evidence.history
    if limit is None or not 0 <= limit <= WARMING_TOKENS:
        return None
    owner = _owner(evidence, match)
    known = [owner] if owner else filter(evidence.has_same_system, evidence.find(keys.request_key(history)))

    def repeats(call: Call) -> bool:
        if limit > 1 or evidence.prompt.partial:
            return call.is_repeated_by(evidence.prompt)
        if evidence.prompt.flat:
            return match.step is not Step.REWRITE
        return bool(history) and (call.history + call.reply).startswith(history)

    found = [each for each in known if each.call and each.call.max_tokens != limit and repeats(each.call)]
    return found or (_subjects(evidence, match) if evidence.wording.is_probe else None)


def quotes_session(evidence: Evidence, match: Match) -> Subjects:
    """It retells a conversation under another system prompt, in whatever language."""
    return most_quoted([quote for quote in _quotes(evidence, match) if _retells(evidence, quote)]) or None


def _retells(evidence: Evidence, quote: Quote) -> bool:
    prompt, wording, call = evidence.prompt, evidence.wording, latest_call(quote.session)
    last_piece = prompt.history[-DIGEST_SIZE:]
    if quote.questions and quote.parts == 1 and last_piece and last_piece in call.history:
        # Anybody may ask the same, so only its system prompt can make it the helper of an agent.
        is_beside_an_agent = bool(call.tools) and not evidence.shares_system_or_tools(call)
        return is_beside_an_agent and wording.is_housekeepers_prompt
    is_asked_for, is_task = wording.asks_for_housekeeping, task_phrases(evidence, quote)
    if prompt.tools and not prompt.limits_tool_choice:  # an agent that is handed another's work looks alike
        is_apart = is_task or evidence.has_same_tools(quote.session) or _is_its_own(evidence, quote)
        return not is_apart and quote.parts + quote.ids > 1 and (wording.is_transcript or is_asked_for)
    is_apart = _is_its_own(evidence, quote) or (is_task and not quote.questions and not quote.exchanges)
    # A person may paste an error that names tool calls, and then chat on.
    is_named = quote.ids and (quote.parts or is_asked_for or is_busy(quote.session))
    return bool(is_named) or (not is_apart and (not prompt.history or _is_a_helpers(evidence, quote)))


def _is_a_helpers(evidence: Evidence, quote: Quote) -> bool:
    """A person may paste an answer, or the files that an agent has read, and a chat may recall another."""
    wording, session, kept = evidence.wording, quote.session, quote.session.fingerprints
    # An agent in a loop has always just been heard from, so what is quoted must be new, or much.
    is_news = not evidence.phrases.anywhere.isdisjoint(kept.exchanges[-1:] + kept.arguments[-1:])
    is_in_a_loop = is_busy(session) and latest_call(session).position > 1
    at_once = evidence.follows_at_once(session) and (is_news or quote.parts > 2 or not is_in_a_loop)
    if wording.asks_for_housekeeping:
        return quote.parts > 1 or at_once or wording.is_housekeepers_prompt or wording.is_transcript
    last = evidence.phrases.of(evidence.prompt.last_two[-1])
    is_retold = len(last.intersection(kept.exchanges)) > (0 if wording.is_transcript else PASTED_PARTS)
    return bool(quote.questions) and quote.parts > 1 and (at_once or is_retold)


def _is_its_own(evidence: Evidence, quote: Quote) -> bool:
    """A conversation of the same program, one that has gone on, or one that opens as the session did."""
    session = quote.session
    # Where neither has a system prompt, only the model's words tell a helper from the same program.
    same_system = evidence.has_same_system(session) and (evidence.has_system_prompt or not quote.exchanges)
    if (same_system and evidence.has_same_tools(session)) or evidence.continues_side_call_of(session):
        return True
    return evidence.begins_like(session) and not (evidence.replied and quote.exchanges > 1)


def other_instructions(evidence: Evidence, match: Match) -> Subjects:
    """A session's history or id, under another system prompt or without its tools."""
    if (owner := _owner_in_doubt(evidence, match)) is None:
        return None
    fits = _gives_an_order if evidence.prompt.has_history else _asks_beside
    return [owner] if fits(evidence, owner) else None


def _gives_an_order(evidence: Evidence, owner: Session) -> bool:
    """On the session's history, where the message of a person who has switched the tools off would stand."""
    prompt, call, wording = evidence.prompt, latest_call(owner), evidence.wording
    if not evidence.shares_system_or_tools(call) and wording.is_housekeepers_prompt:
        # A chat's own system prompt may list such a skill, and change with the time.
        is_a_programs = bool(call.tools) or evidence.follows_at_once(owner)
        return wording.has_an_orders_wording or (is_a_programs and not evidence.continues_side_call_of(owner))
    if not (call.tools and not prompt.tools) and prompt.limits_tool_choice <= call.limits_tool_choice:
        return False
    is_no_interruption = evidence.follows_at_once(owner) or wording.asks_for_housekeeping
    is_long_in_mid_turn = wording.is_long and owner.status.state is State.TOOL and is_no_interruption
    is_a_guard = call.is_open and call.is_repeated_by(prompt) and not evidence.has_same_system(owner)
    is_agents_wish = wording.is_agents_note(prompt.last_text) and wording.asks_for_housekeeping
    return bool(prompt.closing_order) or is_long_in_mid_turn or is_a_guard or is_agents_wish


def _asks_beside(evidence: Evidence, owner: Session) -> bool:
    """With the session's id and none of its replies, and with more to show that it is no new chat."""
    prompt, call, wording = evidence.prompt, latest_call(owner), evidence.wording
    if prompt.tools:  # a sub-agent inside a tool, unless it is handed the first question
        is_in_a_tool = owner.status.state is State.TOOL and not evidence.declared.shared_id
        is_its_own = evidence.shares_system_or_tools(call) or call.history.startswith(prompt.history)
        return is_in_a_tool and not is_its_own
    if wording.is_transcript and (call.tools or wording.asks_for_housekeeping):
        return True
    quote, at_once = evidence.phrases.quote_of(owner), evidence.follows_at_once(owner)
    is_about_it = any(quote.weight) or prompt.history[-DIGEST_SIZE:] in call.history
    is_for_its_work = is_busy(owner) and (is_about_it or (at_once and not evidence.declared.shared_id))
    is_declared = wording.is_housekeepers_prompt or evidence.declared.one_chat_per_id
    is_no_new_chat = is_declared or is_for_its_work or (at_once and quote.exchanges > 0)
    return is_no_new_chat and not evidence.has_same_system(owner)


def side_wording(evidence: Evidence, match: Match) -> Subjects:
    """The program's own words say so, or a session's history comes with a long order for housekeeping."""
    if evidence.wording.declares_side_call:
        return _subjects(evidence, match)
    owner = _owner_in_doubt(evidence, match)
    if owner is None or match.step is Step.REWRITE or not evidence.wording.is_long:
        return None
    return [owner] if evidence.wording.orders_housekeeping(_is_in_mid_turn(evidence, owner)) else None


def _is_in_mid_turn(evidence: Evidence, session: Session) -> bool:
    """The agent has run its tools, or was to run the reply's command and sends no output."""
    call = latest_call(session)
    if call.tools:
        return session.status.state is State.TOOL
    has_command = bool(commands_in(evidence.prompt.last_two[0][1]))
    return call.position > 1 and has_command and not evidence.ends_in_output


RULES: dict[str, Callable[[Evidence, Match], Subjects]] = {
    "declared_side": declared_side,
    "side_thread": side_thread,
    "cache_warming": cache_warming,
    "quotes_session": quotes_session,
    "other_instructions": other_instructions,
    "side_wording": side_wording,
}
NEED_NO_SESSION = ("declared_side", "cache_warming", "side_wording")


def recognise(evidence: Evidence, match: Match) -> SideDecision | None:
    has_no_ties = not (match.session or match.parent) and evidence.is_unrelated
    for name in NEED_NO_SESSION if has_no_ties else RULES:
        if (subjects := RULES[name](evidence, match)) is not None:
            return _side_call(evidence, name, subjects)
    return None


def _side_call(evidence: Evidence, rule: str, subjects: list[Session]) -> SideDecision:
    wording, declared_id = evidence.wording, evidence.declared.session_id
    # A declared id outweighs the traffic, unless it is one that an agent shares with its sub-agents.
    if declared_id and not (evidence.declared.shared_id and len(subjects) == 1):
        named = evidence.candidates.by_id(declared_id)
        subjects = [named] if named else []
    # Under the session's own system prompt, what follows a tool call is the session itself.
    is_apart = not any(each.call and evidence.has_same_system(each) for each in subjects)
    last_piece = evidence.history[-DIGEST_SIZE:] if is_apart or not evidence.has_system_prompt else None
    if rule == "cache_warming" or wording.takes_notes:
        return SideDecision(rule, tuple(subjects), declared_id, last_piece=last_piece)
    is_asked_for = rule == "declared_side" or wording.asks_for_housekeeping
    needed, quoted = 1 if is_asked_for else UNASKED_SUMMARY_PHRASES, frozenset(evidence.phrases.anywhere)
    return SideDecision(rule, tuple(subjects), declared_id, needed, quoted, last_piece)
