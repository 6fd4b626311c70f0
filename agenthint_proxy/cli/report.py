import json
from decimal import Decimal
from itertools import chain
from typing import Any

import click

from agenthint_proxy.cli.log_reading import log_options, read_report
from agenthint_proxy.cli.parameters import parsed_by
from agenthint_proxy.cli.report_text import by_lines, report_lines
from agenthint_proxy.cli.waste_limits import WasteLimits, waste_options
from agenthint_proxy.facts.labels import TRAITS, name_to_add_up_by


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy report --since 2h
  agenthint-proxy report --by team --since 7d
  agenthint-proxy report --url http://proxy.internal:8787
  agenthint-proxy report --state-dir ./state --max-lost 5"""
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--by",
    metavar="NAME",
    callback=parsed_by(name_to_add_up_by),
    help="Also add up by a label, agent_type, model or upstream.",
)
@waste_options
@log_options
def command(
    as_json: bool, by: str | None, max_lost: Decimal | None, max_breaks: int | None, **options: Any
) -> None:
    """Say what the calls cost, and what cache misses wasted. No proxy needs to be running."""
    limits = WasteLimits(max_lost, max_breaks)
    report = read_report(limits.are_set, by=by, **options)
    if by and by not in TRAITS and [row["value"] for row in report["by"]] == [None]:
        click.echo(f"No call has the label {by}. --by also takes {', '.join(TRAITS)}.", err=True)
    lines = chain(report_lines(report), by_lines(by, report) if by else ())
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(lines))
    code, reasons = limits.judge(report)
    for reason in reasons:
        click.echo(reason, err=True)
    raise click.exceptions.Exit(code)
