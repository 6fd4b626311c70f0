"""From a request and the candidates to a decision."""

from agenthint_proxy.facts.request import Prompt, Request
from agenthint_proxy.matching import identity, keys, side_calls, turns
from agenthint_proxy.matching.alignment import calls_since
from agenthint_proxy.matching.declared import by_declared_id
from agenthint_proxy.matching.evidence import Evidence
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import Key
from agenthint_proxy.matching.lineage import lineage_of, signs_of_a_task
from agenthint_proxy.matching.steps import Match
from agenthint_proxy.sessions.decision import Decision, MainDecision, Step


def place(request: Request, candidates: Candidates, now: float) -> Decision:
    """It changes nothing, so it can be asked again when a commit finds that a session has moved on."""
    evidence, declared_id = Evidence(request, candidates, now), request.declared.session_id
    if declared_id and (match := by_declared_id(evidence, declared_id)):
        rule = request.declared.evidence
    else:
        (rule, match), declared_id = identity.recognise(evidence), None
        # A sub-agent that starts from a copy of its parent looks like the parent's next call.
        if (parent := match.session) and parent.status.tools and signs_of_a_task(evidence, parent) > 1:
            inherited = evidence.alignment(parent).common
            rule, match = "forked_history", Match(Step.FIRST, parent=parent, inherited=inherited)
    if side_call := side_calls.recognise(evidence, match):
        return side_call

    session, calls_made = match.session, 1
    if session and match.step is not Step.FIRST:
        lineage = session.lineage
        if session.may_lag and session.call and not match.ends_detour:
            calls_made = max(1, calls_since(session.call, evidence.history))
    else:
        lineage = lineage_of(evidence, match, may_trust_declared=declared_id == request.declared.session_id)
    opens_turn = match.step is not Step.RETRY and turns.opens_turn(evidence, match, lineage)
    is_first = match.step is Step.FIRST and not evidence.replied and bool(evidence.prompt.last_two)
    return MainDecision(
        rule,
        match.step,
        session,
        evidence.prompt,
        declared_id,
        lineage,
        opens_turn,
        match.ends_detour,
        calls_made,
        bool(match.summary),
        frozenset(evidence.phrases.by_user if is_first else ()),
    )


def repeats_open_call(prompt: Prompt, candidates: Candidates) -> bool:
    found = candidates.by_keys((keys.request_key(prompt.history),), prompt.system_and_tools)
    return any(session.open_requests for sessions in found.values() for session in sessions)


def usual_keys(prompt: Prompt) -> list[Key]:
    """All that `place` looks up for an ordinary next call."""
    history, replied = prompt.history, prompt.replied
    found: list[Key] = [keys.request_key(history), keys.failed_key(prompt.previous, history)]
    if prompt.previous:
        found.append(prompt.previous)
    if replied:
        found.append(keys.answered_key(history[:replied]))
    return found
