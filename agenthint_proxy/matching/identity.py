"""Whose call it is. The first rule in `RULES` that has an answer decides."""

import re
from collections.abc import Callable, Iterable

from agenthint_proxy.facts.history import (
    CALL,
    DIGEST_SIZE,
    FROM_MODEL,
    TEXT,
    UNIQUE_CALL,
    digests_in,
    history_of,
    kinds_of,
)
from agenthint_proxy.facts.phrases import Phrases
from agenthint_proxy.matching import keys, steps
from agenthint_proxy.matching.alignment import Alignment, Relation, latest_call, reply_starts
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.quotes import Quote, holds_reply, most_quoted
from agenthint_proxy.matching.rollouts import extended_prompt, forked_prompt
from agenthint_proxy.matching.steps import Match, step_within
from agenthint_proxy.sessions.decision import Step
from agenthint_proxy.sessions.lifecycle import Compaction, State
from agenthint_proxy.sessions.session import Session

ADDED_PIECES = 16  # how much an agent may add to a request whose reply it did not get, or dropped
UNSEEN_REPLIES = 3
_HANDOFF_TOOL = re.compile(r"(?i)((^|[-._])transfer_to_|^handoff)(?!(_to_)?(human|user|live))")


def _by_exact_key(evidence: Evidence, key: int) -> list[Session]:
    """Once the model has spoken, the system prompt may change. Before that it is all there is."""
    found = evidence.find(key)
    has_spoken = evidence.replied or evidence.prompt.previous
    return list(filter(evidence.has_same_system, found)) or (found if has_spoken else [])


def _is_under_way(evidence: Evidence, session: Session) -> bool:
    """Its latest request held the model's own words, and not just a greeting or examples."""
    call, has_spoken = latest_call(session), evidence.replied or evidence.prompt.flat
    return bool(has_spoken) and (call.index > 1 or UNIQUE_CALL in kinds_of(call.history))


def same_request(evidence: Evidence) -> Match | None:
    """A request that failed, again."""
    for session in _by_exact_key(evidence, keys.failed_key(evidence.prompt.previous, evidence.history)):
        # Every run of a task opens with the same request, long after the one that failed has given up.
        is_waiting = session.status.state is not State.FINALIZE and evidence.is_live(session)
        if is_waiting or evidence.replied or evidence.prompt.previous:
            return Match(Step.RETRY, session)
    return None


def previous_response_id(evidence: Evidence) -> Match | None:
    """The provider holds the history, under an id that it gave to a session."""
    previous = evidence.prompt.previous
    for session in evidence.find(previous) if previous else ():
        call = latest_call(session)
        again = call.previous == previous and not call.is_open
        if call.response == previous or (again and (call.failed or call.is_repeated_by(evidence.prompt))):
            return step_within(evidence, session)
    return None


def reply_returned(evidence: Evidence) -> Match | None:
    """The ordinary next call: a session's last request, the model's reply to it, and something new."""
    if not evidence.replied:
        return None
    found = evidence.find(keys.answered_key(evidence.history[: evidence.replied]))
    if len(found) > 1:  # one id may have been given to calls with other arguments
        same = evidence.answered_with_the_same_calls()
        found = [each for each in same if evidence.last_reply in latest_call(each).replies] or found
    elif not (found or (kinds_of(evidence.last_reply).endswith(UNIQUE_CALL) and evidence.knows_last_reply)):
        found = evidence.answered_with_the_same_calls()  # its ids may have been rewritten
    return Match(Step.NEXT, found[0]) if found else None


def shared_history(evidence: Evidence) -> Match | None:
    """The next call of an agent that edits its history, or that goes on without its latest call."""
    most_ids = max([each.unique_ids for each in evidence.relatives], default=0)
    going_on = [each for each in evidence.relatives if each.continues and each.unique_ids == most_ids]
    awaiting = [each for each in going_on if each.session.fingerprints.summaries]
    summarised = [each for each in awaiting if steps.summary_held(evidence, each.session)]
    if not (fitting := summarised or [each for each in going_on if _is_tied(evidence, each)]):
        returning = (each for each in evidence.relatives if steps.returns_from_detour(evidence, each.session))
        return next((Match(Step.NEXT, each.session, ends_detour=True) for each in returning), None)

    def strength(each: Alignment) -> tuple[bool, ...]:
        same_calls = latest_call(each.session).reply_without_ids == evidence.last_reply_without_ids
        return each.at_last_exchange, evidence.has_same_system(each.session), same_calls

    best, *others = sorted(fitting, key=strength, reverse=True) if len(fitting) > 1 else fitting
    rivals = [each for each in others if each.shared == best.shared and strength(each) == strength(best)]
    if any(each.session.fingerprints.task != best.session.fingerprints.task for each in rivals):
        return None  # a window has kept only what other conversations have said too
    # It may be another task's, which has sent this very request.
    begins_otherwise = best.common * DIGEST_SIZE < reply_starts(evidence.history)[0]
    is_anothers = begins_otherwise and not summarised and evidence.find(keys.request_key(evidence.history))
    return None if is_anothers else step_within(evidence, best.session)


