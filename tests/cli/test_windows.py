"""How `run` finds and quotes a command on Windows, as far as another system can show it."""

import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agenthint_proxy.cli.child import windows_command


@pytest.fixture(autouse=True)
def programs(monkeypatch, tmp_path):
    """The real `shutil.which`, under Windows' rules, in a folder such as npm leaves."""
    for name in ("claude", "claude.cmd", "codex.exe"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr(shutil, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(shutil, "_winapi", Mock(), raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATHEXT", ".exe:.cmd")
    monkeypatch.setenv("COMSPEC", "cmd.exe")


def test_a_program_gets_its_arguments_as_they_are():
    assert windows_command(["codex", "a&b"]) == ["./codex.exe", "a&b"]
    assert windows_command(["no-such-program"]) == ["no-such-program"]


@pytest.mark.parametrize(
    ("argument", "quoted"),
    [
        ("--print", "--print"),
        ("", '""'),
        ("a&b|c>d", '"a&b|c>d"'),
        ('say "hi" & go', '"say ""hi"" & go"'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
        ("C:\\my files\\", '"C:\\my files\\\\"'),
        ('\\"', '"\\\\"""'),
    ],
)
def test_an_npm_command_is_found_and_its_arguments_stay_text(argument, quoted):
    assert windows_command(["claude", argument]) == f'"cmd.exe" /e:ON /v:OFF /d /s /c "./claude.cmd {quoted}"'


def test_a_line_break_which_cmd_would_cut_at_is_refused():
    with pytest.raises(OSError, match="line break"):
        windows_command(["claude", "one\ntwo"])
