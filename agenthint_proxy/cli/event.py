import json
from typing import get_args

import click

from agenthint_proxy.cli.client import address_options, ask, find_proxy
from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.facts.event_names import EventName


@click.command(
    epilog=f"""NAME is one of: {", ".join(get_args(EventName))}.

\b
Examples:
  agenthint-proxy event tool_start --name bash --call-id call_1
  agenthint-proxy event human_wait_start --kind approval --session-id s-1 --quiet"""
)
@click.argument("event", metavar="NAME")
@click.option("--session-id", "--session", metavar="ID", help="Needed when several sessions are live.")
@click.option("--call-id", metavar="ID", help="The tool call's id. It also finds the session.")
@click.option("--name", metavar="TOOL", help="The tool's name.")
@click.option("--duration-ms", type=float, help="How long the tool ran.")
@click.option("--kind", metavar="approval|input", help="What the person is asked for.")
@click.option("--parent-session-id", "--parent", metavar="ID", help="For session_start.")
@click.option("--relation", metavar="fork|spawn", help="How the session came from its parent.")
@click.option(
    "--quiet", "-q", is_flag=True, help="For hooks: print nothing, and exit 0 even if the proxy is down."
)
@address_options
def command(url: str | None, port: int | None, quiet: bool, **members: object) -> None:
    """Tell a running proxy what an agent is doing, and print the session's new state."""
    try:
        given = {name: value for name, value in members.items() if value is not None}
        answer = ask(find_proxy(url, port, quiet), "/events", given)
    except (click.ClickException, ConfigError):
        if quiet:
            return
        raise
    if not quiet:
        click.echo(json.dumps(answer))
