import contextlib
import dataclasses
import json
import re
import shlex
from pathlib import Path
from typing import Any

import click

from agenthint_proxy.agents import BY_NAME
from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.client import address_options, ask, given_origin, usual_origin
from agenthint_proxy.cli.options import config_option, load_settings
from agenthint_proxy.config.environment import TENANT, TENANT_HEADER, stripped
from agenthint_proxy.facts.labels import carries_key
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.launch import BY_PROGRAM, SDK_PROGRAMS, launcher_for
from agenthint_proxy.launch.address import GivenUpstream, ProxyAddress, upstreams_in

NAMES = [*BY_PROGRAM, *SDK_PROGRAMS]


@click.command(
    epilog=f"""AGENT is one of: {", ".join(NAMES)}.

\b
Examples:
  agenthint-proxy setup codex --model qwen3-coder
  agenthint-proxy setup pi --plugin > ~/.pi/agent/extensions/agenthint-proxy.js"""
)
@click.argument("agent", required=False)
@click.option("--model", default="YOUR-MODEL", metavar="NAME", help="The model to name in the configuration.")
@click.option("--json", "as_json", is_flag=True, help="Print the variables and files as one JSON object.")
@click.option("--plugin", is_flag=True, help="Print the plug-in's source, for an agent in another container.")
@click.option("--upstream", metavar="[NAME=]URL", multiple=True, help="As for serve, if that is not running.")
@config_option
@address_options
def command(
    agent: str | None,
    model: str,
    as_json: bool,
    plugin: bool,
    url: str | None,
    port: int | None,
    **options: Any,
) -> None:
    """Print the configuration that connects AGENT. No file is edited."""
    if agent is None:
        click.echo(f"Run `agenthint-proxy setup AGENT` with one of: {', '.join(NAMES)}")
        return
    named = BY_NAME.get(agent.lower())
    name = (named and named.program) or agent.lower()
    launcher = launcher_for(name)
    if name not in NAMES:
        raise Problem(
            f"no recipe for {agent!r}; choose from {', '.join(NAMES)}. Most agents work as `openai`"
        )
    if plugin:
        if launcher.plugin is None:
            having = (program for program, each in BY_PROGRAM.items() if each.plugin)
            raise Problem(f"only {' and '.join(having)} have a plug-in")
        click.echo(_as_one_file(launcher.plugin), nl=False)
        return

    origin = given_origin(url, port) or usual_origin(port)
    recipe = launcher.recipe(_address(origin, options), model)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(recipe), indent=2))
        return
    exports = [f"export {variable}={shlex.quote(value)}" for variable, value in recipe.environment.items()]
    parts = ["\n".join(["# In the agent's shell:", *exports])] if exports else []
    parts += [f"# Add to {path}:\n{text}" for path, text in recipe.files.items()]
    click.echo("\n\n".join([*parts, f"# {recipe.note}"]))


def _as_one_file(plugin: Path) -> str:
    """What it imports exports nothing here, since opencode would take each export for a plug-in."""

    def imported(line: re.Match[str]) -> str:
        return plugin.with_name(line[1]).read_text("utf-8").replace("\nexport ", "\n")

    return re.sub(r'(?m)^import .* from "\./(.+)";\n', imported, plugin.read_text("utf-8"))


def _address(origin: str, options: dict[str, Any]) -> ProxyAddress:
    """As given, else as the running proxy has it, else as `serve` would."""
    if not any(options.values()):
        with contextlib.suppress(click.ClickException, KeyError):
            status = ask(origin, "?limit=0")
            upstreams = tuple(GivenUpstream(each["name"], each["url"]) for each in status["upstreams"])
            return ProxyAddress(origin, upstreams, _tenant_headers(status.get("tenant_header")))
    config = load_settings(**options).config
    upstreams = upstreams_in(config) or (GivenUpstream(UNNAMED_UPSTREAM, ""),)
    return ProxyAddress(origin, upstreams, _tenant_headers(config.tenant_header))


def _tenant_headers(name: str | None) -> dict[str, str]:
    """Hooks name the tenant, so model calls must too. Where the tenant is the key, they do already."""
    tenant = stripped(TENANT)
    if not tenant or (name and carries_key(name)):
        return {}
    if not re.fullmatch(r"[\w .@:/+=-]+", tenant, re.ASCII):  # agents expand $, ! and { in their settings
        raise Problem(f"for an agent's settings, {TENANT} may hold only letters, digits, spaces and _.@:/+=-")
    return {name or TENANT_HEADER: tenant}
