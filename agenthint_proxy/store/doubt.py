"""Which decisions must not be trusted while the store cannot be asked."""

from agenthint_proxy.facts.history import HUMAN, RESULT, UNIQUE_CALL, kinds_of
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.sessions.decision import Decision, SideDecision
from agenthint_proxy.sessions.session import Call


def may_know_more(decision: Decision, prompt: Prompt, is_replica: bool) -> bool:
    """Whether the store may have a session for this request, or a later version of the one in memory.

    `is_replica` says that other proxies serve the same sessions.
    """
    sessions = decision.subjects if isinstance(decision, SideDecision) else (decision.session,)
    known = [session for session in sessions if session and (session.call or not is_replica)]
    if not known:
        return bool(prompt.has_history or prompt.flat)
    return is_replica and any(
        session.may_lag and session.call and not _shows_all_since(session.call, prompt) for session in known
    )


def _shows_all_since(call: Call, prompt: Prompt) -> bool:
    """Whether the request has every call that was made after this one, so that they can be counted."""
    if call.is_repeated_by(prompt):
        return True
    if prompt.partial:
        return bool(call.response) and prompt.previous == call.response
    answered = prompt.history[: prompt.replied]
    if UNIQUE_CALL in kinds_of(call.reply) and answered.endswith(call.reply):
        return True
    # Some agents keep the start of a history, and put a summary after it.
    has_insertion = RESULT + HUMAN in kinds_of(answered[len(call.history) :])
    return not has_insertion and call.is_continued_by(prompt)
