"""Agent Hint v1.0, conformance level L1: ordinary hints, no manage requests."""

from agenthint_proxy.facts.document import Document
from agenthint_proxy.hint.model import Hint
from agenthint_proxy.prediction.simple_ttl import clamp
from agenthint_proxy.sessions.session import FORK, Priority

MIN_CACHED_TOKENS = 128  # less than one KV block is never stored

_WAITING = {"priority": {"level": 3, "reason": "user_waiting"}}
_WORKING = {"priority": {"level": 1, "reason": "critical_path"}}


def document(hint: Hint) -> Document | None:
    session, call, prompt = hint.session, hint.call, hint.prompt
    if call is None:
        return None
    identity: Document = {
        "session_id": session.id,
        "call_index": session.published_index,
        "epoch": session.epoch,
        "state": "start" if call.fresh else "append",
    }
    # Here a parent is a context that this one continues, not the agent that created it.
    origin = session.lineage
    if origin.parent_id and (origin.relation == FORK or origin.fork_point):
        identity["parent_session_id"] = origin.parent_id
    blocks: Document = {"session": identity}
    if hint.priority is not None:
        blocks["priority_control"] = _WAITING if hint.priority >= Priority.NEW_TURN else _WORKING
    if hint.ttl_s and call.same_prefix and not prompt.partial and prompt.source.has_tokens(MIN_CACHED_TOKENS):
        blocks["cache_control"] = {
            "type": "ephemeral",
            "ttl_s": clamp(hint.ttl_s),
            "msg_offset": prompt.messages,
        }
    return blocks
