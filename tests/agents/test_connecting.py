"""How `run` starts each agent, shown by a stand-in that makes no call, and what `setup` prints."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agenthint_proxy.agents import settings
from agenthint_proxy.agents.connection import ANTHROPIC, OPENAI, Connection, Upstream
from benchmarks.processes import free_port
from tests.support.world import COMMAND, run_command

STAND_IN = f"""#!{sys.executable}
import json, os, sys, urllib.request
status = json.load(urllib.request.urlopen(os.environ["AGENTHINT_URL"] + "/agenthint"))
files = [*sys.argv[1:], os.environ.get("QWEN_CODE_SYSTEM_SETTINGS_PATH", "")]
json.dump({{
    "arguments": sys.argv[1:],
    "environment": dict(os.environ),
    "overlay": next((json.load(open(name)) for name in files if name.endswith("settings.json")), None),
    "upstreams": {{each["name"]: each["url"] for each in status["upstreams"]}},
}}, open("started.json", "w"))
"""
GIVEN = ("--upstream", "http://given/v1")
TWO = ("--upstream", "openai=http://a/v1", "--upstream", "anthropic=http://b")


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Files are given by their path under the home, in which the project is."""
    for name in [name for name in os.environ if name.startswith("XDG_") or name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def start(program, *arguments, options=(), files=None, env=None, stdout=None):
        for path, content in {f"bin/{program}": STAND_IN, **(files or {})}.items():
            (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content if isinstance(content, str) else json.dumps(content))
            file.chmod(0o700)
        argv = [*COMMAND, "run", *options, "--", tmp_path / "bin" / program, *arguments]
        done = subprocess.run(
            argv, env=os.environ | (env or {}), stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=60
        )
        vars(done).update(settings.read_json("started.json"))
        return done

    return start


@pytest.mark.parametrize(
    ("upstream", "own", "api", "path"),
    [
        ("http://h/v1", "http://h/v1/", OPENAI, "/u/x/v1"),
        ("http://h", "http://h:80/v1", OPENAI, "/u/x/v1"),
        ("http://h", "http://h", OPENAI, "/u/x"),
        ("http://h/team", "http://h/team/v2?a=1", OPENAI, "/u/x/v1/v2?a=1"),
        ("http://h/v1?key=s3cret", "http://h/v1?key=s3cret", OPENAI, "/u/x/v1"),
        ("http://h/claude/v1", "http://h/claude/v1", ANTHROPIC, "/u/x"),
        ("http://h/team", "http://h/team-b", OPENAI, None),
        ("http://h/v1", "https://h/v1", OPENAI, None),
        ("http://h/v1", "http://[", OPENAI, None),
    ],
)
def test_a_url_is_led_through_the_proxy_only_to_that_same_place(upstream, own, api, path):
    assert Connection("http://p", (Upstream("x", upstream),)).through(own, api) == (
        path and f"http://p{path}"
    )


def test_settings_are_read_as_people_save_them(tmp_path):
    saved = '// mine\r\n{"url": "http://h/*,}", /* "a": 1 */ "list": ["\\"//", ], // last\n}'
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "own.json").write_bytes(saved.encode(encoding))
        assert settings.read_json(tmp_path / "own.json") == {"url": "http://h/*,}", "list": ['"//']}


def test_each_sdk_variable_leads_to_its_own_upstream(launch):
    started = launch("mine", options=(*TWO, "--upstream", "third=http://c/v1"))
    url, variables = started.environment["AGENTHINT_URL"], started.environment
    assert variables["OPENAI_BASE_URL"] == f"{url}/u/openai/v1"
    assert variables["ANTHROPIC_BASE_URL"] == f"{url}/u/anthropic"
    assert f"upstream third; its base URL is {url}/u/third/v1" in started.stderr


@pytest.mark.parametrize("agent", ["pi", "opencode", "codex", "qwen", "openai"])
async def test_setup_connects_every_upstream_of_the_running_proxy(start, agent):
    world = await start(upstreams={"anthropic": {"url": "http://b"}, "c.d": {"url": "http://c/v1"}})
    printed = (await run_command("setup", agent, "--url", world.url)).stdout
    assert [f"{world.url}{path}" in printed for path in ("/v1", "/u/anthropic", "/u/c.d/v1")] == [True] * 3
    assert ("C_D_API_KEY" in printed) == (agent != "openai")


