"""Qwen Code sends no id. Its compaction and memory calls carry the whole history."""

from agenthint_proxy.agents.base import Agent, Hooks
from agenthint_proxy.agents.hooks import COMMON_HOOKS

HOOKS: Hooks = {
    **COMMON_HOOKS,
    "PostToolUseFailure": "tool_end",
    "StopFailure": "turn_end",
    "Notification:idle_prompt": "turn_end",  # the only hook that follows Esc
    "SubagentStop": "session_end",
}


AGENT = Agent(
    "qwen-code",
    user_agents=("qwencode/",),
    program="qwen",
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
