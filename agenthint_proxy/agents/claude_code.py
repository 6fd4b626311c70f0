"""Claude Code: the session id names a family, and a sub-agent adds an id of its own."""

from agenthint_proxy.agents.base import COMMON_HOOKS, Agent, Headers
from agenthint_proxy.facts.request import Declarations

SIDE_CLASSES = ("compaction", "auxiliary")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    root = headers.get("x-claude-code-session-id")
    if agent_id := headers.get("x-claude-code-agent-id"):
        declared.session_id, declared.relation = agent_id, "spawn"
        declared.parent_id = headers.get("x-claude-code-parent-agent-id") or root
    else:
        declared.session_id, declared.shared_id = root, True
    # These two come with CLAUDE_CODE_GATEWAY_HINT_HEADERS=1.
    declared.turn_id = headers.get("x-claude-code-prompt-id")
    declared.side = headers.get("x-claude-code-request-class") in SIDE_CLASSES


AGENT = Agent(
    "claude-code",
    user_agents=("claude-cli/",),
    id_header="x-claude-code-session-id",
    read_headers=_read_headers,
    hooks=(*COMMON_HOOKS, "PostToolUseFailure"),
    side_wording=("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE"),
    note_wording=(
        "This session is being continued from a previous conversation",
        "Base directory for this skill:",
        "Stop hook feedback:",
    ),
)
