"""opencode: title and compaction calls carry the session's own id, and nothing to mark them."""

import json
import os
import re
from pathlib import Path

from agenthint_proxy.agents import rerouting, settings
from agenthint_proxy.agents.base import Agent, CannotConnect, Command, Headers, Overlay
from agenthint_proxy.agents.connection import ANTHROPIC, APIS, OPENAI, Api, Connection
from agenthint_proxy.agents.recipes import Recipe, as_json
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.config.merging import merged
from agenthint_proxy.facts.request import Declarations

PLUGIN = Path(__file__).with_suffix(".js")
CONTENT = "OPENCODE_CONFIG_CONTENT"
PACKAGES = {OPENAI: "@ai-sdk/openai-compatible", ANTHROPIC: "@ai-sdk/anthropic"}
UNHINTED = re.compile("google|bedrock")
FILE_NAMES = ("opencode.json", "opencode.jsonc")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = headers.get("x-opencode-session-id")
    if parent := headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id"):
        declared.parent_id, declared.relation = parent, "spawn"


def _provider(api: Api, base_url: str, key_variable: str, model: str) -> Settings:
    options = {"baseURL": base_url, "apiKey": f"{{env:{key_variable}}}"}
    return {"npm": PACKAGES[api], "options": options, "models": {model: {}}}


def _recipe(connection: Connection, model: str) -> Recipe:
    providers = {
        each.provider_id: _provider(each.api or OPENAI, connection.base_url(each), each.key_variable(), model)
        for each in connection.upstreams
    }
    for provider in providers.values():
        provider["options"] |= connection.headers_as("headers")
    config = {"model": f"{next(iter(providers))}/{model}", "provider": providers, "plugin": [PLUGIN.as_uri()]}
    return Recipe(
        {CONTROL_URL: connection.url},
        {"~/.config/opencode/opencode.json": as_json(config)},
        "The plug-in is optional.",
    )


def _folder(command: Command, variable: str, default: str) -> Path:
    return Path(command.environment.get(variable) or Path.home() / default, "opencode")


def _config(command: Command) -> Settings:
    """Its layers, merged in opencode's order."""
    environment, home = command.environment, _folder(command, "XDG_CONFIG_HOME", ".config")
    named = settings.option(command.arguments, "--dir") or next(iter(command.arguments), ".")
    upward = settings.folders_up(Path(named if os.path.isdir(named) else ".").absolute())
    depth = next((number for number, each in enumerate(upward) if os.path.exists(each / ".git")), len(upward))
    project = [] if environment.get("OPENCODE_DISABLE_PROJECT_CONFIG") else upward[: depth + 1]
    folders = [*reversed(project), *(each / ".opencode" for each in (*project, Path.home()))]
    folders += map(Path, filter(None, [environment.get("OPENCODE_CONFIG_DIR")]))
    files = [home / name for name in ("config.json", *FILE_NAMES)]
    files += map(Path, filter(None, [environment.get("OPENCODE_CONFIG")]))
    files += [each / name for each in folders for name in FILE_NAMES]
    inline = settings.parse_json(environment.get(CONTENT, "")) or {}
    return merged(*map(settings.read_json, files), inline)


def _own_providers(command: Command, config: Settings) -> rerouting.Providers:
    environment = command.environment
    logins = settings.read_json(_folder(command, "XDG_DATA_HOME", ".local/share") / "auth.json")
    providers = rerouting.built_in(logins, environment)
    for api in APIS:
        if providers.get(api.name) and (url := environment.get(api.url_variables[0])):
            providers[api.name] = [url]
    for name, provider in settings.table(config, "provider").items():
        if url := settings.text(provider, "options", "baseURL") or settings.text(provider, "api"):
            url = re.sub(r"\{env:(\w+)\}|\$\{(\w+)\}", lambda use: environment.get(use[1] or use[2], ""), url)
            providers[name] = [] if UNHINTED.search(settings.text(provider, "npm") or name) else [url]
    disabled = settings.items(config, "disabled_providers")
    return {name: urls for name, urls in providers.items() if name not in disabled}


def _connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    inline = settings.parse_json(command.environment.get(CONTENT) or "{}")
    if inline is None:
        raise CannotConnect(f"{CONTENT} does not hold a JSON object")
    config = _config(command)
    asked_for, _, model = (settings.option(command.arguments, "--model", "-m") or "").partition("/")
    model = command.model or (model if asked_for.startswith("agenthint") else "")
    default = (settings.text(config, "model") or "").partition("/")[0]
    own = _own_providers(command, config)
    keys = [
        (url, settings.text(config, "provider", name, "options", "apiKey"))
        for name, urls in own.items()
        for url in urls
    ]
    plan = rerouting.plan(command, connection, own, keys, model, asked_for or None, default or None)

    ours: Settings = {
        "provider": {provider_id: _provider(*new, model) for provider_id, new in plan.added.items()},
        "plugin": [*settings.items(inline, "plugin"), rerouting.PLUGIN.as_uri(), PLUGIN.as_uri()],
    }
    if plan.start_on:
        ours["model"] = f"{plan.start_on}/{model}"
        ours["provider"].setdefault(plan.start_on, {"models": {model: {}}})
    elif command.model and not asked_for:
        ours["model"] = model
    if allowed := settings.items(config, "enabled_providers"):
        ours["enabled_providers"] = [*allowed, *plan.added]
    if settings.has_flag(command.arguments, "--pure") or command.environment.get("OPENCODE_PURE"):
        plan.notices.append("--pure loads no plug-in, so its own providers do not come through the proxy")
    if command.arguments[:1] == ("attach",) or settings.has_flag(command.arguments, "--attach"):
        plan.notices.append("the server that it attaches to makes the calls, so none comes through the proxy")
    variables = plan.environment | {CONTENT: json.dumps(merged(inline, ours))}
    return Overlay(command.arguments, variables, plan.notices)


AGENT = Agent(
    "opencode",
    user_agents=("opencode/",),
    id_header="x-opencode-session-id",
    read_headers=_read_headers,
    program="opencode",
    recipe=_recipe,
    providers=lambda command: rerouting.upstreams_of(_own_providers(command, _config(command)), command),
    connect=_connect,
    plugin=PLUGIN,
    side_wording=("You are a title generator", "You are a context summarization agent"),
    note_wording=("What did we do so far?",),
)
