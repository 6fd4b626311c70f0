"""Which session an event speaks of."""

from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.phrases import phrase_hash
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import Key
from agenthint_proxy.sessions.session import Session


def keys_for(event: Event) -> list[Key]:
    return [phrase_hash(text) for text in (event.call_id, event.hook_id) if text]


def sessions_for(event: Event, candidates: Candidates) -> list[Session]:
    """By its session's id, else by its tool call's, else by the id that the agent's hooks use."""
    if event.session_id:
        return list(filter(None, [candidates.by_id(event.session_id)]))
    found = _with_tool_call(event.call_id, candidates) if event.call_id else []
    if len(found) == 1 or not event.hook_id:
        return found
    key = phrase_hash(event.hook_id)
    named = [each for each in _under(key, candidates) if each.fingerprints.hook_id == key]
    return sorted(named, key=lambda session: session.last_seen)[-1:]


def _with_tool_call(call_id: str, candidates: Candidates) -> list[Session]:
    """The sessions whose latest tool calls include this id. Those still waiting on it come alone."""
    key = phrase_hash(call_id)
    found = [each for each in _under(key, candidates) if key in each.fingerprints.tool_call_ids]
    return [session for session in found if session.status.tool(call_id)] or found


def _under(key: Key, candidates: Candidates) -> list[Session]:
    return candidates.by_keys((key,), instructions=(0, 0)).get(key, [])
