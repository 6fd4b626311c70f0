"""Claude Code: the session id names a family, and a sub-agent adds an id of its own."""

from agenthint_proxy.agents.base import Agent, Headers, Hooks
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.facts.request import Declarations

SIDE_CLASSES = ("compaction", "auxiliary")
DELEGATED_CLASSES = ("subagent", "workflow")
HOOKS: Hooks = {
    **COMMON_HOOKS,
    "PostToolUseFailure": "tool_end",
    "Elicitation": "human_wait_start",
    "ElicitationResult": "human_wait_end",
    "StopFailure": "turn_end",
    "Interrupt": "turn_end",
    "Notification:idle_prompt": "turn_end",
    "SubagentStart": "session_start",
    "SubagentStop": "session_end",
    "SessionEnd:resume": "turn_end",  # the person is switching between conversations
}


def _read_headers(headers: Headers, declared: Declarations) -> None:
    # These two come only when CLAUDE_CODE_GATEWAY_HINT_HEADERS is set.
    request_class = headers.get("x-claude-code-request-class")
    declared.turn_id = headers.get("x-claude-code-prompt-id")
    declared.side = request_class in SIDE_CLASSES
    declared.from_person = False if request_class in DELEGATED_CLASSES else None

    root = headers.get("x-claude-code-session-id")
    if agent_id := headers.get("x-claude-code-agent-id"):
        declared.session_id, declared.relation = agent_id, "spawn"
        declared.parent_id = headers.get("x-claude-code-parent-agent-id") or root
    else:
        declared.session_id, declared.shared_id = root, request_class != "main"


AGENT = Agent(
    "claude-code",
    user_agents=("claude-cli/",),
    id_header="x-claude-code-session-id",
    read_headers=_read_headers,
    program="claude",
    hooks=HOOKS,
    question_tools=("AskUserQuestion",),
    probes=True,
    side_wording=("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE", "You are naming a coding session"),
    note_wording=(
        "This session is being continued from a previous conversation",
        "Base directory for this skill:",
        "Stop hook feedback:",
    ),
)
