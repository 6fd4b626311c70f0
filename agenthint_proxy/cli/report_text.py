"""A report, for a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator

import click

from agenthint_proxy.cache.explanation import BREAKS
from agenthint_proxy.cli.terminal import inert
from agenthint_proxy.facts.amounts import counted, dollars, time_span
from agenthint_proxy.facts.document import Document

ENTRIES_PRINTED = 5
MAX_WIDTH = 100


def report_lines(report: Document) -> Iterator[str]:
    if not report["calls"]:
        yield "No calls were found in the log."
        return
    yield from _wrapped(_tokens(report))
    if bill := spent_and_lost(report):
        yield from _wrapped(f"{bill[0].upper()}{bill[1:]}.")
    if assumed := report["priced_by_name"]:
        yield from _wrapped(
            f"Prices for the upstream {', '.join(assumed[:ENTRIES_PRINTED])} go by the models' names. "
            "They do not hold if it is a server of your own under such a name."
        )
    yield from cause_lines(report)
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


def cause_lines(report: Document, with_breaks: bool = True) -> Iterator[str]:
    causes, also = (
        [entry for entry in report[name] if with_breaks or entry["cause"] not in BREAKS]
        for name in ("causes", "also")
    )
    for cause in causes:
        yield ""
        yield from _cause(cause, report)
    if also:
        yield from ("", "These would cost tokens next, once the first causes are mended:")
    for entry in also:
        yield f"{click.style(entry['cause'], bold=True)}: {counted(entry['calls'], 'call')}"
        yield from _wrapped(f"{entry['remedy']} ({_call(entry)})", 2)


def spent_and_lost(report: Document) -> str:
    """In dollars and seconds, as far as those are known."""
    part = report["partly_priced"]
    sums, least = (part, "at least ") if part else (report, "")
    spent = "" if sums["cost_usd"] is None else f"spent {least}{dollars(sums['cost_usd'])} at list prices"
    losses = _amounts(sums["lost_usd"], report["lost_s"]) if report["lost_tokens"] else []
    lost = f"lost {' and '.join(losses)} to cache misses" if losses else ""
    unpriced = f" ({counted(part['unpriced_calls'], 'call')} without a known price)" if part else ""
    return ", and ".join(filter(None, (spent, lost))) + unpriced


def _amounts(usd: float | None, seconds: float | None) -> list[str]:
    waiting = seconds and seconds >= 0.05 and f"{time_span(seconds)} of waiting"
    return [amount for amount in (usd and dollars(usd), waiting) if amount]


def _tokens(report: Document) -> str:
    failed = f" ({report['failed']:,} failed)" if report["failed"] else ""
    summary = f"{counted(report['calls'], 'call')}{failed}, {counted(report['input_tokens'], 'input token')}"
    if report["lost_tokens"] is None:
        return f"{summary}."
    cached = f"{report['cached_share'] or 0:.1%}"
    lost = f"{report['lost_tokens']:,} lost ({_share(report['lost_tokens'], report['input_tokens'])})"
    return f"{summary}: {cached} cached, {lost}."


def _cause(cause: Document, report: Document) -> Iterator[str]:
    yield f"{click.style(cause['cause'], bold=True)}: {_cost(cause, report)}"
    places, groups = cause["places"], cause["groups"]
    for place in places[:ENTRIES_PRINTED]:
        cost = f"{_cost(place, report)}; " if len(places) > 1 else ""
        yield from _wrapped(f"{place['remedy']} ({cost}{_call(place)})", 2)
    for group in groups[:ENTRIES_PRINTED]:
        who = f"{group['agent_type']} on {group['model'] or 'an unnamed model'}"
        yield from _wrapped(f"- {who}: {_cost(group, report)}" if len(groups) > 1 else f"- {who}", 2)
    if others := cause["calls"] - sum(group["calls"] for group in groups[:ENTRIES_PRINTED]):
        yield f"  - other agents and models: {counted(others, 'call')}"


def _call(entry: Document) -> str:
    call = entry["call"]
    return f"see call {call['call_index']} of session {call['session_id']}"


def _cost(entry: Document, report: Document) -> str:
    calls, lost = counted(entry["calls"], "call"), entry["lost_tokens"]
    if lost is None:
        return f"{calls}, cost not reported"
    tokens = f"{counted(lost, 'token')} ({_share(lost, report['input_tokens'])}) in {calls}"
    return ", ".join([*_amounts(entry["lost_usd"], entry["lost_s"]), tokens])


def _share(part: int, whole: int) -> str:
    return f"{min(1, part / (whole or 1)):.1%}"


def _wrapped(text: str, indent: int = 0) -> list[str]:
    """A pipe gets whole lines, for grep."""
    width = min(shutil.get_terminal_size().columns, MAX_WIDTH) if sys.stdout.isatty() else sys.maxsize
    margin = " " * indent
    return textwrap.wrap(
        inert(text), width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def by_lines(name: str, report: Document) -> Iterator[str]:
    """The values come last, so that neither their length nor their script upsets the columns."""
    counts = ("calls", "input_tokens", "cached_tokens", "lost_tokens", "output_tokens")
    rows = [[*(each.removesuffix("_tokens") for each in counts), "cost", name]]
    for row in report["by"]:
        figures = ["-" if row[each] is None else f"{row[each]:,}" for each in counts]
        cost = "-" if row["cost_usd"] is None else dollars(row["cost_usd"])
        rows.append([*figures, cost, inert(row["value"] or "(none)")])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for *figures, value in rows:
        yield "  ".join([*map(str.rjust, figures, widths), value])
