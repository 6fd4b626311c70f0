"""Which of the proxies that share a state folder are running. Each holds a file of its own there."""

import contextlib
import os
import secrets
from pathlib import Path

from agenthint_proxy.store.held_files import holding, is_held


class Presence:
    def __init__(self, state_dir: Path) -> None:
        self._folder, self._held = state_dir, contextlib.ExitStack()
        self.name = f"proxy-{secrets.token_hex(8)}"

    def announce(self) -> None:
        self.withdraw()
        self._held.enter_context(holding(self._folder / f"{self.name}.lock", str(os.getpid())))

    def withdraw(self) -> None:
        self._held.close()

    def others(self) -> set[str]:
        """Their names."""
        return {path.stem for path in self._folder.glob("proxy-*.lock") if is_held(path)} - {self.name}