async def test_setup_gives_claude_code_the_upstream_for_its_api():
    recipe = json.loads((await run_command("setup", "claude", "--json", "--port", 1, *TWO)).stdout)
    assert recipe["environment"]["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:1/u/anthropic"


@pytest.mark.parametrize(
    ("program", "arguments", "more", "said"),
    [
        ("claude", [], {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "CLAUDE_CODE_USE_BEDROCK"),
        (
            "claude",
            [],
            {"files": {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}}},
            "VERTEX",
        ),
        ("codex", ["exec", "--oss"], {}, "--oss"),
        ("codex", ["exec", "-c", "model_provider=amazon-bedrock"], {}, "-c chooses"),
        ("codex", ["exec", "-cmodel_provider=amazon-bedrock"], {}, "-c chooses"),
        ("pi", ["--provider", "google", "--model", "m"], {}, "calls to google"),
        ("pi", [], {"files": {".pi/agent/auth.json": {"openai": {"type": "oauth"}}}}, "calls to openai"),
        ("opencode", ["run", "-m", "amazon-bedrock/m"], {}, "calls to amazon-bedrock"),
        ("opencode", ["run", "--attach", "http://h"], {}, "attaches"),
        ("qwen", ["--sandbox"], {}, "sandbox"),
    ],
)
def test_an_agent_that_would_go_round_the_proxy_is_announced(launch, program, arguments, more, said):
    started = launch(program, *arguments, options=(*GIVEN, "--model", "m"), **more)
    first = started.stderr.splitlines()[0]
    assert (started.returncode, said in first, "through the proxy" in first) == (0, True, True)


@pytest.mark.parametrize(
    ("program", "more", "said"),
    [
        ("pi", {"options": GIVEN, "env": {"OPENAI_API_KEY": "k"}}, "--model NAME"),
        ("opencode", {"options": GIVEN}, "--model NAME"),
        ("opencode", {"options": GIVEN, "env": {"OPENCODE_CONFIG_CONTENT": "{"}}, "OPENCODE_CONFIG_CONTENT"),
        (
            "pi",
            {"files": {".pi/agent/models.json": '{"providers": {"a": 1, "b": {"models": 2}}}'}},
            "upstream",
        ),
        (
            "qwen",
            {
                "options": GIVEN,
                "files": {"rules": '{"tools": '},
                "env": {"QWEN_CODE_SYSTEM_SETTINGS_PATH": "../rules"},
            },
            "system settings",
        ),
        ("codex", {"files": {".codex/auth.json": {"tokens": {"id_token": "t"}}}}, "ChatGPT login"),
        (
            "qwen",
            {"files": {".qwen/settings.json": {"security": {"auth": {"selectedType": "gemini"}}}}},
            "gemini",
        ),
    ],
)
def test_an_agent_that_cannot_be_connected_is_not_started(launch, program, more, said):
    done = launch(program, **more)
    assert (done.returncode, said in done.stderr, done.stderr.count("\n")) == (2, True, 1)
    assert not Path("started.json").exists()


def test_providers_are_found_by_their_keys_and_files_except_one_that_is_this_proxy(launch):
    port = free_port()
    providers = {
        "my box": {"baseUrl": "http://a/v1", "models": [{"id": "m", "baseUrl": "http://b/v1"}]},
        "proxied": {"baseUrl": f"http://localhost:{port}/u/my-box/v1"},
    }
    files = {".pi/agent/models.json": {"providers": providers}}
    started = launch("pi", options=("--port", str(port)), files=files, env={"GROQ_API_KEY": "k"})
    expected = {"groq": "https://api.groq.com/openai/v1", "my-box": "http://a/v1", "my-box-2": "http://b/v1"}
    assert (started.upstreams, "--provider" in started.arguments) == (expected, False)


def test_a_subcommand_of_pi_stays_first(launch):
    assert launch("pi", "list", options=GIVEN).arguments == ["list"]


def test_opencodes_inline_configuration_is_kept(launch):
    inline = {"plugin": ["mine"], "share": "disabled", "enabled_providers": ["x"]}
    variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(inline)}
    started = launch("opencode", options=(*GIVEN, "--model", 'a/"b"'), env=variables)
    config = json.loads(started.environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["plugin"][0], config["share"], config["model"]) == ("mine", "disabled", 'agenthint/a/"b"')
    assert config["enabled_providers"] == ["x", "agenthint"]


def test_codex_keeps_the_users_overrides_and_is_not_told_to_trust_a_hook(launch):
    own = 'hooks.Stop=[{hooks=[{type="command", command="say 🎉"}]}]'
    started = launch("codex", "exec", "-c", own, "--", "-c", options=GIVEN)
    [hooks] = [tomllib.loads(word)["hooks"] for word in started.arguments if word.startswith("hooks=")]
    assert [each["hooks"][0]["command"][:5] for each in hooks["Stop"]] == ["say 🎉", "url=$"]
    assert (started.arguments[-3:], "trust" in str(started.arguments)) == (["exec", "--", "-c"], False)
    assert "until you trust them" in started.stderr


