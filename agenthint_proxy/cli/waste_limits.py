"""Limits on what a run may waste, for CI. A limit that has nothing to judge does not pass."""

import re
from decimal import Decimal
from typing import NamedTuple

import click

from agenthint_proxy.cli.parameters import parsed_by, together
from agenthint_proxy.facts.amounts import counted
from agenthint_proxy.facts.document import Document

EXCEEDED, UNMEASURED = 1, 2


def _percent(text: str) -> Decimal:
    number = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*%?\s*", text)
    if not number or float(number[1]) > 100:
        raise ValueError("must be a percentage from 0 to 100, such as 5 or 0.5")
    return Decimal(number[1])  # exact, so that a loss right at the limit passes


waste_options = together(
    click.option(
        "--max-lost",
        metavar="PERCENT",
        callback=parsed_by(_percent),
        help="Exit 1 if more of the input tokens were lost, and 2 if that is not known.",
    ),
    click.option(
        "--max-breaks",
        metavar="N",
        type=click.IntRange(0),
        help="Exit 1 if more calls changed their prompt needlessly. It needs no token counts.",
    ),
)


class WasteLimits(NamedTuple):
    max_lost: Decimal | None
    max_breaks: int | None

    @property
    def are_set(self) -> bool:
        return self.max_lost is not None or self.max_breaks is not None

    def judge(self, report: Document | None) -> tuple[int, list[str]]:
        """The exit code, and the reasons for it."""
        if report is None:
            unread = "The limits have nothing to judge: the call log cannot be read."
            return (UNMEASURED, [unread]) if self.are_set else (0, [])
        verdicts = (
            None if self.max_lost is None else _judge_losses(report, self.max_lost),
            None if self.max_breaks is None else _judge_breaks(report, self.max_breaks),
        )
        failures = list(filter(None, verdicts))
        return min([code for code, _ in failures], default=0), [reason for _, reason in failures]


def _nothing_compared(report: Document) -> str:
    if report["calls"]:
        return f"of {counted(report['calls'], 'call')}, none was an answered main call"
    return "no call was found"


def _judge_losses(report: Document, allowed: Decimal) -> tuple[int, str] | None:
    lost, tokens = report["lost_tokens"] or 0, report["input_tokens"]
    if 100 * lost > allowed * tokens:
        return EXCEEDED, f"{lost:,} of {tokens:,} input tokens were lost, more than {allowed:g}%."
    calls, measured = report["main_calls"], report["measured_calls"]
    if not calls:
        return UNMEASURED, f"--max-lost has nothing to judge: {_nothing_compared(report)}."
    if 2 * measured < calls:
        advice = "".join(f" To get them, {silent['advice']}." for silent in report["no_usage"][:1])
        return UNMEASURED, (
            f"--max-lost has nothing to judge: {calls - measured:,} of {counted(calls, 'main call')} lack "
            f"usable counts of cached tokens.{advice} --max-breaks needs none."
        )
    return None


def _judge_breaks(report: Document, allowed: int) -> tuple[int, str] | None:
    if (breaks := report["breaks"]) > allowed:
        return EXCEEDED, f"{counted(breaks, 'call')} changed the prompt needlessly, more than {allowed:,}."
    if not (report["main_calls"] or breaks):
        return UNMEASURED, f"--max-breaks has nothing to judge: {_nothing_compared(report)}."
    return None
