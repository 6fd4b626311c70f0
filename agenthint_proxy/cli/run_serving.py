"""The proxy of `run`, from the command's start to the summary."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator

import click

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli.report_text import cause_lines, spent_and_lost
from agenthint_proxy.cli.run_changes import change_lines
from agenthint_proxy.cli.terminal import say
from agenthint_proxy.cli.waste_limits import WasteLimits
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.facts.amounts import counted
from agenthint_proxy.facts.document import Document
from agenthint_proxy.launch.plan import Plan
from agenthint_proxy.observe.changed_requests import ChangedRequests
from agenthint_proxy.relay.interception import NOT_A_MODEL_HOST
from agenthint_proxy.telemetry.logs import Log

HOSTS_SHOWN = 5


async def serve(
    settings: Settings,
    log: Log,
    listening: socket.socket,
    plan: Plan,
    wait: Callable[[], int],
    limits: WasteLimits,
    shows_changes: bool,
) -> int:
    """Returns the exit code that `wait` gives, or if that is 0 the limits'. Raises ConfigError."""
    proxy, changed = Proxy(settings, log, forwarding=plan.forwarding), ChangedRequests()
    if shows_changes:
        proxy.tracker.on_placing = changed.placed
        proxy.tracker.ending_listeners.append(changed.ended)
    async with proxy.serving(listening):
        code = await asyncio.to_thread(wait)
        sessions = await proxy.end_sessions()
        report = await proxy.calls.own_report()
    status = await proxy.status.overview(limit=0)
    verdict, reasons = limits.judge(report)
    if report and (shows_changes or verdict):
        with contextlib.suppress(OSError):
            causes = cause_lines(report, with_breaks=not changed.changes)
            for line in (*causes, *change_lines(changed.changes)):
                click.echo(line, err=True)
    for line in (*plan.keys.news(), *reasons, *_summary(proxy, status, sessions, report)):
        say(line)
    return code or verdict


def _summary(proxy: Proxy, status: Document, sessions: int, report: Document | None) -> Iterator[str]:
    counters, unread = proxy.counters, proxy.forward_proxy.interception.unread if proxy.forward_proxy else {}
    for place, reason in unread.items():
        if reason != NOT_A_MODEL_HOST:
            yield f"calls to {place} were passed on with no hint: {reason}"
    if not counters.calls and not counters.skips and not counters.relay_errors:
        yield f"no model call came through{_what_to_try(unread)}"
        return
    given = proxy.config.by_upstream()
    if given and (others := [each["name"] for each in status["upstreams"] if each["name"] not in given]):
        yield f"the command also called {', '.join(others[:HOSTS_SHOWN])}, which it chose itself"
    for problem in (status["last_relay_error"], status["store"]["error"], status["reporting"]["last_error"]):
        if problem:
            yield f"last error: {problem}"
    share = status["tokens"]["cached_share"]
    yield (
        f"{_bill(report)}{counted(counters.injected, 'call')} hinted in {counted(sessions, 'session')}, "
        f"{status['skipped']} skipped"
        + ("" if share is None else f", {share:.0%} of input tokens cached")
        + _top_cause(report)
    )


def _what_to_try(unread: dict[str, str]) -> str:
    unknown = [place for place, reason in unread.items() if reason == NOT_A_MODEL_HOST]
    if len(unknown) < len(unread):  # a line has said why
        return ""
    seen = f". If one of these serves its model, give it as --model-host: {', '.join(unknown[:HOSTS_SHOWN])}"
    return (
        f"{seen if unknown else ''}. If the command ignores HTTP(S)_PROXY, as aiohttp does, "
        "give its base URL as --upstream, or see `agenthint-proxy setup`"
    )


def _bill(report: Document | None) -> str:
    bill = report and spent_and_lost(report)
    if report and report["lost_tokens"] and not bill:
        spent = counted(report["input_tokens"], "input token")
        bill = f"spent {spent}, and lost {report['lost_tokens']:,} to cache misses"
    return f"{bill}. " if bill else ""


def _top_cause(report: Document | None) -> str:
    if not report or not report["causes"]:
        return ""
    top = report["causes"][0]
    lost = "" if top["lost_tokens"] is None else f", {counted(top['lost_tokens'], 'token')} lost"
    return f". Top cache miss: {top['cause']} ({counted(top['calls'], 'call')}{lost}): {top['remedy']}"
