import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from agenthint_proxy.agents import agent_started_by, sdk
from agenthint_proxy.agents.base import CannotConnect, Command
from agenthint_proxy.agents.connection import ANTHROPIC, APIS, OPENAI, Connection, Upstream
from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import Problem, connecting, process, running
from agenthint_proxy.cli.child import Child
from agenthint_proxy.cli.options import exit_on_config_error, load_settings, proxy_options
from agenthint_proxy.cli.wording import counted, inert
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.report import Document

API_CHOICES = {"openai": (OPENAI,), "anthropic": (ANTHROPIC,), "both": APIS}


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="""\b
Examples:
  agenthint-proxy run -- claude
  agenthint-proxy run --upstream http://localhost:8000/v1 --model qwen3-coder -- pi
  agenthint-proxy run --upstream http://localhost:8000/v1 -- python my_agent.py""",
)
@proxy_options
@click.option("--model", metavar="NAME", help="The model that a coding agent is to use.")
@click.option("--api", type=click.Choice(list(API_CHOICES)), help="Whose base-URL variable to set.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(words: tuple[str, ...], model: str | None, api: str | None, **options: Any) -> None:
    """Run COMMAND through a proxy of its own, and end with its exit code.

    pi, codex, opencode, claude and qwen are connected with hooks, and none of their files is changed.
    With no upstream given, they keep the providers that they have.

    Any other command gets OPENAI_BASE_URL or ANTHROPIC_BASE_URL, whichever belongs to the upstream.
    With no upstream given, it is taken from those variables.
    """
    options["port"] = options["port"] or 0
    settings = load_settings(**options)
    asked = Command(words[1:], os.environ, model, API_CHOICES.get(api or "", ()))
    # The terminal is the command's, so nothing is logged unless that is asked for.
    log = Log(settings.config.log_level, sys.stderr if options["log_level"] else None)
    with contextlib.closing(log), exit_on_config_error(), tempfile.TemporaryDirectory() as folder:
        try:
            upstreams = connecting.upstreams_for(agent_started_by(words[0]), asked, settings.config)
            settings = connecting.serving(settings, upstreams)
            code = process.run(_run(settings, log, words[0], asked, upstreams, Path(folder)), log)
        except CannotConnect as reason:
            raise Problem(f"cannot connect {inert(Path(words[0]).name)}: {inert(str(reason))}") from None
    sys.exit(code)


async def _run(
    settings: Settings, log: Log, program: str, asked: Command, upstreams: tuple[Upstream, ...], folder: Path
) -> int:
    agent, proxy = agent_started_by(program), Proxy(settings, log)
    async with proxy.serving(), contextlib.AsyncExitStack() as stack:
        stack.enter_context(running.listed("run", proxy.url, settings.state_dir))
        overlay = (agent.connect or sdk.connect)(asked, Connection(proxy.url, upstreams), folder)
        for notice in overlay.notices:
            _say(inert(f"{Path(program).name}: {notice}"))
        environment = connecting.child_environment({**os.environ, **overlay.variables}, proxy.url)
        try:
            child = Child((program, *overlay.arguments), environment)
        except OSError as error:
            _say(f"cannot run {program!r}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        process.raise_file_limit()  # only now, so that the command keeps the limit it was given
        code = await child.exit_code()
        sessions = await proxy.end_sessions()
        report = await proxy.calls.own_report()
    variables = [] if agent.connect else list(overlay.variables)
    _summarise(proxy, await proxy.status.overview(limit=0), sessions, report, variables)
    return code


def _summarise(
    proxy: Proxy, status: Document, sessions: int, report: Document | None, variables: list[str]
) -> None:
    counters = proxy.counters
    if not counters.calls and not counters.skips and not counters.relay_errors:
        advice = f". If the command does not read {' or '.join(variables)}, see `agenthint-proxy setup`"
        _say(f"no model call came through{advice if variables else ''}")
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
