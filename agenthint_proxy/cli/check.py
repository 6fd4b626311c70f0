from typing import Any

import click

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli.options import load_settings, proxy_options
from agenthint_proxy.config.warnings import warnings_about
from agenthint_proxy.telemetry.logs import Log


@click.command(
    epilog="""\b
Example:
  agenthint-proxy check --config proxy.json && kill -HUP $PROXY_PID"""
)
@proxy_options
def command(**options: Any) -> None:
    """Say whether `serve` would take these options, variables and file. Exit 0 if so, else 2.

    It opens no port, writes no file and asks no upstream.
    """
    settings = load_settings(**options)
    upstreams = [relay.describe() for relay in Proxy(settings, Log()).relays]
    for warning in warnings_about(settings.config):
        click.echo(f"Warning: {warning}", err=True)
    click.echo("The configuration is valid.")
    for each in upstreams:
        click.echo(f"  {each['path']} -> {each['url']}")