def _is_tied(evidence: Evidence, alignment: Alignment) -> bool:
    """Replies repeat and so do some providers' call ids, so one of them alone ties nothing."""
    session, shared, most = alignment.session, alignment.shared, evidence.relatives[0].shared
    if shared < most and not (alignment.at_last_exchange and 2 * shared > most):  # a twin may be a step ahead
        return False
    if alignment.unique_ids > 1 or (latest_call(session).partial and shared > 1):
        return True
    if alignment.relation is Relation.EXTENDS:
        is_telling = alignment.at_last_exchange or alignment.unique_ids or _is_under_way(evidence, session)
        if is_telling and alignment.shares_user_text:
            return True
        return not evidence.phrases.by_user.isdisjoint(session.fingerprints.questions)  # less its reminder
    if shared == 1:  # a window has kept only the last tool call, or the provider's summary
        is_telling = alignment.unique_ids or session.compaction is Compaction.COUNTED
        return bool(is_telling) and evidence.history[0] in FROM_MODEL
    # The next member of a group chat is shown the same words, but has its own tools and sees no calls.
    is_alike = evidence.has_same_tools(session) or CALL in kinds_of(evidence.last_reply)
    return bool(alignment.unique_ids) or evidence.has_same_system(session) or (shared > 2 and is_alike)


def reply_edited(evidence: Evidence) -> Match | None:
    """A session's latest reply has been trimmed, added to, or written into the message that it answered."""
    if retold := next((quote for quote in evidence.quotes if _is_written_out(evidence, quote)), None):
        return Match(Step.NEXT, retold.session)
    if not evidence.replied or evidence.knows_last_reply:
        return None
    said = next((piece for piece in reversed(evidence.prompt.latest) if piece[0] == TEXT), (TEXT, ""))
    found = []
    for quote in evidence.quotes:
        session, call = quote.session, latest_call(quote.session)
        begins_alike = evidence.history.startswith(call.history) or evidence.begins_like(session)
        by_id = any(digest in call.reply for digest in evidence.phrases.ids)
        is_held = by_id or holds_reply(evidence.phrases.of(said), session.fingerprints.last_reply)
        if begins_alike and is_held and evidence.has_same_system(session):
            found.append((by_id or history_of([(TEXT, said[1][: call.reply_length])]) == call.reply, session))
    return step_within(evidence, max(found, key=lambda pair: pair[0])[1]) if found else None


def _is_written_out(evidence: Evidence, quote: Quote) -> bool:
    call, kept = latest_call(quote.session), quote.session.fingerprints
    has_its_task = quote.has_whole_task and evidence.begins_like(quote.session)
    has_its_reply = has_its_task and holds_reply(evidence.phrases.by_user, kept.last_reply)
    return has_its_reply and evidence.stands_where(call) and not call.is_repeated_by(evidence.prompt)


def request_returned(evidence: Evidence) -> Match | None:
    """A session's last request again, with more added, or with replies that the proxy did not see."""
    history = memoryview(evidence.history)
    shortest = max(evidence.replied, len(history) - ADDED_PIECES * DIGEST_SIZE, DIGEST_SIZE)
    for end in range(len(history), shortest - 1, -DIGEST_SIZE):
        repeats = end == len(history)
        for session in _by_exact_key(evidence, keys.request_key(history[:end])):
            if latest_call(session).is_open and not (repeats and evidence.declared.retry):
                continue
            # Other runs of the task, and tasks with the same brief, open in the same way.
            if _is_under_way(evidence, session) or (not repeats and _is_asked_again(evidence, session)):
                return step_within(evidence, session)
    return _before_unseen_replies(evidence) if evidence.replied and not evidence.knows_last_reply else None


def _is_asked_again(evidence: Evidence, session: Session) -> bool:
    """The reply was of no use: it did not arrive, or the agent itself complains of it."""
    prompt = evidence.prompt
    from_agent = not prompt.ends_in_user_text or evidence.wording.is_agents_note(prompt.last_text)
    return evidence.is_live(session) and (from_agent or not latest_call(session).reply)


def _before_unseen_replies(evidence: Evidence) -> Match | None:
    starts = reply_starts(evidence.history)
    for start in dict.fromkeys([*starts[::-1][:UNSEEN_REPLIES], starts[0]]):
        found = evidence.find(keys.request_key(evidence.history[:start]))
        if start == starts[0]:  # every run of a task has this request, so it must be the only one
            found = [each for each in found if each.may_lag or (len(starts) == 1 and evidence.is_live(each))]
            found = list(filter(evidence.has_same_system, found))
        found = [each for each in found if not latest_call(each).is_open]
        if len(found) == 1 and not evidence.find(evidence.history[start:][:DIGEST_SIZE]):
            return Match(Step.NEXT, found[0])
    return None


