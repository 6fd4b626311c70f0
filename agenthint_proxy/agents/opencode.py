"""opencode: title and compaction calls carry the session's own id, and nothing to mark them."""

from pathlib import Path

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.agents.recipes import Recipe, as_json
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.facts.request import Declarations

PLUGIN = Path(__file__).with_suffix(".js")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = headers.get("x-opencode-session-id")
    if parent := headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id"):
        declared.parent_id, declared.relation = parent, "spawn"


def _recipe(url: str, model: str) -> Recipe:
    options = {"baseURL": f"{url}/v1", "apiKey": "{env:OPENAI_API_KEY}"}
    config = {
        "model": f"agenthint/{model}",
        "provider": {
            "agenthint": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {model: {}}}
        },
        "plugin": [PLUGIN.as_uri()],
    }
    return Recipe(
        {CONTROL_URL: url}, {"~/.config/opencode/opencode.json": as_json(config)}, "The plug-in is optional."
    )


AGENT = Agent(
    "opencode",
    user_agents=("opencode/",),
    id_header="x-opencode-session-id",
    read_headers=_read_headers,
    program="opencode",
    recipe=_recipe,
    plugin=PLUGIN,
    side_wording=("You are a title generator", "You are a context summarization agent"),
    note_wording=("What did we do so far?",),
)
