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
    """The command prints nothing, takes at most a second and always succeeds. `run` sets the variable."""
    command = (
        f'url=${{{CONTROL_URL}:-{shlex.quote(url)}}}; curl -s -m 1 --noproxy "*" -o /dev/null'
        f' -H "Content-Type: application/json" -H "Authorization: Bearer ${CONTROL_TOKEN}"'
        f' --data-binary @- "${{url}}/agenthint/hooks/{agent_name}" 2>/dev/null || true'
    )
    return {"hooks": {hook: [{"hooks": [{"type": "command", "command": command}]}] for hook in hooks}}
