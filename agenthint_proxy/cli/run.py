import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from agenthint_proxy.agents import agent_started_by
from agenthint_proxy.agents.base import Command
from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import Problem, process, redirect, running
from agenthint_proxy.cli.child import Child
from agenthint_proxy.cli.options import exit_on_config_error, load_settings, proxy_options
from agenthint_proxy.cli.wording import counted, inert
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.report import Document


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="""\b
Examples:
  agenthint-proxy run --upstream http://localhost:8000/v1 -- python my_agent.py
  OPENAI_BASE_URL=http://localhost:8000/v1 agenthint-proxy run -- qwen
  agenthint-proxy run --upstream https://api.anthropic.com -- claude""",
)
@proxy_options
@click.option("--api", type=click.Choice(list(redirect.CHOICES)), help="Whose base-URL variable to set.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(words: tuple[str, ...], api: str | None, **options: Any) -> None:
    """Run COMMAND through a proxy of its own, and end with its exit code.

    With no upstream named, it is taken from OPENAI_BASE_URL or ANTHROPIC_BASE_URL. Only the
    variable that belongs to the upstream is pointed at the proxy.
    """
    options["port"] = options["port"] or 0
    variables = {**os.environ, **agent_started_by(words[0]).own_variables(Command(words[1:], os.environ))}
    settings = load_settings(**options, default_upstream=redirect.upstream_from(variables, words[0], api))
    upstream = settings.config.upstream
    if upstream is None:
        raise Problem("no upstream: give --upstream URL, or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL")
    providers = redirect.providers_of(upstream, variables, words[0], api)

    # The terminal is the command's, so nothing is logged unless that is asked for.
    log = Log(settings.config.log_level, sys.stderr if options["log_level"] else None)
    with contextlib.closing(log), exit_on_config_error(), tempfile.TemporaryDirectory() as folder:
        code = process.run(_run(settings, log, words, providers, Path(folder)), log)
    sys.exit(code)


async def _run(
    settings: Settings, log: Log, words: tuple[str, ...], providers: list[redirect.Provider], folder: Path
) -> int:
    proxy = Proxy(settings, log)
    async with proxy.serving(), contextlib.AsyncExitStack() as stack:
        stack.enter_context(running.listed("run", proxy.url, settings.state_dir))
        environment = redirect.child_environment(
            os.environ, providers, proxy.config.upstream or "", proxy.url
        )
        connected = agent_started_by(words[0]).connect(Command(words[1:], environment), proxy.url, folder)
        try:
            child = Child((words[0], *connected.arguments), connected.environment)
        except OSError as error:
            _say(f"cannot run {words[0]!r}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        process.raise_file_limit()  # only now, so that the command keeps the limit it was given
        code = await child.exit_code()
        sessions = await proxy.end_sessions()
        report = await proxy.calls.own_report()
    _summarise(proxy, await proxy.status.overview(limit=0), sessions, report, providers)
    return code


def _summarise(
    proxy: Proxy, status: Document, sessions: int, report: Document | None, providers: list[redirect.Provider]
) -> None:
    counters = proxy.counters
    if not counters.calls and not counters.skips and not counters.relay_errors:
        names = " or ".join(provider.variables[0] for provider in providers)
        _say(f"no model call came through. If the command does not read {names}, see `agenthint-proxy setup`")
        return
    share = status["tokens"]["cached_share"]
    _say(
        f"{counted(counters.injected, 'call')} hinted in {counted(sessions, 'session')}, "
        f"{status['skipped']} skipped"
        + ("" if share is None else f", {share:.0%} of input tokens cached")
        + _top_cause(report)
    )
    for problem in (status["last_relay_error"], status["store"]["error"], status["reporting"]["last_error"]):
        if problem:
            _say(f"last error: {problem}")


def _top_cause(report: Document | None) -> str:
    if not report or not report["causes"]:
        return ""
    top = report["causes"][0]
    lost = "" if top["lost_tokens"] is None else f", {counted(top['lost_tokens'], 'token')} lost"
    return f". Top cache miss: {top['cause']} ({counted(top['calls'], 'call')}{lost}): {inert(top['remedy'])}"


def _say(message: str) -> None:
    # Unbuffered, as a failed flush at exit would replace the command's exit code with 120.
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"agenthint-proxy: {message}\n".encode(errors="backslashreplace"))
