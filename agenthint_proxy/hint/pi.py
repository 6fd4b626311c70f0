"""The six-block dialect of pi-agenthint. Members are written in wire order."""

from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.ids import digest_id
from agenthint_proxy.hint.model import Hint
from agenthint_proxy.prediction.statistics import Estimates
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import FORK, Priority, Session
from agenthint_proxy.sessions.status import Status, made_up_id

SHEDDING = ("prediction", "priority", "strict_priority", "agent_status", "cache_control")
MAX_ID_UNITS = 128

_REASONS = ("background", "critical_path", "user_waiting", "user_waiting")  # by level
PRIORITIES = {each: {"level": each.level, "reason": _REASONS[each.level - 1]} for each in Priority}
_ESTIMATES = ("latency_ms", "output_tokens", "interval_ms", "remaining_calls", "remaining_time_ms")


def wire_id(session_id: str) -> str:
    """Length is counted as JavaScript counts it, in UTF-16 code units."""
    units = len(session_id) if session_id.isascii() else len(session_id.encode("utf-16-le")) // 2
    return session_id if units <= MAX_ID_UNITS else digest_id(session_id)


def lineage(session: Session) -> Document:
    origin = session.lineage
    block: Document = {"session_id": wire_id(session.id)}
    if origin.parent_id:
        block["parent_session_id"] = wire_id(origin.parent_id)
        if origin.relation:
            block["derivation"] = {"relation": origin.relation}
            if origin.relation == FORK and origin.fork_point is not None:
                block["derivation"]["fork_point"] = origin.fork_point
    return block


def agent_status(status: Status, unix_offset: float) -> Document:
    block: Document = {"state": status.state, "state_since_ms": int(status.since + unix_offset)}
    if reason := status.reason:
        block["reason"] = reason
    if status.state is State.TOOL and status.tools:
        block["tools"] = [
            {"name": tool.name, "call_id": tool.call_id or made_up_id(tool.name, tool.started)}
            for tool in status.tools
        ]
    return block


def prediction(estimates: Estimates) -> Document:
    block = {name: value for name in _ESTIMATES if (value := getattr(estimates, name)) is not None}
    if action := estimates.next_action:
        tools = {"tools": [{"name": action.tool, "expected_duration_s": action.tool_duration_s}]}
        block["next_action"] = {"state": action.state, **(tools if action.tool else {}), "prob": action.prob}
    return block


def document(hint: Hint) -> Document:
    session, prompt = hint.session, hint.prompt
    identity = lineage(session)
    identity.update(agent_type=session.agent_type, call_index=session.published_index, epoch=session.epoch)
    blocks: Document = {"session": identity, "agent_status": agent_status(session.status, hint.unix_offset)}
    if hint.priority is not None:
        blocks["priority"] = PRIORITIES[hint.priority]
    if strict := hint.strict_priority:
        blocks["strict_priority"] = {"level": strict.level} | (
            {"reason": strict.reason} if strict.reason else {}
        )
    if hint.ttl_s:
        retention: Document = {"type": "ephemeral", "ttl_s": hint.ttl_s}
        # Motor drops the TTL when the range is longer than the list of messages.
        if not (prompt.partial or prompt.has_instructions or prompt.flat):
            retention["range"] = {"end": prompt.messages, "unit": "message"}
        blocks["cache_control"] = [retention]
    if hint.estimates and (predicted := prediction(hint.estimates)):
        blocks["prediction"] = predicted
    return blocks
