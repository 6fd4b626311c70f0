import contextlib
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from agenthint_proxy.cli.client import address_options, ask, find_proxy

if TYPE_CHECKING:
    from rich.console import RenderableType

REFRESH_S = 1


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy status --watch
  agenthint-proxy status --session s-1
  agenthint-proxy status --json | jq .last"""
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, one line a second.")
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@click.option("--session", metavar="ID", help="Show one session's recent calls.")
@click.option("--check", is_flag=True, help="Only exit: 0 if the proxy answers and no upstream is failing.")
@click.option("--alive", is_flag=True, help="Only exit: 0 if the proxy answers. For liveness probes.")
@address_options
def command(
    as_json: bool,
    watch: bool,
    check: bool,
    alive: bool,
    session: str | None,
    url: str | None,
    port: int | None,
) -> None:
    """Show a running proxy's counters and sessions. This makes no model request."""
    origin = find_proxy(url, port, quiet=check or alive)
    if check or alive:
        ask(origin, "/healthz?upstreams" if check else "/healthz")
        return
    path = f"/sessions/{quote(session, safe='', errors='surrogateescape')}" if session else ""
    with contextlib.suppress(KeyboardInterrupt):
        (_print_json if as_json else _print_tables)(lambda: ask(origin, path), watch)


def _print_json(fetch: Callable[[], Any], watch: bool) -> None:
    click.echo(json.dumps(fetch(), indent=None if watch else 2))
    while watch:
        time.sleep(REFRESH_S)
        click.echo(json.dumps(fetch()))


def _print_tables(fetch: Callable[[], Any], watch: bool) -> None:
    from rich.live import Live

    from agenthint_proxy.cli import tables

    def view() -> "RenderableType":
        document = fetch()
        return tables.session(document) if "calls" in document else tables.overview(document)

    if not watch:
        tables.console().print(view())
        return
    with Live(view(), console=tables.console(), auto_refresh=False) as live:
        while True:
            time.sleep(REFRESH_S)
            try:
                live.update(view(), refresh=True)
            except click.ClickException as error:  # it may be restarting
                live.update(tables.cell(error.message), refresh=True)
