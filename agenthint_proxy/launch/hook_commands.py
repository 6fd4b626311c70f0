"""The command hooks that `setup` and `run` give to Claude Code, Codex and Qwen Code."""

import shlex
from typing import Any

from agenthint_proxy.agents.base import Agent
from agenthint_proxy.config.addresses import CONTROL_PATH, DEFAULT_HOST, DEFAULT_PORT, url_of
from agenthint_proxy.config.environment import CONTROL_TOKEN, CONTROL_URL, EVENTS_TOKEN, TENANT, TENANT_HEADER

HOOKS_PATH = f"{CONTROL_PATH}/hooks/"
USUAL_URL = url_of(DEFAULT_HOST, DEFAULT_PORT)


def hook_settings(agent: Agent, url: str = USUAL_URL) -> dict[str, Any]:
    """`run` leaves the URL as it is, so an agent that asks whether to trust the command asks once."""
    handlers = [{"hooks": [{"type": "command", "command": _hook_command(agent.name, url)}]}]
    return {"hooks": {hook.partition(":")[0]: handlers for hook in agent.hooks}}


def _hook_command(agent_name: str, url: str) -> str:
    """It prints nothing, takes at most a second and always succeeds. `run` sets the URL's variable.

    The token and the tenant reach curl in here-documents, because other users can read a process's
    arguments. No variable is written as `$NAME` or `${NAME}`, as Qwen Code would paste its value in.
    """
    token = f"${{{EVENTS_TOKEN}:-${{{CONTROL_TOKEN}-}}}}"
    return (
        f"url=${{{CONTROL_URL}:-{shlex.quote(url)}}}; signed=${{{EVENTS_TOKEN}:+1}}${{{CONTROL_TOKEN}:+1}};"
        ' curl -q -s -m 1 --noproxy "*" -o /dev/null -H "Content-Type: application/json"'
        f" ${{signed:+-H@/dev/fd/3}} ${{{TENANT}:+-H@/dev/fd/4}}"
        f' --data-binary @- "${{url-}}{HOOKS_PATH}{agent_name}" 2>/dev/null 3<<END 4<<END || true\n'
        f"Authorization: Bearer {token}\n"
        "END\n"
        f"{TENANT_HEADER}: ${{{TENANT}-}}\n"
        "END"
    )
