"""The list of this user's running proxies, by which `status`, `event` and `report` find them.

Each `serve` and `run` writes an entry and keeps it locked. The system lets go of the lock however the
process ends, so a dead proxy's port, which anyone may have taken since, is never followed.
Hooks read the list on every tool call, so this uses no `filelock`, which imports asyncio.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from agenthint_proxy.cli.wording import inert
from agenthint_proxy.config.environment import default_state_dir

if sys.platform != "win32":
    import fcntl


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
            stack.callback(_remove, path)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            stack.callback(os.close, descriptor)
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps(entry._asdict()).encode())
            proxies()  # clears away what killed proxies have left
        yield


def proxies() -> list[Entry]:
    found, network = [], _network()
    with contextlib.suppress(OSError):
        for path in _folder().glob("*.json"):
            # One that is still empty is left alone: its proxy is about to lock it.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                if not _is_ours(path):
                    continue
                members = json.loads(path.read_bytes())
                entry = Entry(*(members[name] for name in Entry._fields if name in members))
                if not _is_held(path):
                    _remove(path)
                elif entry.network == network:
                    found.append(entry)
    return sorted(found)


def _is_ours(path: Path) -> bool:
    return path.is_file() and (sys.platform == "win32" or path.lstat().st_uid == os.getuid())


def _is_held(path: Path) -> bool:
    try:
        if sys.platform == "win32":
            path.unlink()  # there, an open file cannot be removed
        else:
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    return False


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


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
