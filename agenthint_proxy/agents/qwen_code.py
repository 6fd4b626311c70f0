"""Qwen Code sends no id. Its compaction and memory calls carry the whole history."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from agenthint_proxy.agents import settings
from agenthint_proxy.agents.base import Agent, CannotConnect, Command, Overlay
from agenthint_proxy.agents.connection import ANTHROPIC, OPENAI, Api, Connection, Upstream, no_key_notice
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings, with_hooks
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.merging import merged
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM

NAME = "qwen-code"
DEFAULT_MODEL = "qwen3.5-plus"
APIS = {"openai": OPENAI, "openai-responses": OPENAI, "anthropic": ANTHROPIC}
SYSTEM_FILE, DEFAULTS_FILE = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
SYSTEM_FOLDER = {
    "darwin": "/Library/Application Support/QwenCode",
    "win32": "C:/ProgramData/qwen-code",
}.get(sys.platform, "/etc/qwen-code")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*["']?([^\s"'#]*)""")
HOOKS = COMMON_HOOKS | {
    "PostToolUseFailure": "tool_end",
    "StopFailure": "turn_end",
    "Notification:idle_prompt": "turn_end",  # the only hook that follows Esc
    "SubagentStop": "session_end",
}


def _entry(connection: Connection, upstream: Upstream, api: Api, key_variable: str, model: str) -> Settings:
    return {"id": model, "baseUrl": connection.base_url(upstream, api), "envKey": key_variable}


def _recipe(connection: Connection, model: str) -> Recipe:
    chosen = connection.choose(OPENAI) or connection.upstreams[0]
    config: Settings = {"security": {"auth": {"selectedType": "openai"}}}
    generation = {"generationConfig": connection.headers_as("customHeaders")} if connection.headers else {}
    if generation:
        config["model"] = generation
    for upstream in sorted(connection.upstreams, key=lambda each: each != chosen):
        if len(connection.upstreams) > 1:
            api = upstream.api or OPENAI
            entry = _entry(connection, upstream, api, upstream.key_variable(), model) | generation
            config.setdefault("modelProviders", {}).setdefault(api.name, []).append(entry)
    return Recipe(
        {"OPENAI_BASE_URL": connection.base_url(chosen), "OPENAI_MODEL": model},
        {"~/.qwen/settings.json": as_json(config | hook_settings(NAME, HOOKS, connection.url))},
        "The hooks are optional and need curl.",
    )


class _Listed(NamedTuple):
    """A model in `modelProviders` whose calls can come through the proxy."""

    provider: str
    api: Api
    entry: Settings
    url: str


class _Configuration:
    def __init__(self, command: Command) -> None:
        arguments, environment = command.arguments, command.environment
        home = Path(environment.get("QWEN_HOME") or "~/.qwen").expanduser()
        system_file = Path(environment.get(SYSTEM_FILE) or f"{SYSTEM_FOLDER}/settings.json")
        self.defaults_file = environment.get(DEFAULTS_FILE) or system_file.parent / "system-defaults.json"
        self.system = _read_system_settings(system_file)
        below = [settings.read_json(self.defaults_file), settings.read_json(home / "settings.json")]
        is_trusted = _is_trusted(merged(*below, self.system), home)
        self.layers = [*below, settings.read_json(".qwen/settings.json") if is_trusted else {}, self.system]
        self.config = config = merged(*self.layers)
        self.variables = settings.table(config, "env") | _dotenv(home, is_trusted) | dict(environment)

        self.auth_type = settings.option(arguments, "--auth-type") or settings.text(
            config, "security", "auth", "selectedType"
        )
        self.api = api = APIS.get(self.auth_type or OPENAI.name)
        self.model = (
            settings.option(arguments, "--model", "-m")
            or command.model
            or settings.text(config, "model", "name")
            or settings.text(self.variables, "ANTHROPIC_MODEL" if api is ANTHROPIC else "OPENAI_MODEL")
            or settings.text(self.variables, "QWEN_MODEL")
        )
        base_url = api and (
            settings.option(arguments, "--openai-base-url")
            or settings.text(self.variables, api.url_variables[0])
            or settings.text(config, "security", "auth", "baseUrl")
        )
        self.plain_url = self._upstream(api, base_url) if api and base_url else None
        """For a model that is not listed."""

        # Unlike other tables, this one is replaced whole by a later layer.
        tables = (settings.table(layer, "modelProviders") for layer in reversed(self.layers))
        self.providers = next(filter(None, tables), {})
        self.listed = [
            _Listed(name, listed_api, entry, self._upstream(listed_api, entry["baseUrl"]))
            for name in self.providers
            if (listed_api := APIS.get(settings.text(config, "providerProtocol", name) or name))
            for entry in settings.items(self.providers, name)
            if settings.text(entry, "baseUrl")
        ]
        fitting = [each for each in self.listed if (each.api, each.entry.get("id")) == (api, self.model)]
        self.saved_url = settings.text(config, "model", "baseUrl")
        fitting.sort(key=lambda each: each.entry["baseUrl"] != self.saved_url)
        self.url = fitting[0].url if fitting else self.plain_url
        """Where its first call would go."""

    def _upstream(self, api: Api, base_url: str) -> str:
        return api.upstream_of(_VARIABLE.sub(lambda use: str(self.variables.get(use[1], use[0])), base_url))


def _read_system_settings(file: Path) -> Settings:
    """Ours stand in for them, so a file that was passed over would lift its rules unnoticed."""
    system = settings.parse_json(settings.read_text(file))
    if system is None and os.path.exists(file):
        raise CannotConnect(f"its system settings in {file} cannot be read as a JSON object")
    return system or {}


