"""Codex. With any `-c` it does without its background server, which would keep our address."""

import json
from typing import Any

from agenthint_proxy.agents.codex import AGENT
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.launch.address import OPENAI, GivenUpstream, ProxyAddress
from agenthint_proxy.launch.arguments import take_option
from agenthint_proxy.launch.base import Launch, Launcher, Overlay, Recipe, json_text
from agenthint_proxy.launch.hook_commands import hook_settings


def _provider(address: ProxyAddress, upstream: GivenUpstream, key_variable: str) -> dict[str, Any]:
    return {
        "name": "agenthint-proxy",
        "base_url": address.base_url(upstream),
        "env_key": key_variable,
        "wire_api": "responses",
        **address.headers_as("http_headers"),
    }


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    chosen = address.chosen_first(OPENAI)[0]
    lines = [f"model = {_toml(model)}", f"model_provider = {_toml(chosen.provider_id)}"]
    for upstream in address.upstreams:
        provider = _provider(address, upstream, upstream.key_variable())
        lines += ["", f"[model_providers.{upstream.provider_id}]"]
        lines += [f"{key} = {_toml(value)}" for key, value in provider.items()]
    hooks = json_text(hook_settings(AGENT, address.url))
    return Recipe(
        {},
        {"~/.codex/config.toml": "\n".join(lines), "~/.codex/hooks.json": hooks},
        "The hooks are optional and need curl. Codex asks you to trust them once, under /hooks.",
    )


def _overlay(launch: Launch) -> Overlay:
    command, address, variables = launch.command, launch.address, {}
    for_tools = {CONTROL_URL: address.url, **launch.for_tools}
    ours: dict[str, Any] = {
        f"shell_environment_policy.set.{name}": value for name, value in for_tools.items()
    }
    if command.model:
        ours["model"] = command.model
    if launch.with_hooks:
        ours |= {f"hooks.{hook}": handlers for hook, handlers in hook_settings(AGENT)["hooks"].items()}
    if address.upstreams:  # a provider that is new to Codex gets no login
        upstream = address.chosen_first(OPENAI)[0]
        variable, variables[variable] = launch.keys.for_added_provider(upstream, OPENAI)
        ours[f"model_providers.{upstream.provider_id}"] = _provider(address, upstream, variable)
        ours["model_provider"] = upstream.provider_id

    # Those before a subcommand are lost if there are more after it, so all go first. The user's win.
    theirs, others = take_option(command.arguments, "-c", "--config")
    overrides = [*(f"{key}={_toml(value)}" for key, value in ours.items()), *theirs]
    return Overlay((*(word for override in overrides for word in ("-c", override)), *others), variables)


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(
        ".codex/*.toml",
        ".codex/hooks.json",
        ".codex/.env",
        "$CODEX_HOME/*.toml",
        "$CODEX_HOME/hooks.json",
        "$CODEX_HOME/.env",
        "/etc/codex/*.toml",
    ),
    proxy_variables=("all_proxy",),
    settings_beat_variables=True,
    asks_the_system=True,
    hooks_by_default=False,  # it would ask the person whether to trust them
)
