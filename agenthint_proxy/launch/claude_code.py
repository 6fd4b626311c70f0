"""Claude Code. It is given only variables, as it would repeat an option in the line that resumes it."""

import os
import shlex
from pathlib import Path

from agenthint_proxy.agents.claude_code import AGENT
from agenthint_proxy.launch.address import ANTHROPIC, GivenUpstream, ProxyAddress
from agenthint_proxy.launch.base import Launch, Launcher, Overlay, Recipe, json_text
from agenthint_proxy.launch.hook_commands import hook_settings
from agenthint_proxy.launch.key_rule import ANTHROPIC_TOKEN, NO_KEY

HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
PLUGIN_FOLDERS = "CLAUDE_CODE_PLUGIN_DIRS"
TOOLS_SCRIPT = "CLAUDE_ENV_FILE"
IGNORE_OWN_PROVIDER = "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"  # its settings, key helper and login
CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


def _recipe(address: ProxyAddress, model: str) -> Recipe:
    upstream = address.chosen_first(ANTHROPIC)[0]
    return Recipe(
        {
            ANTHROPIC.url_variables[0]: address.base_url(upstream, ANTHROPIC),
            HINT_HEADERS: "1",
            **address.anthropic_headers,
        },
        {"~/.claude/settings.json": json_text(hook_settings(AGENT, address.url))},
        "The upstream must speak Anthropic's Messages API. The hooks are optional and need curl.",
    )


def _overlay(launch: Launch) -> Overlay:
    command, environ = launch.command, launch.command.environment
    overlay = Overlay((*(("--model", command.model) if command.model else ()), *command.arguments))
    overlay.variables[HINT_HEADERS] = environ.get(HINT_HEADERS, "1")
    if launch.with_hooks:
        folders = [environ.get(PLUGIN_FOLDERS), str(_write_plugin(launch.folder / "claude-plugin"))]
        overlay.variables[PLUGIN_FOLDERS] = os.pathsep.join(filter(None, folders))
    if not environ.get(TOOLS_SCRIPT) and not launch.survey.names_a_proxy and not launch.survey.no_proxy:
        lines = [
            f"export {name}={shlex.quote(value)}\n" if value else f"unset {name}\n"
            for name, value in launch.for_tools.items()
        ]
        (script := launch.folder / "claude-tools.sh").write_text("".join(lines))
        overlay.variables[TOOLS_SCRIPT] = str(script)
    if upstream := launch.address.upstream_at(ANTHROPIC.configured(environ)) or launch.address.upstream_for(
        ANTHROPIC
    ):
        overlay.variables |= _redirect(launch, upstream)
    elif launch.address.upstreams:
        overlay.notices.append("no upstream is for the Messages API, so it keeps its own provider")
    return overlay


def _write_plugin(folder: Path) -> Path:
    files = {
        ".claude-plugin/plugin.json": {"name": "agenthint-proxy"},
        "hooks/hooks.json": hook_settings(AGENT),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(json_text(content))
    return folder


def _redirect(launch: Launch, upstream: GivenUpstream) -> dict[str, str]:
    environ, survey = launch.command.environment, launch.survey
    variables = {ANTHROPIC.url_variables[0]: launch.address.base_url(upstream, ANTHROPIC)}
    variables |= dict.fromkeys(filter(environ.get, CLOUDS), "")
    named = [ANTHROPIC.upstream_of(each.url) for each in survey.mentions if each.prefix == "anthropic_"]
    key = launch.keys.key_for(upstream, ANTHROPIC)
    # The relay judges whatever key it sends, so its own ways to get one can stay where they may be of use.
    may_have_its_key = named or survey.has("apiKeyHelper") or upstream.serves(ANTHROPIC.makers_url)
    goes_elsewhere = not all(map(upstream.serves, named)) or survey.has("|".join(CLOUDS))
    has_own_key = launch.keys.own_key(upstream, ANTHROPIC)
    if may_have_its_key and not (goes_elsewhere or has_own_key or survey.names_a_proxy):
        return variables
    variables[IGNORE_OWN_PROVIDER] = "1"
    if survey.has("apiKeyHelper") and not key and not environ.get(ANTHROPIC_TOKEN):
        launch.keys.withheld_from[upstream.name] = upstream
    # It asks the person before it uses ANTHROPIC_API_KEY, so the token stands in, should they decline.
    if key != environ.get(ANTHROPIC.key_variable) and key:
        return variables | {ANTHROPIC.key_variable: key, ANTHROPIC_TOKEN: key}
    return variables | {ANTHROPIC_TOKEN: environ.get(ANTHROPIC_TOKEN) or key or NO_KEY}


LAUNCHER = Launcher(
    _overlay,
    _recipe,
    settings_files=(
        ".claude/settings*.json",
        ".claude.json",
        "$CLAUDE_CONFIG_DIR/settings.json",
        "$CLAUDE_CONFIG_DIR/.claude.json",
        "/etc/claude-code/managed-settings.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
    ),
    settings_beat_variables=True,
)
