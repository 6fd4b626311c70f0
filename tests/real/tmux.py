"""A terminal for an agent's interface, on a tmux server of its own."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile

import psutil

PATIENCE_S = 30
POINTER = "[\u203a\u276f]"


def _without(pattern):
    return rf"\A(?![\s\S]*{pattern})"


class Terminal:
    def __init__(self, socket, environment):
        self._socket, self._environment = socket, environment

    async def tmux(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *("tmux", "-u", "-S", self._socket, "-f", os.devnull, *map(str, arguments)),
            env=self._environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        return (await process.communicate())[0].decode()

    async def shows(self, pattern):
        screen = ""
        try:
            async with asyncio.timeout(PATIENCE_S):
                while not (found := re.search(pattern, screen := await self.tmux("capture-pane", "-p"))):
                    await asyncio.sleep(0.05)
                return found[0]
        except TimeoutError:
            raise AssertionError(f"{pattern!r} never showed on:\n{screen}") from None

    async def hides(self, pattern):
        await self.shows(_without(pattern))

    async def press(self, key):
        await self.tmux("send-keys", key)

    async def press_until(self, key, pattern):
        """A dialog ignores keys for a moment after it opens."""
        for _ in range(PATIENCE_S):
            await self.press(key)
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self.shows(pattern), 1)
        return await self.shows(pattern)

    async def answer(self, dialog, key):
        await self.shows(dialog)
        await self.press_until(key, _without(dialog))

    async def choose(self, choice):
        """A dialog may go back to its first choice if a key comes too soon, so each try starts afresh."""
        await self.shows(choice)
        for _ in range(PATIENCE_S):
            screen = await self.tmux("capture-pane", "-p")
            is_chosen = re.search(f"{POINTER}.*{choice}", screen) or not re.search(POINTER, screen)
            await self.press("Enter" if is_chosen else "Down")
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self.hides(choice), 3 if is_chosen else 1)
        return await self.hides(choice)

    async def submit(self, text):
        """It is pasted, because Codex takes an Enter that follows quick typing for part of the text."""
        await self.tmux("set-buffer", text, ";", "paste-buffer", "-p")
        await self.shows(re.escape(text))
        await self.press("Enter")


@contextlib.asynccontextmanager
async def terminal_with(argv, environment, folder):
    with tempfile.TemporaryDirectory() as short_path:  # a socket's path has a low limit
        terminal = Terminal(f"{short_path}/tmux", environment | {"LANG": "C.UTF-8"})
        size = ("-x", 120, "-y", 100)
        pid = await terminal.tmux("new-session", "-dPF", "#{pid}", *size, "-c", folder, "env", *argv)
        server = psutil.Process(int(pid))
        try:
            yield terminal
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGKILL)
