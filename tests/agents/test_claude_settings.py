"""`run -- claude` against Claude Code's settings, with a stand-in that shows how it was started."""

import json
import sys

import pytest

from tests.support.world import run_command

STAND_IN = f"""#!{sys.executable}
import json, os, sys, urllib.request
settings = sys.argv[sys.argv.index("--settings") + 1]
settings = json.loads(settings) if settings[0] == "{{" else json.load(open(settings))
url = (os.environ | settings.get("env", {{}}))["ANTHROPIC_BASE_URL"]
body = b'{{"model": "m", "messages": [{{"role": "user", "content": "Hi"}}]}}'
urllib.request.urlopen(url + "/v1/messages", body).read()
print(json.dumps([sys.argv[1:], settings]))
"""


@pytest.fixture
def claude(tmp_path, monkeypatch):
    program = tmp_path / "claude"
    program.write_text(STAND_IN)
    program.chmod(0o755)
    (tmp_path / "project/.claude").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")

    async def run(*arguments):
        done = await run_command("run", "--", program, *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    "file", ["settings.json", "project/.claude/settings.json", "project/.claude/settings.local.json"]
)
async def test_the_upstream_is_where_claude_would_have_gone(claude, provider, tmp_path, file):
    saved = json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url}}).encode("utf-8-sig")
    (tmp_path / file).write_bytes(saved)
    arguments, _ = await claude("-p", "--", "--settings")
    assert (arguments[2:], provider.received[0].counters) == (["-p", "--", "--settings"], (1, 0))
    assert (tmp_path / file).read_bytes() == saved


async def test_a_file_that_claude_is_told_to_skip_names_no_upstream(claude, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    (tmp_path / "project/.claude/settings.json").write_text(
        '{"env": {"ANTHROPIC_BASE_URL": "http://[::1]:1"}}'
    )
    await claude("--setting-sources=user")
    assert provider.received[0].hint


async def test_the_users_own_settings_option_stays_in_force_and_out_of_sight(claude, provider, tmp_path):
    own = {
        "env": {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "s3cret"},
        "permissions": {"deny": ["Read(/keys/**)", "Read(//etc/**)"]},
    }
    (tmp_path / "own.json").write_text(json.dumps(own))
    arguments, settings = await claude(f"--settings={tmp_path}/own.json", "-p")
    assert (len(arguments), "s3cret" in str(arguments), provider.received[0].counters) == (3, False, (1, 0))
    assert settings["env"]["ANTHROPIC_API_KEY"] == "s3cret"
    assert settings["permissions"]["deny"] == [f"Read(/{tmp_path}/keys/**)", "Read(//etc/**)"]
    assert not (tmp_path / arguments[1]).exists()


async def test_the_users_own_hooks_come_before_ours(claude, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    own = {"hooks": [{"type": "command", "command": "say done"}]}
    _, settings = await claude("--settings", json.dumps({"model": "m", "hooks": {"Stop": [own]}}))
    first, ours = settings["hooks"]["Stop"]
    assert (settings["model"], first, "/agenthint/hooks/" in str(ours)) == ("m", own, True)
