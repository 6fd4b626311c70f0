"""Which of the proxies that share a state folder are running.

Each holds a lock on a file of its own. The system releases it however the process ends.
"""

import secrets
from pathlib import Path

from filelock import FileLock, Timeout


class Presence:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir
        self.name = f"proxy-{secrets.token_hex(8)}"
        self._lock = _lock_on(self._folder / f"{self.name}.lock")

    def announce(self) -> None:
        self.withdraw()
        self._lock.acquire()

    def withdraw(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)

    def others(self) -> set[str]:
        """Their names. What a killed proxy has left behind is removed."""
        running = set()
        for path in self._folder.glob("proxy-*.lock"):
            try:
                with _lock_on(path).acquire(blocking=False):
                    pass
            except Timeout:
                running.add(path.stem)
            else:
                path.unlink(missing_ok=True)
        return running - {self.name}


def _lock_on(path: Path) -> FileLock:
    return FileLock(path, mode=0o600, thread_local=False)
