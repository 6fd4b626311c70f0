import errno
import os
import sys
from typing import Any

import click

from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.log_reading import log_options, read_calls
from agenthint_proxy.telemetry.export import FORMATS

READER_LEFT = (errno.EPIPE, errno.EINVAL)  # the second is how Windows says it


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy export --since 2h | jq .cache.cause
  agenthint-proxy export --format csv > calls.csv"""
)
@click.option(
    "--format", "name", type=click.Choice(list(FORMATS)), default="jsonl", help="JSON Lines by default."
)
@log_options
def command(name: str, **options: Any) -> None:
    """Print the call log, oldest call first. No proxy needs to be running."""
    head, lines_of = FORMATS[name]

    def write(calls: list[dict[str, Any]]) -> None:
        nonlocal head
        sys.stdout.buffer.write(head + lines_of(calls))
        sys.stdout.buffer.flush()
        head = b""

    try:
        read_calls(write, **options)
        write([])  # an empty log has its head too
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        if error.errno not in READER_LEFT:
            raise Problem(f"the output cannot be written: {error.strerror}") from None
