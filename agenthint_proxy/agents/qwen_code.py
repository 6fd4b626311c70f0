"""Qwen Code sends no id. Its compaction and memory calls carry the whole history."""

from agenthint_proxy.agents.base import Agent
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings

NAME = "qwen-code"
HOOKS = COMMON_HOOKS | {
    "PostToolUseFailure": "tool_end",
    "StopFailure": "turn_end",
    "Notification:idle_prompt": "turn_end",  # the only hook that follows Esc
    "SubagentStop": "session_end",
}


def _recipe(url: str, model: str) -> Recipe:
    settings = {
        "security": {"auth": {"selectedType": "openai"}},
        **hook_settings(NAME, HOOKS, url),
    }
    return Recipe(
        {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": model},
        {"~/.qwen/settings.json": as_json(settings)},
        "The hooks are optional and need curl.",
    )


AGENT = Agent(
    NAME,
    user_agents=("qwencode/",),
    program="qwen",
    recipe=_recipe,
    hooks=HOOKS,
    question_tools=("ask_user_question",),
    hooks_name_the_session=False,
    side_wording=(
        "You are the component that summarizes",
        "Managed memory has",
        "[SUGGESTION MODE",
        "You are a security classifier",
    ),
    note_wording=("Please continue.",),
)
