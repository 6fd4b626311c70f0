"""The layout of hook payloads that several agents share, and how one becomes an event."""

from msgspec import Struct

from agenthint_proxy.agents.base import Agent, Hooks
from agenthint_proxy.facts.event import MAX_DURATION_MS, Event

COMMON_HOOKS: Hooks = {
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
    duration = payload.duration_ms
    is_approval = hook == "PermissionRequest" and payload.tool_name not in agent.question_tools
    event = Event(
        name,
        payload.agent_id or payload.session_id,
        payload.tool_call_id or payload.tool_use_id,
        payload.tool_name,
        duration if duration is not None and 0 <= duration <= MAX_DURATION_MS else None,
        "approval" if is_approval else "input",
    )
    if hook == "SubagentStart":
        event.parent_session_id, event.relation = payload.session_id, "spawn"
    return event.made_safe()
