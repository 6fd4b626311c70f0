import json
from decimal import Decimal
from typing import Any

import click

from agenthint_proxy.cli.gates import Gates, gate_options
from agenthint_proxy.cli.log_reading import log_options, read_report
from agenthint_proxy.cli.report_text import report_lines


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy report --since 2h
  agenthint-proxy report --url http://proxy.internal:8787
  agenthint-proxy report --state-dir ./state --max-lost 5"""
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@gate_options
@log_options
def command(as_json: bool, max_lost: Decimal | None, max_breaks: int | None, **options: Any) -> None:
    """Say what the calls cost, and what cache misses wasted. No proxy needs to be running."""
    gates = Gates(max_lost, max_breaks)
    report = read_report(gates.are_set, **options)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(report_lines(report)))
    raise click.exceptions.Exit(gates.judge(report, lambda reason: click.echo(reason, err=True)))
