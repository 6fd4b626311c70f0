import errno
import os
import sys
from typing import Any

import click

from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.log_reading import log_options, read_calls
from agenthint_proxy.telemetry.export import csv_head, csv_lines, json_lines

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
    labels: dict[str, str] = {}

    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def note_labels(calls: list[dict[str, Any]]) -> None:
        for call in calls:
            labels.update(call.get("labels", {}))

    try:
        if name == "csv":  # its head needs the labels, which only the calls know
            read_calls(note_labels, **options)
            write(csv_head(columns := sorted(labels)))
            read_calls(lambda calls: write(csv_lines(columns, calls)), **options)
        else:
            read_calls(lambda calls: write(json_lines(calls)), **options)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        if error.errno not in READER_LEFT:
            raise Problem(f"the output cannot be written: {error.strerror}") from None
