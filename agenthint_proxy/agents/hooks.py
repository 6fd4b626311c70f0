"""The layout of hook payloads that several agents share, and how one becomes an event."""

from msgspec import Struct

from agenthint_proxy.agents.base import Agent
from agenthint_proxy.facts.event import MAX_DURATION_MS, Event
from agenthint_proxy.facts.ids import session_id_from, tool_call_id_from, tool_name_from

COMMON_HOOKS: dict[str, str | None] = {
    "SessionStart": "session_start",
    "SessionStart:compact": "compaction_end",
    "UserPromptSubmit": "turn_start",
    "PreToolUse": "tool_start",
    "PermissionRequest": "human_wait_start",
    "PostToolUse": "tool_end",
    "PreCompact": "compaction_start",
    "PreCompact:auto": None,  # no hook says that it has failed, and the turn's next calls would be demoted
    "PostCompact": "compaction_end",
    "Stop": "turn_end",
    "SessionEnd": "session_end",
}


class Payload(Struct):
    """The members that are read. Prompts, tool input and tool output are skipped unparsed."""

    hook_event_name: str
    session_id: str | None = None
    agent_id: str | None = None
    source: str | None = None
    reason: str | None = None
    trigger: str | None = None
    notification_type: str | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None  # the provider's id, where tool_use_id is the agent's own
    tool_use_id: str | None = None
    duration_ms: float | None = None


def event_of(payload: Payload, agent: Agent) -> Event | None:
    """None for a hook that says nothing of the lifecycle."""
    hook = payload.hook_event_name
    variant = payload.source or payload.reason or payload.trigger or payload.notification_type
    name = agent.hooks.get(f"{hook}:{variant}", agent.hooks.get(hook))
    if not name or not payload.session_id or (hook.startswith("Subagent") and not payload.agent_id):
        return None
    call_id, duration = payload.tool_call_id or payload.tool_use_id, payload.duration_ms
    is_approval = hook == "PermissionRequest" and payload.tool_name not in agent.question_tools
    event = Event(
        name,
        session_id_from(payload.agent_id or payload.session_id),
        tool_call_id_from(call_id) if call_id else None,
        tool_name_from(payload.tool_name) if payload.tool_name else None,
        duration if duration is not None and 0 <= duration <= MAX_DURATION_MS else None,
        "approval" if is_approval else "input",
    )
    if hook == "SubagentStart":
        event.parent_session_id, event.relation = session_id_from(payload.session_id), "spawn"
    return event
