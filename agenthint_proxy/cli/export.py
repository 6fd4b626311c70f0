import errno
import os
import sys
from typing import Any

import click

from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.log_reading import log_options, read_calls
from agenthint_proxy.telemetry.export import CsvTable, json_lines

READER_LEFT = (errno.EPIPE, errno.EINVAL)  # the second is how Windows says it


@click.command(
    epilog="""\b
Examples:
  agenthint-proxy export --since 2h | jq .cache.cause
  agenthint-proxy export --format csv > calls.csv"""
)
@click.option(
    "--format", "name", type=click.Choice(["jsonl", "csv"]), default="jsonl", help="JSON Lines by default."
)
@log_options
def command(name: str, **options: Any) -> None:
    """Print the call log, oldest call first. No proxy needs to be running."""

    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    try:
        if name == "csv":
            read_calls((table := CsvTable()).add, **options)
            for part in table.parts():
                write(part)
        else:
            read_calls(lambda calls: write(json_lines(calls)), **options)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        if error.errno not in READER_LEFT:
            raise Problem(f"the output cannot be written: {error.strerror}") from None
