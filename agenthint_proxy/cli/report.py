import json
import shutil
import sys
import textwrap
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import click

from agenthint_proxy.cli.gates import Gates, gate_options
from agenthint_proxy.cli.log_reading import log_options, read_report
from agenthint_proxy.cli.wording import counted, inert
from agenthint_proxy.telemetry.report import Document

GROUPS_SHOWN = 5
MAX_WIDTH = 100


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
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))
    raise click.exceptions.Exit(gates.judge(report))


def _lines(report: Document) -> Iterator[str]:
    if not report["calls"]:
        yield "No calls were found in the log."
        return
    yield from _wrapped(_summary(report))
    for cause in report["causes"]:
        yield ""
        yield from _cause(cause, report)
    if not report["causes"]:
        yield "No cause of a cache miss was found."
    if report["compaction"]:
        yield from ("", "Not counted as lost:")
        yield from _cause(report["compaction"], report)
    for silent in report["no_usage"]:
        yield ""
        yield from _wrapped(
            f"The upstream {silent['upstream']} reports no cached tokens in its usage for "
            f"{counted(silent['calls'], 'call')} to the {silent['api']} API, so their cost is not known. "
            f"To turn that on, {silent['advice']}."
        )


def _summary(report: Document) -> str:
    failed = f" ({report['failed']:,} failed)" if report["failed"] else ""
    summary = f"{counted(report['calls'], 'call')}{failed}, {counted(report['input_tokens'], 'input token')}"
    if report["lost_tokens"] is None:
        return f"{summary}."
    cached = _share(report["cached_tokens"] or 0, report["cache_reported_tokens"])
    lost = f"{report['lost_tokens']:,} lost ({_share(report['lost_tokens'], report['input_tokens'])})"
    return f"{summary}: {cached} cached, {lost}."


def _cause(cause: Document, report: Document) -> Iterator[str]:
    yield f"{click.style(cause['cause'], bold=True)}: {_cost(cause, report)}"
    yield from _wrapped(cause["remedy"], 2)
    groups = cause["groups"]
    for group in groups[:GROUPS_SHOWN]:
        who = f"{group['agent_type']} on {group['model'] or 'an unnamed model'}"
        yield from _wrapped(f"- {who}: {_cost(group, report)}" if len(groups) > 1 else f"- {who}", 2)
        if group["remedy"] != cause["remedy"]:
            yield from _wrapped(group["remedy"], 4)
    if others := cause["calls"] - sum(group["calls"] for group in groups[:GROUPS_SHOWN]):
        yield f"  - other agents and models: {counted(others, 'call')}"


def _cost(entry: Document, report: Document) -> str:
    calls, lost = counted(entry["calls"], "call"), entry["lost_tokens"]
    if lost is None:
        return f"{calls}, cost not reported"
    return f"{counted(lost, 'token')} ({_share(lost, report['input_tokens'])}) in {calls}"


def _share(part: int, whole: int) -> str:
    return f"{min(1, part / (whole or 1)):.1%}"


def _wrapped(text: str, indent: int = 0) -> list[str]:
    """A pipe gets whole lines, for grep."""
    width = min(shutil.get_terminal_size().columns, MAX_WIDTH) if sys.stdout.isatty() else sys.maxsize
    margin = " " * indent
    return textwrap.wrap(
        inert(text), width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
