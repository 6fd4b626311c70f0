"""A file that shows a process to be alive. The system lets go of its lock however the process ends.

Hooks look at such files on every tool call, so this uses no `filelock`, which imports asyncio.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl


@contextlib.contextmanager
def locked(path: Path, content: str) -> Iterator[None]:
    """Create it, and remove it as the block ends. `content` must not be empty. Raises OSError."""
    with contextlib.ExitStack() as stack:
        stack.callback(_remove, path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        stack.callback(os.close, descriptor)
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, content.encode())
        yield


def is_locked(path: Path) -> bool:
    """One that a killed process has left is removed. Raises OSError."""
    try:
        if sys.platform == "win32":
            path.unlink()  # there, an open file cannot be removed
        else:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if file.read(1):  # an empty one is about to be locked
                    _remove(path)
    except (BlockingIOError, PermissionError):
        return True
    except FileNotFoundError:
        pass
    return False


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
