"""Codex: `thread-id` is the conversation. Its `session-id` is shared with sub-agents, so it is not read."""

import contextlib
import json
from pathlib import Path

import msgspec

from agenthint_proxy.agents import settings
from agenthint_proxy.agents.base import Agent, CannotConnect, Command, Headers, Overlay
from agenthint_proxy.agents.connection import OPENAI, Connection, Upstream, no_key_notice
from agenthint_proxy.agents.hooks import COMMON_HOOKS
from agenthint_proxy.agents.recipes import Recipe, as_json, hook_settings, with_hooks
from agenthint_proxy.agents.settings import Settings
from agenthint_proxy.config.merging import merged
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM, Declarations

NAME = "codex"
HEADLESS = "codex_exec"
ELSEWHERE = ("--oss", "--remote", "--cloud")
TRUSTED_OVERRIDES = "<session-flags>"  # in the key under which Codex records its trust in a hook from -c
SIDE_KINDS = ("compaction", "prewarm", "memory")
SIDE_SOURCES = ("thread_title", "system", "memory_consolidation")  # "system" writes recaps
HOOKS = COMMON_HOOKS | {
    "SessionStart:compact": None,  # it comes only with the next prompt, long after PostCompact
    "Interrupt": "turn_end",
    "SubagentStart": "session_start",
    "SubagentStop": "turn_end",  # a sub-agent stays open for more input
}


class _TurnMetadata(msgspec.Struct):
    turn_id: str | None = None
    request_kind: str | None = None
    thread_source: str | None = None
    forked_from_thread_id: str | None = None
    parent_thread_id: str | None = None


_decode = msgspec.json.Decoder(_TurnMetadata).decode


def _read_headers(headers: Headers, declared: Declarations) -> None:
    turn = _TurnMetadata()
    with contextlib.suppress(ValueError, RecursionError):
        turn = _decode(headers.get("x-codex-turn-metadata", "{}"))
    if turn.thread_source in SIDE_SOURCES:  # a throwaway thread, whose id names no conversation
        declared.side = True
        return
    declared.session_id = headers.get("thread-id")
    declared.window = headers.get("x-codex-window-id")
    declared.turn_id = turn.turn_id
    declared.side = turn.request_kind in SIDE_KINDS
    declared.end_hook_is_final = headers.get("originator", HEADLESS) == HEADLESS
    if creator := headers.get("x-codex-parent-thread-id") or turn.parent_thread_id:
        declared.parent_id, declared.relation = creator, "spawn"
    elif turn.forked_from_thread_id:
        declared.parent_id, declared.relation = turn.forked_from_thread_id, "fork"


def _provider(connection: Connection, upstream: Upstream, key_variable: str) -> Settings:
    return {
        "name": "agenthint-proxy",
        "base_url": connection.base_url(upstream),
        "env_key": key_variable,
        "wire_api": "responses",
        **connection.headers_as("http_headers"),
    }


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _recipe(connection: Connection, model: str) -> Recipe:
    chosen = connection.choose(OPENAI) or connection.upstreams[0]
    lines = [f"model = {_toml(model)}", f"model_provider = {_toml(chosen.provider_id)}"]
    for upstream in connection.upstreams:
        provider = _provider(connection, upstream, upstream.key_variable())
        lines += ["", f"[model_providers.{upstream.provider_id}]"]
        lines += [f"{key} = {_toml(value)}" for key, value in provider.items()]
    hooks = as_json(hook_settings(NAME, HOOKS, connection.url))
    return Recipe(
        {},
        {"~/.codex/config.toml": "\n".join(lines), "~/.codex/hooks.json": hooks},
        "The hooks are optional and need curl. Codex asks you to trust them once, under /hooks.",
    )


def _parse_toml(document: str) -> Settings:
    import tomli  # here, as `serve` has no use for it

    with contextlib.suppress(ValueError, RecursionError):
        return tomli.loads(document)
    return {}


def _parse_override(override: str) -> Settings:
    """A value that is not TOML is a string."""
    key, _, value = override.partition("=")
    return _parse_toml(override) or _parse_toml(f"{key} = {_toml(value.strip())}")


