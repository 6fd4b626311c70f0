"""The list of this user's running proxies, by which `status`, `event` and `report` find them.

Each `serve` and `run` writes an entry and holds it while it lives. So a dead proxy's port, which anyone may
have taken since, is never followed.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from agenthint_proxy.cli.terminal import inert
from agenthint_proxy.config.environment import default_state_dir
from agenthint_proxy.store.lock_files import is_locked, locked


class Entry(NamedTuple):
    url: str
    command: str
    pid: int
    state_dir: str
    network: str
    program: str = ""
    """What `run` started, without its arguments."""
    folder: str = ""
    is_replica: bool = False
    """Its calls are in Valkey, and not in `state_dir`."""


def _folder() -> Path:
    return default_state_dir() / "running"


def _network() -> str:
    """Tells apart the machines and containers that share a home folder, but not their 127.0.0.1."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/net")
    except OSError:
        return ""


@contextlib.contextmanager
def listed(
    command: str, url: str, state_dir: Path, program: str = "", is_replica: bool = False
) -> Iterator[None]:
    """A proxy that cannot be listed, as in a read-only container, serves all the same."""
    entry = Entry(url, command, os.getpid(), os.path.abspath(state_dir), _network(), program, "", is_replica)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            entry = entry._replace(folder=os.getcwd() if program else "")
            path = _folder() / f"{os.urandom(8).hex()}.json"
            for folder in (path.parent.parent, path.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(path, json.dumps(entry._asdict())))
            proxies()  # clears away what killed proxies have left
        yield


def proxies() -> list[Entry]:
    found, network = [], _network()
    with contextlib.suppress(OSError):
        for path in _folder().glob("*.json"):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                if not _is_ours(path):
                    continue
                members = json.loads(path.read_bytes())
                entry = Entry(*(members[name] for name in Entry._fields if name in members))
                if is_locked(path) and entry.network == network:
                    found.append(entry)
    return sorted(found)


def _is_ours(path: Path) -> bool:
    return path.is_file() and (sys.platform == "win32" or path.lstat().st_uid == os.getuid())


def _describe(entry: Entry) -> str:
    started = f" -- {entry.program} in {entry.folder}" if entry.program else ""
    return f"{entry.command}{started}, pid {entry.pid}, state in {entry.state_dir}"


def choose(member: str, usual: str, option: str, quiet: bool = False) -> str:
    """The `url` or `state_dir` that the running proxies have. Among several, only the usual one is taken."""
    entries = proxies()
    values: set[str] = {getattr(entry, member) for entry in entries}
    if len(values) <= 1:
        return next(iter(values), usual)
    listing = "".join(f"\n  {each.url}  {inert(_describe(each))}" for each in entries)
    if usual not in values:
        raise click.ClickException(f"several proxies are running; choose one with {option}:{listing}")
    if not quiet:
        click.echo(
            f"Several proxies are running. This is {usual}; {option} chooses another:{listing}", err=True
        )
    return usual