def _is_trusted(config: Settings, home: Path) -> bool:
    """What is copied from a project's settings into ours would otherwise escape the trust prompt."""
    if not settings.table(config, "security", "folderTrust").get("enabled"):
        return True
    rules = {
        Path(path).parent if rule == "TRUST_PARENT" else Path(path): rule
        for path, rule in settings.read_json(home / "trustedFolders.json").items()
    }
    nearest = next(filter(None, map(rules.get, settings.folders_up(Path.cwd()))), None)
    return nearest in ("TRUST_FOLDER", "TRUST_PARENT")


def _dotenv(home: Path, is_trusted: bool) -> dict[str, str]:
    folders = settings.folders_up(Path.cwd()) if is_trusted else []
    in_project = (settings.read_text(each / name) for each in folders for name in (".qwen/.env", ".env"))
    texts = [
        *map(settings.read_text, (Path.home() / ".env", home / ".env")),
        next(filter(None, in_project), ""),
    ]
    return dict(_ASSIGNMENT.findall("\n".join(texts)))


def _providers(command: Command) -> dict[str, str]:
    own = _Configuration(command)
    urls = {UNNAMED_UPSTREAM: own.plain_url} if own.plain_url else {}
    urls |= {f"{each.provider}-{number}": each.url for number, each in enumerate(own.listed, 1)}
    if not urls and own.api is None:
        raise CannotConnect(f"the auth type {own.auth_type} does not come through the proxy; give --upstream")
    return urls


def _reroute(own: _Configuration, connection: Connection) -> tuple[Settings, dict[str, str]]:
    """Points the listed entries at the proxy, and gives the settings and variables for the rest."""
    ours: Settings = {}
    variables = {}
    for listed in own.listed:
        if base_url := connection.through(listed.url, listed.api):
            if listed.entry["baseUrl"] == own.saved_url:
                ours["model"] = {"baseUrl": base_url}
            listed.entry["baseUrl"] = base_url
    if own.api and own.plain_url and (base_url := connection.through(own.plain_url, own.api)):
        variables[own.api.url_variables[0]] = base_url
    # It asks DashScope for caching only at a URL that it knows to be DashScope's.
    if own.url and (base_url := connection.through(own.url)) and ".aliyuncs.com/" in own.url:
        variables["DASHSCOPE_PROXY_BASE_URL"] = base_url
    return ours, variables


def _list(
    command: Command, connection: Connection, own: _Configuration, upstream: Upstream
) -> tuple[str, Settings, list[str]]:
    """The auth type and entry for the model at an upstream that is new to it, and any notices."""
    api = command.apis[0] if len(command.apis) == 1 else upstream.api or own.api or OPENAI
    is_usual = api is own.api
    beside = {api.url_variables[0]: own.plain_url} if own.plain_url and is_usual else {}
    keys = [(each.url, settings.text(each.entry, "envKey") or each.api.key_variable) for each in own.listed]
    key = connection.key_variable(upstream, api, own.variables | beside, keys)
    entry = _entry(connection, upstream, api, key, own.model or DEFAULT_MODEL)
    if tuning := settings.table(own.config, "model", "generationConfig"):  # it skips this for a listed model
        entry["generationConfig"] = tuning | ({"customHeaders": {}} if own.url else {})
    auth_type = (is_usual and own.auth_type) or api.name
    return auth_type, entry, no_key_notice(upstream, key, api, own.variables)


def _connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    own, notices = _Configuration(command), []
    chosen = connection.choose(own.api or OPENAI, own.url)
    ours, variables = _reroute(own, connection)
    arguments, providers, auth_type = command.arguments, own.providers, own.auth_type or OPENAI.name
    for upstream in connection.given:
        if upstream.serves(own.url):
            continue
        protocol, entry, notice = _list(command, connection, own, upstream)
        notices += notice
        listed = settings.items(providers, protocol)
        if upstream == chosen:  # of the entries for a model, it takes the first
            providers = {protocol: []} | providers | {protocol: [entry, *listed]}
            auth_type, ours["model"] = protocol, {"name": entry["id"], "baseUrl": entry["baseUrl"]}
        else:
            providers[protocol] = [*listed, entry]

    if chosen is None:
        notices.append("its calls will not come through the proxy, as its model is at none of the upstreams")
    elif auth_type != own.auth_type:
        arguments = ("--auth-type", auth_type, *settings.take_option(arguments, "--auth-type")[1])
    if OPENAI.url_variables[0] in variables:
        _, arguments = settings.take_option(arguments, "--openai-base-url")
    if command.model and not settings.has_flag(arguments, "--model", "-m"):
        arguments = ("--model", command.model, *arguments)
    if settings.has_flag(arguments, "--bare", "--sandbox", "-s"):
        notices.append("with --bare or in a sandbox, its calls may not come through the proxy")

    # The system's settings win over all others, so ours stand in for them and include them.
    overlay = with_hooks(merged(own.system, ours), NAME, HOOKS, own.layers)
    file = folder / "settings.json"
    file.write_text(json.dumps(overlay | ({"modelProviders": providers} if providers else {})))
    variables |= {SYSTEM_FILE: str(file), DEFAULTS_FILE: str(own.defaults_file)}
    return Overlay(arguments, variables, notices)


AGENT = Agent(
    NAME,
    user_agents=("qwencode/",),
    program="qwen",
    recipe=_recipe,
    providers=_providers,
    connect=_connect,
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
