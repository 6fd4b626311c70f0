"""Which session an event speaks of."""

from agenthint_proxy.facts.phrases import phrase_hash
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.sessions.session import Session


def with_tool_call(call_id: str | None, candidates: Candidates) -> list[Session]:
    """The sessions whose latest tool calls include this id. Those still waiting on it come alone."""
    if not call_id:
        return []
    key = phrase_hash(call_id)
    found = candidates.by_keys((key,), instructions=(0, 0)).get(key, [])
    sessions = [session for session in found if key in session.fingerprints.tool_call_ids]
    return [session for session in sessions if session.status.tool(call_id)] or sessions
