"""Pi sends its session id on Responses, or when session affinity is on, and never on summary calls."""

from pathlib import Path

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.agents.recipes import Recipe, as_json
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.facts.request import Declarations

PLUGIN = Path(__file__).with_suffix(".js")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = (
        headers.get("session-id") or headers.get("session_id") or headers.get("x-session-affinity")
    )


def _recipe(url: str, model: str) -> Recipe:
    provider = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "$OPENAI_API_KEY",
        "models": [{"id": model}],
    }
    settings = {"defaultProvider": "agenthint", "defaultModel": model, "extensions": [str(PLUGIN)]}
    return Recipe(
        {CONTROL_URL: url},
        {
            "~/.pi/agent/models.json": as_json({"providers": {"agenthint": provider}}),
            "~/.pi/agent/settings.json": as_json(settings),
        },
        "The extension is optional. Remove pi-agenthint, as a header that is already there is kept.",
    )


AGENT = Agent(
    "pi-agent",
    user_agents=("pi/", "pi ("),
    read_headers=_read_headers,
    program="pi",
    recipe=_recipe,
    plugin=PLUGIN,
    side_wording=("You are a context summarization assistant",),
    note_wording=(
        "The conversation history before this point was compacted",
        "Attached image(s) from tool result",
    ),
)
