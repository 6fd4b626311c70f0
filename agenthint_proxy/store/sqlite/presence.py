"""Which of the proxies that share a state folder are running. Each locks a file of its own there."""

import contextlib
import os
import secrets
from pathlib import Path

from agenthint_proxy.store.lock_files import is_locked, locked


class Presence:
    def __init__(self, state_dir: Path) -> None:
        self._folder, self._lock = state_dir, contextlib.ExitStack()
        self.name = f"proxy-{secrets.token_hex(8)}"

    def announce(self) -> None:
        self.withdraw()
        self._lock.enter_context(locked(self._folder / f"{self.name}.lock", str(os.getpid())))

    def withdraw(self) -> None:
        self._lock.close()

    def others(self) -> set[str]:
        """Their names."""
        return {path.stem for path in self._folder.glob("proxy-*.lock") if is_locked(path)} - {self.name}
