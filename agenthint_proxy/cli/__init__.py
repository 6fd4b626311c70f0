"""The command line: one module a command, imported only when it is the one being run."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from agenthint_proxy import __version__
from agenthint_proxy.config.errors import ConfigError

COMMANDS = {
    "serve": "Run the proxy.",
    "check": "Validate a configuration, and start nothing.",
    "run": "Run one command through a proxy of its own.",
    "demo": "See the hints, and what scheduling gains. Needs no model or key.",
    "status": "Show a running proxy's counters and sessions.",
    "report": "Rank the causes of prompt cache misses, each with a remedy.",
    "export": "Print the call log as JSON Lines or CSV.",
    "event": "Tell a running proxy what an agent is doing.",
    "decode": "Print an X-Agent-Hint value as JSON.",
    "setup": "Print the configuration that connects an agent.",
    "import-pi": "Take over the counters in Pi session files.",
}
_WHILE_IMPORTING = {
    # aiohttp reads every certificate of the system twice, into contexts that `net/outbound.py` never uses.
    "SSL_CERT_FILE": os.devnull,
    # It would load the C++ library, over 1 MB, for lists that its low-level server never uses.
    "FROZENLIST_NO_EXTENSIONS": "1",
}


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    gc.disable()  # looking for garbage all along would be a tenth of start-up
    before = {name: os.environ.get(name) for name in _WHILE_IMPORTING}
    os.environ.update(_WHILE_IMPORTING)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        gc.freeze()
        gc.enable()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with quick_imports():
            module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise Problem(str(error)) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  agenthint-proxy demo
  agenthint-proxy run --upstream http://localhost:8000/v1 -- python my_agent.py
  agenthint-proxy serve --upstream http://localhost:8000/v1 --router vllm-router""",
)
@click.version_option(__version__, prog_name="agenthint-proxy", message="%(prog)s %(version)s")
def main() -> None:
    """Add the X-Agent-Hint header to any agent's model calls."""
    _fill_closed_streams()


def _fill_closed_streams() -> None:
    """Else a socket or the store would take a closed stream's descriptor, and libuv aborts on closing that.

    Each file gets the lowest free descriptor. None is inherited, so `run`'s command finds them as they were.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


class Problem(click.ClickException):
    """Something the user must put right before the command can start."""

    exit_code = 2
