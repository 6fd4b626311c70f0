"""What `report` and `export` share: which calls are meant, and where they are kept."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

import click

from agenthint_proxy.cli import Problem, running
from agenthint_proxy.cli.client import ask, given_origin
from agenthint_proxy.cli.options import config_option, load_settings, state_dir_option, state_url_option
from agenthint_proxy.cli.parameters import parsed_by, together
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.durations import duration_ms
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.store.call_log import WRITE_DELAY_S
from agenthint_proxy.store.call_storage import CallStorage, Selection, Unavailable, pages
from agenthint_proxy.store.choice import require_valkey_client
from agenthint_proxy.store.sqlite.calls import SqliteCalls
from agenthint_proxy.store.sqlite.database import FILE_NAME
from agenthint_proxy.telemetry.calls import document
from agenthint_proxy.telemetry.report import report_from

LOG_PATIENCE_S = 60

Result = TypeVar("Result")


def _session(text: str) -> str:
    if not text:  # as from --session "$UNSET"
        raise ValueError("the id is empty")
    return session_id_from(text)


def _age(text: str) -> str:
    duration_ms(text)  # only checked, as a proxy is asked in the same words
    return text


log_options = together(
    click.option("--session", metavar="ID", callback=parsed_by(_session), help="Only this session's calls."),
    click.option(
        "--since", metavar="AGE", callback=parsed_by(_age), help="Only calls this recent: 30m, 2h, 7d."
    ),
    click.option("--url", metavar="URL", help="Ask the proxy at this address."),
    state_dir_option,
    state_url_option,
    config_option,
)


class _Place(NamedTuple):
    """Where the calls are read from. A running proxy is asked, as it knows where its store is."""

    origin: str | None = None
    state_url: str | None = None
    folder: Path = Path()


def _place(url: str | None, config: str | None, state_dir: str | None, state_url: str | None) -> _Place:
    """As given, else the proxy that this user is running, else the default folder."""
    if len(list(filter(None, (url, state_dir, state_url)))) > 1:
        raise click.UsageError("give only one of --url, --state-dir and --state-url")
    if url:
        return _Place(given_origin(url))
    settings = load_settings(config, state_dir=state_dir, state_url=state_url)
    if settings.config.state_url and not state_dir:
        return _Place(state_url=settings.config.state_url)
    if state_dir:
        return _Place(folder=settings.state_dir)
    proxies, folder = running.proxies(), os.path.abspath(settings.state_dir)
    if config or settings.config.state_dir:
        meant = [entry for entry in proxies if entry.state_dir == folder]
    elif not (meant := [entry for entry in proxies if entry.url == given_origin()]):
        folder = running.choose("state_dir", folder, "--state-dir")
        meant = [entry for entry in proxies if entry.state_dir == folder]
    if any(entry.is_replica for entry in meant):  # its folder has at most the calls of earlier runs
        if len(meant) > 1:
            urls = ", ".join([entry.url for entry in meant])
            raise Problem(f"several proxies are running; choose one with --url: {urls}")
        return _Place(meant[0].url)
    if len(meant) == 1:
        with contextlib.suppress(click.ClickException):  # such as for want of its token
            ask(meant[0].url, "/calls?limit=1")
            return _Place(meant[0].url)
    return _Place(folder=Path(meant[0].state_dir) if meant else settings.state_dir)


def read_report(
    has_limits: bool, session: str | None, since: str | None, by: str | None = None, **options: str | None
) -> Document:
    place = _place(**options)
    if place.origin:
        return _ask(place.origin, "report", session=session, since=since, by=by)
    if has_limits:  # which must not pass because a running proxy has yet to write the last calls
        time.sleep(WRITE_DELAY_S)
        if not place.state_url and not os.path.exists(place.folder):
            raise Problem(f"there is no folder {place.folder}; give the proxy's own --state-dir or --config")
    return report_from(asyncio.run(_read(place, lambda log: log.totals(_selection(session, since), by))))


def read_calls(
    take: Callable[[Iterable[Document]], None], session: str | None, since: str | None, **options: str | None
) -> None:
    """`take` gets them a page at a time, oldest first."""

    async def read(storage: CallStorage) -> None:
        async for calls in pages(storage, _selection(session, since)):
            take(map(document, calls))

    place = _place(**options)
    if not place.origin:
        return asyncio.run(_read(place, read))
    page = _ask(place.origin, "calls", session=session, since=since)
    while page["calls"]:
        take(page["calls"])
        page = _ask(place.origin, "calls", session=session, since=since, after=page["next"])
    return None


def _selection(session: str | None, since: str | None) -> Selection:
    return Selection(session, time.time() * 1000 - duration_ms(since) if since else None)


def _ask(origin: str, endpoint: str, **query: str | None) -> Document:
    path = f"/{endpoint}?{urlencode({name: value for name, value in query.items() if value})}"
    try:
        answer: Document = ask(origin, path, timeout_s=LOG_PATIENCE_S)
    except click.ClickException as error:
        raise Problem(error.message) from None  # exit code 1 says that a limit is exceeded
    if "calls" not in answer or (endpoint == "report" and "cached_share" not in answer):
        raise Problem("the proxy that answers is of an older release; give its --state-dir or --state-url")
    return answer


async def _read(place: _Place, read: Callable[[CallStorage], Awaitable[Result]]) -> Result:
    if place.state_url:
        require_valkey_client()
        from agenthint_proxy.store.valkey.calls import ValkeyCalls

        try:
            async with contextlib.aclosing(ValkeyCalls(place.state_url)) as shared:
                return await read(shared)
        except Unavailable as error:
            raise Problem(f"the call log cannot be read from {error}") from None
    folder = place.folder
    if os.path.isfile(folder):
        raise Problem(f"{folder} is a file; the state folder is the one that holds {FILE_NAME}")
    try:
        with contextlib.closing(SqliteCalls(folder)) as local:
            result = await read(local)
    except Unavailable as error:
        raise Problem(f"the store in {folder} cannot be read: {error}") from None
    if not os.path.exists(folder / FILE_NAME):
        click.echo(f"There is no store in {folder}. Give the proxy's own --state-dir or --config.", err=True)
    return result