def test_qwen_code_keeps_the_systems_settings(launch, tmp_path):
    files = {
        "etc/settings.json": {"tools": {"exclude": ["web_fetch"]}},
        ".env": "OPENAI_BASE_URL='http://a/v1'",
    }
    started = launch(
        "qwen", files=files, env={"QWEN_CODE_SYSTEM_SETTINGS_PATH": f"{tmp_path}/etc/settings.json"}
    )
    assert (started.overlay["tools"], started.upstreams) == (
        {"exclude": ["web_fetch"]},
        {"default": "http://a/v1"},
    )
    assert started.environment["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] == f"{tmp_path}/etc/system-defaults.json"


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("program", ["claude", "qwen"])
def test_a_folder_names_an_upstream_only_once_it_is_trusted(launch, tmp_path, program, trusted):
    files = {
        "project/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://folder"}},
        ".claude.json": {"projects": {str(tmp_path): {"hasTrustDialogAccepted": trusted}}},
        "project/.qwen/settings.json": {"modelProviders": {"openai": [{"baseUrl": "http://folder/v1"}]}},
        ".qwen/settings.json": {"security": {"folderTrust": {"enabled": True}}},
        ".qwen/trustedFolders.json": {str(tmp_path): "TRUST_FOLDER"} if trusted else {},
    }
    variables = {"OPENAI_BASE_URL": "http://a/v1", "ANTHROPIC_BASE_URL": "http://a"}
    with contextlib.ExitStack() as stack:
        _, terminal = (stack.enter_context(open(end, "wb")) for end in pty.openpty())
        started = launch(program, files=files, env=variables, stdout=terminal)
    assert ("http://folder/v1" in started.upstreams.values()) == trusted


@pytest.mark.parametrize("upstream", ["http://given", "anthropic=http://given"])
def test_claude_code_keeps_a_key_that_has_no_other_base_url(launch, upstream):
    started = launch("claude", options=("--upstream", upstream), env={"ANTHROPIC_API_KEY": "k"})
    assert ("apiKeyHelper" in started.overlay, "ANTHROPIC_API_KEY" in started.overlay["env"]) == (
        False,
        False,
    )


@pytest.mark.parametrize(
    ("api", "urls", "getting"),
    [
        (ANTHROPIC, {"anthropic": "http://a", "other": "http://b/anthropic"}, ["anthropic"]),
        (ANTHROPIC, {"one": "http://a/v1", "other": "http://b/anthropic"}, []),
        (ANTHROPIC, {"only": "http://b/anthropic"}, ["only"]),
        (OPENAI, {"default": "http://a/v1", "hosted": OPENAI.makers_url}, ["hosted"]),
        (OPENAI, {"default": "http://a/v1", "other": "http://b/v1"}, ["default"]),
    ],
)
def test_the_sdks_key_goes_to_one_upstream_at_most(api, urls, getting):
    connection = Connection("http://p", tuple(Upstream(*each) for each in urls.items()))
    assert [each.name for each in connection.upstreams if connection.shares_key(each, api, {})] == getting


@pytest.mark.parametrize(
    ("api", "key", "upstream", "is_sent"),
    [
        (OPENAI, "sk-proj-1", Upstream("default", "https://elsewhere.example/v1"), False),
        (ANTHROPIC, "sk-ant-1", Upstream("only", "https://elsewhere.example/anthropic"), False),
        (OPENAI, "sk-or-1", Upstream("default", "https://elsewhere.example/v1"), True),
        (OPENAI, "sk-proj-1", Upstream("openai", "https://gateway.example/v1"), True),
        (OPENAI, "sk-proj-1", Upstream("default", "http://localhost:4000/v1"), True),
        (OPENAI, "sk-proj-1", Upstream("default", OPENAI.makers_url), True),
    ],
)
def test_a_key_that_the_maker_issued_goes_to_no_other_provider(api, key, upstream, is_sent):
    assert Connection("http://p", (upstream,)).shares_key(upstream, api, {api.key_variable: key}) == is_sent


@pytest.mark.parametrize("program", ["pi", "opencode", "codex", "qwen"])
def test_the_sdks_key_stays_with_the_agents_own_provider_that_uses_it(launch, program):
    url, key = "http://mine/v1", "OPENAI_API_KEY"
    files = {
        ".pi/agent/models.json": {"providers": {"mine": {"baseUrl": url, "apiKey": f"${key}"}}},
        ".config/opencode/opencode.json": {
            "provider": {"mine": {"options": {"baseURL": url, "apiKey": f"{{env:{key}}}"}}}
        },
        ".codex/config.toml": f'[model_providers.mine]\nbase_url = "{url}"\nenv_key = "{key}"',
        ".qwen/settings.json": {"modelProviders": {"openai": [{"id": "x", "baseUrl": url, "envKey": key}]}},
    }
    started = launch(program, options=(*GIVEN, "--model", "m"), files=files, env={key: "canary"})
    assert f"{key} is not sent to the upstream default" in started.stderr
