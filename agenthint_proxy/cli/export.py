import errno
import os
import sys
from typing import Any

import click

from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.log_reading import log_options, read_log
from agenthint_proxy.telemetry.call_storage import CallStorage, Selection, pages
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

    async def write(storage: CallStorage, selection: Selection) -> None:
        async for lines in FORMATS[name](pages(storage, selection)):
            sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()

    try:
        read_log(write, **options)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        if error.errno not in READER_LEFT:
            raise Problem(f"the output cannot be written: {error.strerror}") from None
