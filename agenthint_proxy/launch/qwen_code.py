"""Qwen Code. It saves the base URL of a chosen model in the user's settings, so it is never given ours."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from yarl import URL

from agenthint_proxy.agents.qwen_code import AGENT
from agenthint_proxy.config.merging import merged
from agenthint_proxy.launch.address import OPENAI, ProxyAddress
from agenthint_proxy.launch.arguments import option, take_option
from agenthint_proxy.launch.base import CannotConnect, Launch, Launcher, Overlay, Recipe, json_text
from agenthint_proxy.launch.hook_commands import hook_settings
from agenthint_proxy.net.base_urls import v1_of

DEFAULT_MODEL = "qwen3.5-plus"
SYSTEM_FILE, DEFAULTS_FILE = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
SYSTEM_FOLDER = {
    "darwin": "/Library/Application Support/QwenCode",
    "win32": "C:/ProgramData/qwen-code",
}.get(sys.platform, "/etc/qwen-code")


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    upstreams = address.chosen_first(OPENAI)
    config: dict[str, Any] = {"security": {"auth": {"selectedType": "openai"}}}
    generation = {"generationConfig": address.headers_as("customHeaders")} if address.headers else {}
    if generation:
        config["model"] = generation
    for upstream in upstreams if len(upstreams) > 1 else ():
        sdk = upstream.sdk or OPENAI
        entry = {"id": model, "baseUrl": address.base_url(upstream, sdk), "envKey": upstream.key_variable()}
        config.setdefault("modelProviders", {}).setdefault(sdk.name, []).append(entry | generation)
    return Recipe(
        {OPENAI.url_variables[0]: address.base_url(upstreams[0]), "OPENAI_MODEL": model},
        {"~/.qwen/settings.json": json_text(config | hook_settings(AGENT, address.url))},
        "The hooks are optional and need curl.",
    )


def _overlay(launch: Launch) -> Overlay:
    command, environ = launch.command, launch.command.environment
    overlay = Overlay(command.arguments)
    if command.model and not option(command.arguments, "--model", "-m"):
        overlay.arguments = ("--model", command.model, *command.arguments)
    system = Path(environ.get(SYSTEM_FILE) or f"{SYSTEM_FOLDER}/settings.json")
    defaults = Path(environ.get(DEFAULTS_FILE) or system.parent / "system-defaults.json")

    # We can add a layer of settings only in the place of one of the administrator's two.
    layers: dict[str, dict[str, Any]] = {}
    if launch.address.upstreams:
        layers[SYSTEM_FILE] = _redirect(launch, overlay, _beneath(system))
    if launch.with_hooks and not os.path.exists(defaults):
        layers[DEFAULTS_FILE] = hook_settings(AGENT)
    elif launch.with_hooks:
        overlay.notices.append(f"it gets no hooks, as they would take the place of {defaults}")
    overlay.variables[DEFAULTS_FILE] = str(defaults)  # or it would be looked for beside ours
    for variable, layer in layers.items():
        (file := launch.folder / f"{variable.lower()}.json").write_text(json.dumps(layer))
        overlay.variables[variable] = str(file)
    return overlay


def _beneath(system: Path) -> dict[str, Any]:
    """Ours stand in for the system's settings, so a file that was passed over would lift its rules."""
    try:
        return dict(json.loads(system.read_bytes())) if os.path.exists(system) else {}
    except (OSError, ValueError, TypeError):
        raise CannotConnect(f"its system settings in {system} are not a plain JSON object") from None


def _redirect(launch: Launch, overlay: Overlay, system: dict[str, Any]) -> dict[str, Any]:
    """The upstreams take the place of its list of providers, each at its own URL."""
    command, address, providers = launch.command, launch.address, dict[str, list[dict[str, str]]]()
    model = option(overlay.arguments, "--model", "-m") or command.environment.get("OPENAI_MODEL")
    model = model or launch.survey.find(r'"model"\s*:\s*\{[^{}]*"name"\s*:\s*"([^"]+)') or DEFAULT_MODEL
    for upstream in address.chosen_first(OPENAI):
        sdk = command.sdk_for(upstream) or OPENAI
        variable, overlay.variables[variable] = launch.keys.for_added_provider(upstream, sdk)
        base_url = v1_of(URL(upstream.url)).removesuffix(sdk.sdk_adds)
        providers.setdefault(sdk.name, []).append({"id": model, "baseUrl": base_url, "envKey": variable})
    if launch.survey.names_a_proxy:
        overlay.notices.append("it has a proxy in its settings. Calls that go that way get no hint")
    auth_type, [first, *_] = next(iter(providers.items()))
    _, others = take_option(overlay.arguments, "--auth-type", "--model", "-m", "--openai-base-url")
    overlay.arguments = ("--auth-type", auth_type, "--model", model, *others)
    chosen = {"model": {"name": model, "baseUrl": first["baseUrl"]}}
    return merged(system, chosen) | {"modelProviders": providers}


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(
        ".env",
        ".qwen/.env",
        ".qwen/settings.json",
        "$QWEN_HOME/.env",
        "$QWEN_HOME/settings.json",
        f"${SYSTEM_FILE}",
        f"${DEFAULTS_FILE}",
        f"{SYSTEM_FOLDER}/*.json",
    ),
    reads_all_proxy=False,
)
