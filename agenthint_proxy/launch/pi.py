"""Pi. Its hooks, and any provider that it is given, are extensions."""

import json
from pathlib import Path
from typing import Any

from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.launch.added_providers import added_providers, lasting_providers
from agenthint_proxy.launch.address import ANTHROPIC, OPENAI, OUR_PROVIDER, ProxyAddress, Sdk
from agenthint_proxy.launch.arguments import option
from agenthint_proxy.launch.base import Launch, Launcher, Overlay, Recipe, json_text

PLUGIN = Path(__file__).parent.parent / "agents/pi.js"  # users' settings hold this path
API_NAMES = {OPENAI: "openai-completions", ANTHROPIC: "anthropic-messages"}
SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
MODEL_DEFAULTS = {  # what models.json assumes, and an extension must say
    "reasoning": False,
    "input": ["text"],
    "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    "contextWindow": 128_000,
    "maxTokens": 16_384,
}


def _provider(sdk: Sdk, base_url: str, key_variable: str, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "baseUrl": base_url.removesuffix(sdk.sdk_adds),
        "api": API_NAMES[sdk],
        "apiKey": f"${key_variable}",
        "models": [model],
    }


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    providers = {
        name: _provider(*new, {"id": model}) | address.headers_as("headers")
        for name, new in lasting_providers(address).items()
    }
    chosen = {"defaultProvider": next(iter(providers)), "defaultModel": model, "extensions": [str(PLUGIN)]}
    return Recipe(
        {CONTROL_URL: address.url},
        {
            "~/.pi/agent/models.json": json_text({"providers": providers}),
            "~/.pi/agent/settings.json": json_text(chosen),
        },
        "The extension is optional. Remove pi-agenthint, as a header that is already there is kept.",
    )


def _overlay(launch: Launch) -> Overlay:
    command, arguments = launch.command, launch.command.arguments
    overlay = Overlay(arguments)
    if arguments and arguments[0] in SUBCOMMANDS:  # these must come first, and call no model
        return overlay
    asked_for, provider = option(arguments, "--model"), option(arguments, "--provider")
    if asked_for and asked_for.startswith(OUR_PROVIDER) and not provider:
        provider, _, asked_for = asked_for.partition("/")
    model = command.model or asked_for
    added = {
        name: _provider(*new, {"id": model, "name": model, **MODEL_DEFAULTS})
        for name, new in added_providers(launch, model, overlay).items()
    }
    ours = ["--extension", str(PLUGIN)] if launch.with_hooks else []
    if added:
        (registering := launch.folder / "agenthint-providers.js").write_text(
            f"export default (pi) => Object.entries({json.dumps(added)})"
            ".forEach(([id, provider]) => pi.registerProvider(id, provider));"
        )
        ours += ["--extension", str(registering), *([] if provider else ["--provider", next(iter(added))])]
    ours += ["--model", command.model] if command.model and not asked_for else []
    overlay.arguments = (*ours, *arguments)
    return overlay


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(
        ".pi/settings.json",
        ".pi/agent/settings.json",
        ".pi/agent/models.json",
        ".pi/agent/extensions/*.[jt]s",
        ".pi/extensions/*.[jt]s",
        "$PI_CODING_AGENT_DIR/settings.json",
        "$PI_CODING_AGENT_DIR/models.json",
    ),
    reads_all_proxy=False,
    plugin=PLUGIN,
)
