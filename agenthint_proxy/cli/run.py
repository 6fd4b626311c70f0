import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

import click

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import Problem, process, redirect
from agenthint_proxy.cli.options import load_settings, proxy_options
from agenthint_proxy.config.loading import ConfigError, Settings
from agenthint_proxy.telemetry.logs import Log

FROM_TERMINAL = ("SIGINT", "SIGQUIT")
FORWARDED = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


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
    settings = load_settings(**options)
    if settings.config.upstream is None:
        settings = load_settings(**options | {"upstream": redirect.upstream_from(os.environ, words[0], api)})
    upstream = settings.config.upstream
    if upstream is None:
        raise Problem(
            settings.error or "no upstream: give --upstream URL, or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
        )
    if settings.error:
        _say(f"sending no hints, because the configuration is invalid: {settings.error}")

    # The terminal is the command's, so nothing is logged unless that is asked for.
    log = Log(settings.config.log_level, sys.stderr if options["log_level"] else None)
    try:
        code = process.run(
            _run(settings, log, words, redirect.providers_of(upstream, os.environ, words[0], api)), log
        )
    except ConfigError as error:
        raise Problem(str(error)) from None
    finally:
        log.close()
    sys.exit(code)


async def _run(
    settings: Settings, log: Log, words: tuple[str, ...], providers: list[redirect.Provider]
) -> int:
    proxy = Proxy(settings, log)
    async with proxy.serving():
        started: list[subprocess.Popen[bytes]] = []
        _pass_signals_to(started)
        try:
            environment = redirect.child_environment(
                os.environ, providers, proxy.config.upstream or "", proxy.url
            )
            started.append(subprocess.Popen(words, env=environment, close_fds=False))
        except OSError as error:
            _say(f"cannot run {words[0]!r}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        process.raise_file_limit()  # only now, so that the command keeps the limit it was given
        code = await asyncio.to_thread(started[0].wait)
        sessions = await proxy.end_sessions()
    _summarise(proxy, sessions, providers)
    return code if code >= 0 else 128 - code


def _pass_signals_to(started: "list[subprocess.Popen[bytes]]") -> None:
    def on_signal(number: int, _: object) -> None:
        if not started or started[0].returncode is not None:
            os._exit(128 + number)
        if signal.Signals(number).name in FORWARDED or not _in_foreground():
            started[0].send_signal(number)

    for name in FROM_TERMINAL + FORWARDED:
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), on_signal)


def _in_foreground() -> bool:
    """Then the terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short."""
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _summarise(proxy: Proxy, sessions: int, providers: list[redirect.Provider]) -> None:
    counters, status = proxy.counters, proxy.status.overview(limit=0)
    if not counters.calls and not counters.skips and not counters.relay_errors:
        names = " or ".join(provider.variables[0] for provider in providers)
        _say(f"no model call came through. If the command does not read {names}, see `agenthint-proxy setup`")
        return
    share = status["tokens"]["cached_share"]
    _say(
        f"{_counted(counters.injected, 'call')} hinted in {_counted(sessions, 'session')}, "
        f"{status['skipped']} skipped" + ("" if share is None else f", {share:.0%} of input tokens cached")
    )
    for problem in (status["last_relay_error"], status["store"]["error"], status["reporting"]["last_error"]):
        if problem:
            _say(f"last error: {problem}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _say(message: str) -> None:
    click.echo(f"agenthint-proxy: {message}", err=True)
