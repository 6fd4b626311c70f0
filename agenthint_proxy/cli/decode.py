import json
import re
import sys

import click

from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.hint import encoding


@click.command(
    epilog="""\b
Example:
  agenthint-proxy decode eyJzZXNzaW9uIjp7InNlc3Npb25faWQiOiJzLTEifX0"""
)
@click.argument("value")
def command(value: str) -> None:
    """Print an X-Agent-Hint VALUE, or the whole header line, as JSON. With -, read standard input."""
    if value == "-":
        value = sys.stdin.buffer.read(MIB).decode("utf-8-sig", "replace")
    value = re.sub(r"""[\s"']""", "", value)
    try:
        hint = encoding.decode(value.rpartition(":")[2])
    except ValueError as error:
        raise click.ClickException(f"this is not an {encoding.HEADER} value: {error}") from None
    readable = json.dumps(hint, indent=2, ensure_ascii=False)
    click.echo(readable if readable.replace("\n", "").isprintable() else json.dumps(hint, indent=2))
