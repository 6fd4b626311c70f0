"""Starts the command first, on a socket that already listens. The proxy loads while the command does."""

import contextlib
import os
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from agenthint_proxy.cli import Problem, quick_imports, running
from agenthint_proxy.cli.child import Child
from agenthint_proxy.cli.options import load_settings, proxy_options
from agenthint_proxy.cli.terminal import inert, say
from agenthint_proxy.cli.waste_limits import WasteLimits, waste_options
from agenthint_proxy.config.addresses import url_of
from agenthint_proxy.launch.address import ANTHROPIC, OPENAI, SDKS, ProxyAddress, upstreams_in
from agenthint_proxy.launch.base import CannotConnect, Command
from agenthint_proxy.launch.plan import plan
from agenthint_proxy.net.binding import bind

API_CHOICES = {"openai": (OPENAI,), "anthropic": (ANTHROPIC,), "both": SDKS}


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="""\b
Examples:
  agenthint-proxy run -- claude
  agenthint-proxy run --upstream http://localhost:8000/v1 --model qwen3-coder -- pi
  agenthint-proxy run --upstream http://localhost:8000/v1 -- python my_agent.py
  agenthint-proxy run --show-changes --max-breaks 0 -- pytest""",
)
@proxy_options
@click.option("--model", metavar="NAME", help="The model that a coding agent is to use.")
@click.option("--api", type=click.Choice(list(API_CHOICES)), help="Whose calls go to --upstream.")
@click.option("--hooks/--no-hooks", default=None, help="A coding agent's hooks. On, except for codex.")
@click.option("--model-host", metavar="HOST", multiple=True, help="Also read the calls to this https host.")
@click.option("--show-changes", is_flag=True, help="At exit, print the text around each costly change.")
@waste_options
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    words: tuple[str, ...],
    model: str | None,
    api: str | None,
    hooks: bool | None,
    model_host: tuple[str, ...],
    show_changes: bool,
    max_lost: Decimal | None,
    max_breaks: int | None,
    **options: Any,
) -> None:
    """Run COMMAND through a proxy of its own, and end with its exit code.

    The command chooses its provider, key and model as it would alone, and none of its files is changed.
    pi, codex, opencode, claude and qwen are known by name, and can be given hooks.

    --upstream sends its calls there instead, without the key of any other provider.
    """
    options["port"] = options["port"] or 0
    settings = load_settings(**options)
    config, name = settings.config, Path(words[0]).name
    asked = Command(words[0], words[1:], os.environ, model, API_CHOICES.get(api or "", ()), hooks, model_host)
    with contextlib.ExitStack() as stack:
        listening = stack.enter_context(bind(config.host, config.port))
        url = url_of(*listening.getsockname()[:2])
        stack.enter_context(running.listed("run", url, settings.state_dir, name, bool(config.state_url)))
        tidying = stack.enter_context(contextlib.ExitStack())
        try:
            folder = Path(tempfile.mkdtemp(prefix="agenthint-run-"))
            tidying.callback(shutil.rmtree, folder, ignore_errors=True)
            planned = plan(asked, ProxyAddress(url, upstreams_in(config)), folder)
        except CannotConnect as reason:
            raise Problem(inert(f"cannot connect {name}: {reason}")) from None
        except OSError as error:
            raise Problem(f"cannot write to a temporary folder ({error.strerror}); set TMPDIR") from None
        for notice in planned.notices:
            say(f"{name}: {notice}")
        try:
            child = Child(planned.words, planned.environment, folder)
        except OSError as error:
            say(f"cannot run {words[0]!r}: {error.strerror}")
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
        stack.callback(child.stop)  # it must not go on without a proxy that failed to start

        with quick_imports():
            from agenthint_proxy.cli import process, run_lingering, run_serving
            from agenthint_proxy.telemetry.logs import Log

        def wait() -> int:
            code = child.wait()
            if run_lingering.hand_over(settings, listening, planned.forwarding, folder):
                tidying.pop_all()
            listening.close()  # the listener has a copy
            return code

        limits = WasteLimits(max_lost, max_breaks)
        # The terminal is the command's, so nothing is logged unless that is asked for.
        log = Log(config.log_level, sys.stderr if options["log_level"] else None)
        code = process.run(
            run_serving.serve(settings, log, listening, planned, wait, limits, show_changes), log
        )
    sys.exit(code)
