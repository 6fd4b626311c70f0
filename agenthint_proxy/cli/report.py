import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import click

from agenthint_proxy.cli.log_reading import log_options, read_log
from agenthint_proxy.cli.wording import counted, inert
from agenthint_proxy.telemetry.call_log import WRITE_DELAY_S
from agenthint_proxy.telemetry.report import Document, report_from

GROUPS_SHOWN = 5
MAX_WIDTH = 100


def _percent(_: click.Context, __: click.Parameter, text: str | None) -> Decimal | None:
    if text is None:
        return None
    number = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*%?\s*", text)
    if not number or float(number[1]) > 100:
        raise click.BadParameter("must be a percentage from 0 to 100, such as 5 or 0.5")
    return Decimal(number[1])  # exact, so that a loss right at the limit passes


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy report --since 2h
  agenthint-proxy report --state-dir ./state --max-lost 5"""
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--max-lost", metavar="PERCENT", callback=_percent, help="Exit 1 if more of the input tokens were lost."
)
@log_options
def command(as_json: bool, max_lost: Decimal | None, **options: Any) -> None:
    """Rank the causes of prompt cache misses by the tokens they cost. No proxy needs to be running."""
    is_gate = max_lost is not None  # which must not pass because a path is mistyped
    if is_gate:  # or because a running proxy has yet to write the last calls
        time.sleep(WRITE_DELAY_S)
    totals = read_log(lambda storage, chosen: storage.totals(chosen), needs_folder=is_gate, **options)
    report = report_from(totals)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))
    if max_lost is None:
        return
    lost, tokens = report["lost_tokens"], report["input_tokens"]
    if lost is None:
        click.echo("--max-lost has nothing to judge: no call reports its cached tokens.", err=True)
    elif 100 * lost > max_lost * tokens:
        click.echo(f"{lost:,} of {tokens:,} input tokens were lost, more than {max_lost:g}%.", err=True)
        raise click.exceptions.Exit(1)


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