class _Configuration:
    """A project's own file cannot choose the provider, so it is not read."""

    def __init__(self, command: Command) -> None:
        arguments, environment = command.arguments, command.environment
        home = Path(environment.get("CODEX_HOME") or Path.home() / ".codex")
        files = [Path("/etc/codex/config.toml")]
        files += [] if settings.has_flag(arguments, "--ignore-user-config") else [home / "config.toml"]
        if profile := settings.option(arguments, "--profile", "-p"):
            files.append(home / f"{profile}.config.toml")
        self.overrides, self.other_arguments = settings.take_option(arguments, "-c", "--config")
        self.overridden = merged(*map(_parse_override, self.overrides))
        layers = [*(_parse_toml(settings.read_text(file)) for file in files), self.overridden]
        self.config = config = merged(*layers)
        self.hook_layers = [*layers, settings.read_json(home / "hooks.json")]

        self.provider_id = settings.text(config, "model_provider") or OPENAI.name
        login = settings.read_json(home / "auth.json")
        self.has_subscription = bool(login.get("tokens")) and not environment.get("CODEX_API_KEY")
        self.url = settings.text(config, "model_providers", self.provider_id, "base_url")
        """Where it would go by itself, if that is known."""
        if self.provider_id == OPENAI.name:
            has_key = login.get("OPENAI_API_KEY") or environment.get("CODEX_API_KEY")
            makers_url = OPENAI.makers_url if has_key and not self.has_subscription else None
            self.url = settings.text(config, "openai_base_url") or makers_url


def _providers(command: Command) -> dict[str, str]:
    own = _Configuration(command)
    is_unset = own.provider_id == OPENAI.name and not settings.text(own.config, "openai_base_url")
    if is_unset and (url := OPENAI.configured(command.environment)):
        return {UNNAMED_UPSTREAM: url}
    if own.url:
        return {own.provider_id: own.url}
    if not is_unset or own.has_subscription:
        reason = "a ChatGPT login" if is_unset else f"the provider {own.provider_id}"
        raise CannotConnect(f"{reason} does not come through the proxy; give --upstream URL")
    return {OPENAI.name: OPENAI.makers_url} if command.environment.get(OPENAI.key_variable) else {}


def _choose_provider(
    command: Command, connection: Connection, own: _Configuration
) -> tuple[Settings, list[str]]:
    """The settings that lead it through the proxy, and any notices."""
    ours = {upstream.provider_id: upstream for upstream in connection.given}
    upstream = ours.get(own.provider_id) or connection.choose(OPENAI, own.url) or connection.upstreams[0]
    insists = "model_provider" in own.overridden and own.provider_id not in ours
    flag = next((flag for flag in ELSEWHERE if settings.has_flag(command.arguments, flag)), None)
    base_url = connection.through(own.url) if own.url and (insists or upstream.serves(own.url)) else None
    if flag or (insists and not base_url):
        return {}, [f"its calls will not come through the proxy, as {flag or '-c'} chooses another provider"]
    if base_url and own.provider_id == OPENAI.name:
        return {"openai_base_url": base_url}, []
    if base_url:
        return {"model_providers": {own.provider_id: {"base_url": base_url}}}, []

    # A provider that is new to Codex gets no login.
    listed = settings.table(own.config, "model_providers")
    keys = [
        (settings.text(each, "base_url"), settings.text(each, "env_key"))
        for name, each in listed.items()
        if name not in ours
    ]
    key = connection.key_variable(upstream, OPENAI, command.environment, keys)
    providers = {upstream.provider_id: _provider(connection, upstream, key)}
    notices = no_key_notice(upstream, key, OPENAI, command.environment)
    return {"model_provider": upstream.provider_id, "model_providers": providers}, notices


def _connect(command: Command, connection: Connection, folder: Path) -> Overlay:
    own = _Configuration(command)
    ours, notices = _choose_provider(command, connection, own)
    ours |= {"model": command.model} if command.model else {}
    layer = with_hooks(merged(own.overridden, ours), NAME, HOOKS, own.hook_layers)
    is_trusted = TRUSTED_OVERRIDES in str(settings.table(own.config, "hooks", "state"))
    if layer["hooks"] != settings.table(own.overridden, "hooks") and not (
        is_trusted or settings.has_flag(command.arguments, "--dangerously-bypass-hook-trust")
    ):
        notices.append("the proxy's hooks stay off until you trust them, once, in `run -- codex`")

    # Those before a subcommand are lost if there are more after it, so all of them go first.
    overrides = [*own.overrides, *(f"{key}={_toml(layer[key])}" for key in (*ours, "hooks"))]
    words = [word for override in overrides for word in ("-c", override)]
    return Overlay((*words, *own.other_arguments), notices=notices)


AGENT = Agent(
    NAME,
    user_agents=("codex",),
    id_header="thread-id",
    read_headers=_read_headers,
    program="codex",
    recipe=_recipe,
    providers=_providers,
    connect=_connect,
    hooks=HOOKS,
    side_wording=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
    note_wording=("Another language model started to solve this problem",),
)
