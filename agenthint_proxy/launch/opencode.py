"""opencode. What it is given goes into its inline configuration, which it merges with its files."""

import json
from pathlib import Path
from typing import Any

from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.config.merging import merged
from agenthint_proxy.launch.added_providers import added_providers, lasting_providers
from agenthint_proxy.launch.address import ANTHROPIC, OPENAI, OUR_PROVIDER, ProxyAddress, Sdk
from agenthint_proxy.launch.arguments import option
from agenthint_proxy.launch.base import CannotConnect, Launch, Launcher, Overlay, Recipe, json_text
from agenthint_proxy.launch.survey import INLINE_SETTINGS

PLUGIN = Path(__file__).parent.parent / "agents/opencode.js"  # users' settings hold this path
PACKAGES = {OPENAI: "@ai-sdk/openai-compatible", ANTHROPIC: "@ai-sdk/anthropic"}


def _provider(sdk: Sdk, base_url: str, key_variable: str, model: str) -> dict[str, Any]:
    options = {"baseURL": base_url, "apiKey": f"{{env:{key_variable}}}"}
    return {"npm": PACKAGES[sdk], "options": options, "models": {model: {}}}


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    providers = {name: _provider(*new, model) for name, new in lasting_providers(address).items()}
    for provider in providers.values():
        provider["options"] |= address.headers_as("headers")
    config = {"model": f"{next(iter(providers))}/{model}", "provider": providers, "plugin": [PLUGIN.as_uri()]}
    return Recipe(
        {CONTROL_URL: address.url},
        {"~/.config/opencode/opencode.json": json_text(config)},
        "The plug-in is optional.",
    )


def _overlay(launch: Launch) -> Overlay:
    command = launch.command
    overlay = Overlay(command.arguments)
    asked_for, _, model = (option(command.arguments, "--model", "-m") or "").partition("/")
    model = command.model or (model if asked_for.startswith(OUR_PROVIDER) else "")
    ours: dict[str, Any] = {"model": model} if command.model else {}
    if added := added_providers(launch, model, overlay):
        ours["provider"] = {name: _provider(*new, model) for name, new in added.items()}
        ours["model"] = ours["small_model"] = f"{next(iter(added))}/{model}"  # the second writes titles
        if launch.survey.has("enabled_providers"):
            ours["enabled_providers"] = list(added)
    try:
        inline = json.loads(command.environment.get(INLINE_SETTINGS) or "{}")
        if launch.with_hooks:
            ours["plugin"] = [*inline.get("plugin", ()), PLUGIN.as_uri()]
        overlay.variables[INLINE_SETTINGS] = json.dumps(merged(inline, ours))
    except (ValueError, AttributeError, TypeError):
        problem = f"{INLINE_SETTINGS} is not a plain JSON object"
        if model:
            raise CannotConnect(f"{problem}, so nothing can be added") from None
        overlay.notices.append(f"it gets no hooks, as {problem}")
    return overlay


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(
        "opencode.json*",
        ".opencode/opencode.json*",
        ".config/opencode/*.json*",
        "$XDG_CONFIG_HOME/opencode/*.json*",
        "$OPENCODE_CONFIG",
        "$OPENCODE_CONFIG_DIR/opencode.json*",
        "/etc/opencode/opencode.json*",
    ),
    proxy_variables=("HTTP_PROXY", "HTTPS_PROXY"),
    plugin=PLUGIN,
)