def summary_came_back(evidence: Evidence) -> Match | None:
    """The model's summary of a session, wherever the request holds it."""
    found: dict[tuple[int, int], dict[Phrases, Match]] = {}
    for quote in evidence.quotes:
        session, call = quote.session, latest_call(quote.session)
        is_its_agents = any(map(evidence.shares_system_or_tools, (call, call.before or call)))
        is_tied = is_its_agents or (evidence.replied and call.before and evidence.holds_exchange(call.before))
        if is_tied and not call.is_open and (match := steps.summary_returned(evidence, session)):
            # Runs of one task may get the same summary. What was kept beside it tells them apart.
            held = evidence.phrases.anywhere.intersection(match.summary)
            by_task = found.setdefault((len(held), evidence.alignment(session).shared), {})
            by_task.setdefault(session.fingerprints.task, match)
    best = list(found[max(found)].values()) if found else []
    return best[0] if len(best) == 1 else None  # what several tasks were told is none of theirs


def handoff(evidence: Evidence) -> Match | None:
    """A session has asked to be handed over, and this retells its history or repeats its question."""
    quotes = [quote for quote in evidence.quotes if is_handing_over(quote.session)]
    waiting = most_quoted([quote for quote in quotes if quote.ids or _may_take_over(evidence, quote)])
    if len(waiting) != 1 or evidence.has_same_system(waiting[0]):
        return None
    step = Step.NEXT if latest_call(waiting[0]).is_repeated_by(evidence.prompt) else Step.REWRITE
    return None if evidence.wording.declares_side_call else Match(step, waiting[0])


def _may_take_over(evidence: Evidence, quote: Quote) -> bool:
    """Another customer of the same program has its tools too, and may open with the same wish."""
    at_once = evidence.follows_at_once(session := quote.session)
    if evidence.has_same_tools(session):
        return quote.has_whole_task and at_once and evidence.history not in latest_call(session).history
    return quote.has_whole_task and (at_once or (bool(evidence.prompt.tools) and evidence.is_live(session)))


def is_handing_over(session: Session) -> bool:
    return any(_HANDOFF_TOOL.search(tool.name) for tool in session.status.tools)


def forked_history(evidence: Evidence) -> Match | None:
    """An earlier point of a session, with a reply that the model sent to it."""
    if evidence.prompt.flat:
        return forked_prompt(evidence)
    if evidence.prompt.partial:
        parents = evidence.find(evidence.prompt.previous) if evidence.prompt.previous else []
        return Match(Step.FIRST, parent=parents[0]) if parents else None
    digests = digests_in(evidence.history) if evidence.relatives else []
    for each in evidence.relatives:
        from_model = set(digests_in(each.session.fingerprints.reply_digests))
        # The next piece may be another choice of the reply at which the two part.
        inherited = digests[: each.common + bool(each.common)]
        if not from_model.isdisjoint(inherited[_pieces_given(each.session) :]):
            return Match(Step.FIRST, parent=each.session, inherited=each.common)
        # A window may have slid past the beginning, or the session may have been compacted since.
        own_calls = [digest for digest in from_model.intersection(digests) if digest[:1] == UNIQUE_CALL]
        if len(own_calls) > 1 or (each.unique_ids and each.shares_user_text):
            return Match(Step.FIRST, parent=each.session)
    return None


def _pieces_given(session: Session) -> int:
    """How many came before its first reply. They may hold examples, which a reply may equal."""
    call = latest_call(session)
    starts = [*reply_starts(call.history), len(call.history)]
    return starts[-call.index] // DIGEST_SIZE if call.index < len(starts) else 0


RULES: dict[str, Callable[[Evidence], Match | None]] = {
    "same_request": same_request,
    "previous_response_id": previous_response_id,
    "reply_returned": reply_returned,
    "extended_prompt": extended_prompt,
    "shared_history": shared_history,
    "reply_edited": reply_edited,
    "request_returned": request_returned,
    "summary_returned": summary_came_back,
    "handoff": handoff,
    "forked_history": forked_history,
}


def _rules_for(evidence: Evidence) -> Iterable[str]:
    if evidence.prompt.flat:
        return "same_request", "extended_prompt", "request_returned", "forked_history"
    if evidence.prompt.partial:
        return "same_request", "previous_response_id", "forked_history"
    return ("same_request", "request_returned") if evidence.is_unrelated else RULES


def recognise(evidence: Evidence) -> tuple[str, Match]:
    for name in _rules_for(evidence):
        if match := RULES[name](evidence):
            return name, match
    return "new_history", Match(Step.FIRST)
