"""Pi sends its session id on Responses, or when session affinity is on, and never on summary calls."""

import json
from pathlib import Path

from agenthint_proxy.agents import rerouting, settings
from agenthint_proxy.agents.base import Agent, Command, Headers, Overlay
from agenthint_proxy.agents.connection import ANTHROPIC, OPENAI, Api, Connection
from agenthint_proxy.agents.recipes import Recipe, as_json
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.facts.request import Declarations

PLUGIN = Path(__file__).with_suffix(".js")
API_NAMES = {OPENAI: "openai-completions", ANTHROPIC: "anthropic-messages"}
HINTED_APIS = (*API_NAMES.values(), "openai-responses", None)
SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
MODEL_DEFAULTS = {  # what models.json assumes, and an extension must say
    "reasoning": False,
    "input": ["text"],
    "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    "contextWindow": 128_000,
    "maxTokens": 16_384,
}


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = (
        headers.get("session-id") or headers.get("session_id") or headers.get("x-session-affinity")
    )


def _provider(api: Api, base_url: str, key_variable: str, model: Settings) -> Settings:
    return {
        "baseUrl": base_url.removesuffix(api.sdk_adds),
        "api": API_NAMES[api],
        "apiKey": f"${key_variable}",
        "models": [model],
    }


def _recipe(connection: Connection, model: str) -> Recipe:
    providers = {
        each.provider_id: _provider(
            each.api or OPENAI, connection.base_url(each), each.key_variable(), {"id": model}
        )
        | connection.headers_as("headers")
        for each in connection.upstreams
    }
    chosen = {"defaultProvider": next(iter(providers)), "defaultModel": model, "extensions": [str(PLUGIN)]}
    return Recipe(
        {CONTROL_URL: connection.url},
        {
            "~/.pi/agent/models.json": as_json({"providers": providers}),
            "~/.pi/agent/settings.json": as_json(chosen),
        },
        "The extension is optional. Remove pi-agenthint, as a header that is already there is kept.",
    )


def _read(command: Command, name: str) -> Settings:
    home = Path(command.environment.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    return settings.read_json(home / name)


def _own_providers(command: Command) -> rerouting.Providers:
    providers = rerouting.built_in(_read(command, "auth.json"), command.environment)
    for name, provider in settings.table(_read(command, "models.json"), "providers").items():
        entries = [provider, *settings.items(provider, "models")]
        if urls := [url for entry in entries if (url := settings.text(entry, "baseUrl"))]:
            providers[name] = urls if settings.text(provider, "api") in HINTED_APIS else []
    return providers


def _connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    arguments, own = command.arguments, _own_providers(command)
    if arguments and arguments[0] in SUBCOMMANDS:  # these must come first, and call no model
        return Overlay(arguments)
    model, asked_for = settings.option(arguments, "--model"), settings.option(arguments, "--provider")
    prefix, _, rest = (model or "").partition("/")
    if rest and not asked_for and prefix in (*own, *(each.provider_id for each in connection.upstreams)):
        model, asked_for = rest, prefix
    default = settings.text(_read(command, "settings.json"), "defaultProvider")
    listed = settings.table(_read(command, "models.json"), "providers")
    keys = [(url, settings.text(listed, name, "apiKey")) for name, urls in own.items() for url in urls]
    plan = rerouting.plan(command, connection, own, keys, command.model or model, asked_for, default)

    name = command.model or model
    providers = {
        provider_id: _provider(*new, {"id": name, "name": name, **MODEL_DEFAULTS})
        for provider_id, new in plan.added.items()
    }
    registering = folder / "agenthint-providers.js"
    registering.write_text(
        f"export default (pi) => Object.entries({json.dumps(providers)})"
        ".forEach(([id, provider]) => pi.registerProvider(id, provider));"
    )
    extensions = [rerouting.PLUGIN, PLUGIN, *([registering] if providers else [])]
    added = [word for path in extensions for word in ("--extension", str(path))]
    added += ["--provider", plan.start_on] if plan.start_on else []
    added += ["--model", command.model] if command.model and not model else []
    return Overlay((*added, *arguments), plan.environment, plan.notices)


AGENT = Agent(
    "pi-agent",
    user_agents=("pi/", "pi ("),
    read_headers=_read_headers,
    program="pi",
    recipe=_recipe,
    providers=lambda command: rerouting.upstreams_of(_own_providers(command), command),
    connect=_connect,
    plugin=PLUGIN,
    side_wording=("You are a context summarization assistant",),
    note_wording=(
        "The conversation history before this point was compacted",
        "Attached image(s) from tool result",
    ),
)
