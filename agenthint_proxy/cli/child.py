"""The command that `run` starts. The terminal, the signals and the exit code are its own."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

FROM_TERMINAL = ("SIGINT", "SIGQUIT")
FORWARDED = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
IMPATIENT = ("SIGINT", "SIGQUIT", "SIGTERM")  # once the command has ended, these stop the wait for open calls
WATCH = 'read -r _ || kill "$1"; read -r _ || rm -rf -- "$2"'
"""A line says that we have seen to that step ourselves. The end of the input says that we were killed."""


class Child:
    """Raises OSError if the command cannot be started.

    Should this process be killed, the command is ended, for its proxy has gone, and `folder` is deleted.
    """

    def __init__(self, words: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early_signals: list[int] = []
        for name in FROM_TERMINAL + FORWARDED:
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
                signal.signal(getattr(signal, name), self._on_signal)
        command = windows_command(words) if sys.platform == "win32" else words
        self._process = subprocess.Popen(command, env=environment, close_fds=False)
        for number in self._early_signals:
            self._process.send_signal(number)
        self._watcher: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):  # there may be no shell, as on Windows
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", WATCH, "agenthint-proxy", str(self._process.pid), folder],
                bufsize=0,
                env={"PATH": os.environ.get("PATH", os.defpath)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def stop(self) -> None:
        assert self._process
        self._process.terminate()
        if self._watcher:
            self._watcher.communicate(b"\n\n")

    def wait(self) -> int:
        """The exit code as a shell gives it: 128 plus the number, if a signal ended the command."""
        assert self._process
        code = self._process.wait()
        if self._watcher and self._watcher.stdin:
            with contextlib.suppress(OSError):
                self._watcher.stdin.write(b"\n")
        return code if code >= 0 else 128 - code

    def _on_signal(self, number: int, _: object) -> None:
        name = signal.Signals(number).name
        if self._process is None:
            self._early_signals.append(number)
        elif self._process.returncode is not None:
            if name in IMPATIENT:
                os._exit(128 + number)
        elif name in FORWARDED or not _in_foreground():
            self._process.send_signal(number)


def _in_foreground() -> bool:
    """Then the terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short."""
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def windows_command(words: Sequence[str]) -> Sequence[str]:
    """Windows itself looks only for .exe files, but npm installs its commands as .cmd files.

    Those are read by cmd.exe, so their arguments are quoted by its rules, in one finished command line.
    """
    program, *arguments = shutil.which(words[0]) or words[0], *words[1:]
    if not program.lower().endswith((".cmd", ".bat")):
        return [program, *arguments]
    if any("\n" in word or "\r" in word for word in arguments):
        raise OSError(errno.EINVAL, "a .cmd or .bat file cannot take an argument with a line break")
    shell = os.environ.get("COMSPEC", "cmd.exe")
    return f'"{shell}" /e:ON /v:OFF /d /s /c "{" ".join(map(_quoted_for_cmd, [program, *arguments]))}"'


def _quoted_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    word = re.sub(r'\\+(?="|\Z)', r"\g<0>\g<0>", word)  # only before a quote is a backslash an escape
    # Quotes do not stop %NAME% from expanding. An empty slice of %cd% after each percent sign does.
    return '"' + word.replace('"', '""').replace("%", "%%cd:~,%") + '"'
