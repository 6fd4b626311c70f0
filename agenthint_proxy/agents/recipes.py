"""What `setup` prints for an agent, and the parts that several agents' recipes share."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from agenthint_proxy.config.environment import CONTROL_TOKEN, CONTROL_URL


@dataclass(frozen=True)
class Recipe:
    environment: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    note: str = ""


def as_json(document: object) -> str:
    return json.dumps(document, indent=2)


def openai_sdk(url: str, model: str) -> Recipe:
    return Recipe(
        {"OPENAI_BASE_URL": f"{url}/v1"}, note="`agenthint-proxy run -- COMMAND` does this for you."
    )


def hook_settings(agent_name: str, hooks: Iterable[str], url: str) -> dict[str, object]:
    handlers = [{"hooks": [{"type": "command", "command": _hook_command(agent_name, url)}]}]
    return {"hooks": {hook.partition(":")[0]: handlers for hook in hooks}}


def _hook_command(agent_name: str, url: str) -> str:
    """It prints nothing, takes at most a second and always succeeds. `run` sets the URL's variable.

    The token reaches curl in a here-document, because other users can read a process's arguments.
    No variable is written as `$NAME` or `${NAME}`: Qwen Code would paste its value into the command.
    """
    return (
        f"url=${{{CONTROL_URL}:-{shlex.quote(url)}}};"
        ' curl -q -s -m 1 --noproxy "*" -o /dev/null -H "Content-Type: application/json"'
        f" ${{{CONTROL_TOKEN}:+-H@/dev/fd/3}}"
        f' --data-binary @- "${{url-}}/agenthint/hooks/{agent_name}" 2>/dev/null 3<<END || true\n'
        f"Authorization: Bearer ${{{CONTROL_TOKEN}-}}\n"
        "END"
    )
