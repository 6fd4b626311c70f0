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
    by_call, by_hook = (phrase_hash(each) if each else 0 for each in (event.call_id, event.hook_id))
    under = candidates.by_keys(keys_for(event), system_and_tools=(0, 0))
    found = [each for each in under.get(by_call, ()) if by_call in each.fingerprints.tool_call_ids]
    found = [each for each in found if each.status.tool(event.call_id)] or found  # those that wait on it
    if len(found) == 1 or not event.hook_id:
        return found
    named = [each for each in under.get(by_hook, ()) if each.fingerprints.hook_id == by_hook]
    return sorted(named, key=lambda session: session.last_seen)[-1:]
