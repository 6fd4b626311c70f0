"""Claude Code: the session id names a family, and a sub-agent adds an id of its own."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings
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


def _recipe(url: str, model: str) -> Recipe:
    return Recipe(
        {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"},
        {"~/.claude/settings.json": as_json(hook_settings(AGENT.name, AGENT.hooks, url))},
        "The upstream must speak Anthropic's Messages API. The hooks are optional and need curl.",
    )


AGENT: Agent = Agent(
    "claude-code",
    user_agents=("claude-cli/",),
    id_header="x-claude-code-session-id",
    read_headers=_read_headers,
    program="claude",
    recipe=_recipe,
    hooks=COMMON_HOOKS | {"PostToolUseFailure": "tool_end"},
    side_wording=("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE"),
    note_wording=(
        "This session is being continued from a previous conversation",
        "Base directory for this skill:",
        "Stop hook feedback:",
    ),
)
