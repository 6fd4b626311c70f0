"""What `setup` prints for an agent, and the command hooks that `setup` and `run` both give."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from agenthint_proxy.agents import settings
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.environment import (
    CONTROL_TOKEN,
    CONTROL_URL,
    DEFAULT_PORT,
    EVENTS_TOKEN,
    TENANT,
    TENANT_HEADER,
)
from agenthint_proxy.config.merging import merged


@dataclass(frozen=True)
class Recipe:
    environment: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    note: str = ""


def as_json(document: object) -> str:
    return json.dumps(document, indent=2)


def hook_settings(agent_name: str, hooks: Iterable[str], url: str) -> Settings:
    handlers = [{"hooks": [{"type": "command", "command": _hook_command(agent_name, url)}]}]
    return {"hooks": {hook.partition(":")[0]: handlers for hook in hooks}}


def with_hooks(layer: Settings, agent_name: str, hooks: Iterable[str], in_force: list[Settings]) -> Settings:
    """The layer with our hooks after its own, but for those that a layer in force has from `setup`.

    The command is the same in every run, so an agent that asks whether to trust it asks once.
    """
    ours = hook_settings(agent_name, hooks, f"http://127.0.0.1:{DEFAULT_PORT}")["hooks"]
    added = {
        hook: settings.items(layer, "hooks", hook) + handlers
        for hook, handlers in ours.items()
        if _hook_path(agent_name) not in str([settings.items(each, "hooks", hook) for each in in_force])
    }
    return merged(layer, {"hooks": added})


def _hook_path(agent_name: str) -> str:
    return f"/agenthint/hooks/{agent_name}"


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
        f' --data-binary @- "${{url-}}{_hook_path(agent_name)}" 2>/dev/null 3<<END 4<<END || true\n'
        f"Authorization: Bearer {token}\n"
        "END\n"
        f"{TENANT_HEADER}: ${{{TENANT}-}}\n"
        "END"
    )
