"""What `report` and `export` share: which calls are meant, and where they are kept."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agenthint_proxy.cli import Problem, running
from agenthint_proxy.cli.options import (
    config_option,
    exit_on_config_error,
    load_settings,
    state_dir_option,
    state_url_option,
)
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.store.calls import SqliteCalls
from agenthint_proxy.store.choice import require_valkey_client
from agenthint_proxy.store.database import FILE_NAME
from agenthint_proxy.telemetry.call_storage import CallStorage, Selection, Unavailable, duration_ms

Result = TypeVar("Result")
Read = Callable[[CallStorage], Awaitable[Result]]


def _session(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text == "":  # as from --session "$UNSET"
        raise click.BadParameter("the id is empty")
    return text and session_id_from(text)


def _since(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else time.time() * 1000 - duration_ms(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_OPTIONS = (
    click.option("--session", metavar="ID", callback=_session, help="Only this session's calls."),
    click.option("--since", metavar="AGE", callback=_since, help="Only calls this recent: 30m, 2h, 7d."),
    state_dir_option,
    state_url_option,
    config_option,
)


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _folder(settings: Settings, config: str | None) -> Path:
    """As given, else that of the proxy that this user is running, else the default."""
    if config or settings.config.state_dir:
        return settings.state_dir
    for entry in running.proxies():
        if entry.url == os.getenv(CONTROL_URL):
            return Path(entry.state_dir)
    return Path(running.choose("state_dir", str(settings.state_dir), "--state-dir"))


def read_log(
    read: Callable[[CallStorage, Selection], Awaitable[Result]],
    session: str | None,
    since: float | None,
    config: str | None,
    state_dir: str | None,
    state_url: str | None,
    needs_folder: bool = False,
) -> Result:
    if state_dir and state_url:
        raise click.UsageError("give --state-dir or --state-url, not both")
    settings = load_settings(config, state_dir=state_dir, state_url=state_url)

    def read_chosen(storage: CallStorage) -> Awaitable[Result]:
        return read(storage, Selection(session, since))

    if settings.config.state_url and not state_dir:
        return _from_valkey(read_chosen, settings.config.state_url)
    return _from_folder(read_chosen, _folder(settings, config), needs_folder)


def _from_valkey(read: Read[Result], url: str) -> Result:
    with exit_on_config_error():
        require_valkey_client()
    from agenthint_proxy.store.valkey.calls import ValkeyCalls

    async def run() -> Result:
        async with contextlib.aclosing(ValkeyCalls(url)) as storage:
            return await read(storage)

    try:
        return asyncio.run(run())
    except Unavailable as error:
        raise Problem(f"the call log cannot be read from {error}") from None


def _from_folder(read: Read[Result], folder: Path, needs_folder: bool) -> Result:
    async def run() -> Result:
        with contextlib.closing(SqliteCalls(folder)) as storage:
            return await read(storage)

    if needs_folder and not os.path.exists(folder):
        raise Problem(f"there is no folder {folder}; give the proxy's own --state-dir or --config")
    if os.path.isfile(folder):
        raise Problem(f"{folder} is a file; the state folder is the one that holds {FILE_NAME}")
    try:
        result = asyncio.run(run())
    except Unavailable as error:
        raise Problem(f"the store in {folder} cannot be read: {error}") from None
    if not os.path.exists(folder / FILE_NAME):
        click.echo(f"There is no store in {folder}. Give the proxy's own --state-dir or --config.", err=True)
    return result
