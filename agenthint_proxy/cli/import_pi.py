import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
from msgspec.structs import replace

from agenthint_proxy.agents import pi
from agenthint_proxy.cli.options import config_option, load_settings, state_dir_option
from agenthint_proxy.store import pi_sessions
from agenthint_proxy.store.sqlite.database import Database, SessionRow


@click.command(
    epilog="""\b
Example:
  agenthint-proxy import-pi ~/.pi/agent/sessions"""
)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@config_option
@state_dir_option
def command(paths: tuple[Path, ...], config: str | None, state_dir: str | None) -> None:
    """Take over pi-agenthint's counters from Pi session files, or from folders of them.

    A proxy reads them when it next starts. The files are not changed.
    """
    settings = load_settings(config, state_dir=state_dir)
    if settings.config.state_url or settings.config.tenant_header:
        click.echo("Warning: a proxy with stateUrl or tenantHeader will not use these sessions.", err=True)
    try:
        with closing(Database(settings.state_dir)) as database:
            outcomes = [_import(path, database, settings.config.agent_type) for path in _files(paths)]
    except (OSError, ValueError, sqlite3.Error) as error:
        raise click.ClickException(f"the store in {settings.state_dir} cannot be used: {error}") from None
    if not outcomes:
        raise click.ClickException("no .jsonl file was found")
    if not all(outcomes):
        raise click.exceptions.Exit(1)


def _files(paths: tuple[Path, ...]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]


def _import(path: Path, database: Database, agent_type: str | None) -> bool:
    try:
        with path.open("rb") as lines:
            session = pi_sessions.read(lines, agent_type or pi.AGENT.name, time.time() * 1000)
    except (OSError, pi_sessions.NotASession) as error:
        click.echo(f"{path}: {error.strerror if isinstance(error, OSError) else error}", err=True)
        return False
    if session is None:
        click.echo(f"{path}: skipped, as it has no pi-agenthint checkpoint")
        return True
    stored = database.session(session.id)
    if stored and stored.call_index >= session.call_index and stored.epoch >= session.epoch:
        click.echo(f"{path}: skipped, as the store is at call {stored.call_index} already")
        return True
    if stored:
        index, epoch = max(session.call_index, stored.call_index), max(session.epoch, stored.epoch)
        session = replace(session, call_index=index, epoch=epoch)
    database.save([SessionRow.of(session)])
    click.echo(f"{path}: imported session {session.id!r} at call {session.call_index}, epoch {session.epoch}")
    return True
