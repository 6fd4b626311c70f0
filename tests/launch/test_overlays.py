"""What `run` gives each command, which key may go to a given upstream, and what `setup` prints."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from multidict import CIMultiDict
from yarl import URL

from agenthint_proxy.apis import ENDPOINTS
from agenthint_proxy.launch.address import ANTHROPIC, OPENAI, GivenUpstream, ProxyAddress
from agenthint_proxy.launch.base import CannotConnect, Command
from agenthint_proxy.launch.plan import plan
from agenthint_proxy.launch.sdk import NODE_HOOK
from tests.support.world import run_command

US = "http://127.0.0.1:1"
GIVEN = {"default": "http://given/v1"}
TWO = ("--upstream", "openai=http://a/v1", "--upstream", "anthropic=http://b")
AGENTS = ["claude", "codex", "pi", "opencode", "qwen"]
COMPANY = "http://staff:word@proxy.corp:3128"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Files are given by their path under the home, in which the project is."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def planned(program, *arguments, upstreams=None, files=None, env=None, **options):
        for path, content in (files or {}).items():
            (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content if isinstance(content, str) else json.dumps(content))
        (folder := tmp_path / f"run{len(list(tmp_path.glob('run*')))}").mkdir()
        given = tuple(GivenUpstream(*each) for each in (upstreams or {}).items())
        return plan(Command(program, arguments, env or {}, **options), ProxyAddress(US, given), folder)

    return planned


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
    assert ProxyAddress("http://p", (GivenUpstream("x", upstream),)).through(own, api) == (
        path and f"http://p{path}"
    )


@pytest.mark.parametrize(
    ("upstreams", "sdks", "own", "redirected"),
    [
        ({}, (), {"OPENAI_BASE_URL": "http://a/v1", "ANTHROPIC_BASE_URL": "http://b"}, {}),
        ({}, (OPENAI, ANTHROPIC), {"OPENAI_BASE_URL": "http://a/v1", "ANTHROPIC_BASE_URL": "http://b"}, {}),
        (GIVEN, (), {"ANTHROPIC_BASE_URL": "http://b"}, {"OPENAI_BASE_URL": "/v1"}),
        (GIVEN, (), {"OPENAI_API_BASE": "http://a"}, {"OPENAI_BASE_URL": "/v1", "OPENAI_API_BASE": "/v1"}),
        (GIVEN, (), {"ANTHROPIC_BASE_URL": "http://given"}, {"ANTHROPIC_BASE_URL": ""}),
        (GIVEN, (OPENAI, ANTHROPIC), {}, {"OPENAI_BASE_URL": "/v1", "ANTHROPIC_BASE_URL": ""}),
        ({"default": "https://api.anthropic.com"}, (), {}, {"ANTHROPIC_BASE_URL": ""}),
        (
            {"openai": "http://a/v1", "anthropic": "http://b", "third": "http://c/v1"},
            (),
            {},
            {"OPENAI_BASE_URL": "/u/openai/v1", "ANTHROPIC_BASE_URL": "/u/anthropic"},
        ),
    ],
)
def test_a_base_url_is_replaced_only_by_an_upstream_that_belongs_to_it(
    launch, upstreams, sdks, own, redirected
):
    environment = launch("mine", upstreams=upstreams, sdks=sdks, env=own).environment
    assert {name: value for name, value in environment.items() if "_BASE" in name} == own | {
        name: US + path for name, path in redirected.items()
    }


@pytest.mark.parametrize("agent", ["pi", "opencode", "codex", "qwen", "openai"])
async def test_setup_connects_every_upstream_of_the_running_proxy(start, agent):
    world = await start(upstreams={"anthropic": {"url": "http://b"}, "c.d": {"url": "http://c/v1"}})
    printed = (await run_command("setup", agent, "--url", world.url)).stdout
    assert [f"{world.url}{path}" in printed for path in ("/v1", "/u/anthropic", "/u/c.d/v1")] == [True] * 3
    assert ("C_D_API_KEY" in printed) == (agent != "openai")


async def test_setup_gives_claude_code_the_upstream_for_its_api():
    recipe = json.loads((await run_command("setup", "claude", "--json", "--port", 1, *TWO)).stdout)
    assert recipe["environment"]["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:1/u/anthropic"


A_AT_A = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://a/v1"}


@pytest.mark.parametrize(
    ("upstreams", "key", "env", "files", "goes_to"),
    [
        (GIVEN, "k", {"OPENAI_API_KEY": "k"}, {}, ["default"]),
        (GIVEN, "in-the-code", {}, {}, ["default"]),
        (GIVEN, "k", A_AT_A, {}, []),
        (GIVEN, "in-the-code", A_AT_A, {}, []),
        (GIVEN, "k", {}, {"project/.env": "OPENAI_BASE_URL=http://a/v1\nOPENAI_API_KEY=k"}, []),
        (GIVEN, "k", {"OPENAI_API_KEY": "k"}, {".env": "export OPENAI_API_BASE='http://a/v1'"}, []),
        (
            GIVEN,
            "k",
            {},
            {".env": "OPENAI_API_KEY=k\n# OPENAI_BASE_URL=http://a\nAPP_BASE_URL=http://w"},
            ["default"],
        ),
        (GIVEN, "sk-proj-k", {"OPENAI_API_KEY": "sk-proj-k"}, {}, []),
        (GIVEN, "gsk_k", {}, {}, []),
        (
            GIVEN,
            "sk-proj-k",
            {"OPENAI_API_KEY": "sk-proj-k", "OPENAI_BASE_URL": "http://given/v1"},
            {},
            ["default"],
        ),
        ({"default": "https://api.openai.com/v1"}, "sk-proj-k", {}, {}, ["default"]),
        ({"b": "http://b/v1", "c": "http://c/v1"}, "k", {"OPENAI_API_KEY": "k"}, {}, ["b"]),
        ({"b": "http://b/v1", "a": "http://a/v1"}, "k", A_AT_A, {}, ["a"]),
        (
            {"b": "http://b/v1", "openai": "http://c/v1"},
            "sk-proj-k",
            {"OPENAI_API_KEY": "sk-proj-k"},
            {},
            ["openai"],
        ),
        ({"gpu-b": "http://b/v1"}, "sk-proj-b", A_AT_A | {"GPU_B_API_KEY": "sk-proj-b"}, {}, ["gpu-b"]),
    ],
)
def test_a_key_goes_only_to_the_upstream_that_it_belongs_to(launch, upstreams, key, env, files, goes_to):
    keys = launch("mine", upstreams=upstreams, env=env, files=files).keys
    for name in upstreams:
        headers = CIMultiDict({"Authorization": f"Bearer {key}", "api-key": key, "Idempotency-Key": "1"})
        target = keys.filter(name, f"/chat/completions?key={key}&api-version=a%2Bb", headers)
        sent = key if name in goes_to else "none"
        assert target == f"/chat/completions?key={sent}&api-version=a%2Bb"
        assert headers == {"Authorization": f"Bearer {sent}", "api-key": sent, "Idempotency-Key": "1"}
        assert (name in keys.withheld_from) == (name not in goes_to)


@pytest.mark.parametrize("program", [*AGENTS, "mine"])
def test_no_key_is_written_or_put_in_an_argument(launch, tmp_path, program):
    env = {"GPU_API_KEY": "s3cret", "HTTPS_PROXY": COMPANY}
    planned = launch(program, upstreams={"gpu": "http://b/v1"}, env=env, model="m", hooks=True)
    written = [file.read_text() for file in tmp_path.glob("run*/**/*") if file.is_file()]
    for secret in ("s3cret", "word@", planned.forwarding.password, "PRIVATE KEY"):
        assert secret not in str([planned.words, written])
    assert "s3cret" in [value for name, value in planned.environment.items() if name != "GPU_API_KEY"]


@pytest.mark.parametrize(
    ("program", "own", "onward"),
    [
        ("mine", {}, {"HTTP_PROXY": None, "HTTPS_PROXY": None, "ALL_PROXY": None}),
        ("mine", {"http_proxy": "", "HTTP_PROXY": COMPANY}, {"HTTP_PROXY": COMPANY, "ALL_PROXY": None}),
        ("mine", {"all_proxy": COMPANY}, {"all_proxy": COMPANY}),
        ("mine", {"ALL_PROXY": "socks5://h:1"}, {}),
        ("claude", {"https_proxy": COMPANY}, {"https_proxy": COMPANY, "HTTP_PROXY": None}),
        ("claude", {"http_proxy": COMPANY, "all_proxy": "socks5://h:1"}, {"http_proxy": COMPANY}),
        ("claude", {"ALL_PROXY": COMPANY}, {"ALL_PROXY": COMPANY}),
        ("pi", {"ALL_PROXY": COMPANY}, {"ALL_PROXY": COMPANY, "HTTP_PROXY": None}),
        ("codex", {"HTTPS_PROXY": "proxy.corp:1"}, {"HTTPS_PROXY": "http://proxy.corp:1", "all_proxy": None}),
    ],
)
def test_each_proxy_variable_leads_on_to_what_it_named_and_hides_no_other(launch, program, own, onward):
    planned = launch(program, env=own)
    ours = {name: URL(value).user for name, value in planned.environment.items() if "@127.0.0.1:1" in value}
    del ours["AGENTHINT_FORWARD_PROXY"]
    assert {name: planned.forwarding.onward[user] for name, user in ours.items()} == {
        name: url and URL(url) for name, url in onward.items()
    }


def test_a_proxy_in_a_dotenv_is_not_hidden_and_is_not_sent_our_calls(launch):
    files = {"project/.env": f"HTTPS_PROXY={COMPANY}\nNO_PROXY=.corp"}
    assert not [
        name for name in launch("mine", files=files).environment if "P_PROXY" in name or "NO_" in name
    ]
    assert launch("mine", upstreams=GIVEN).environment["NO_PROXY"] == ".corp,127.0.0.1"


@pytest.mark.parametrize("program", AGENTS)
def test_hooks_are_on_except_for_codex_and_can_be_turned_either_way(launch, program):
    def has_hooks(**options):
        planned = launch(program, **options)
        given = str([planned.words, planned.environment])
        return any(
            mark in given for mark in ("claude-plugin", "/agents/", "/hooks/codex", "_defaults_path.json")
        )

    assert [has_hooks(), has_hooks(hooks=True), has_hooks(hooks=False)] == [program != "codex", True, False]


def test_hooks_from_setup_are_not_doubled(launch):
    files = {".claude/settings.json": {"command": "curl http://127.0.0.1:8787/agenthint/hooks/claude-code"}}
    assert "CLAUDE_CODE_PLUGIN_DIRS" not in launch("claude", files=files).environment


def test_a_subcommand_of_pi_stays_first(launch):
    assert launch("pi", "install", "x").words == ("pi", "install", "x")


@pytest.mark.parametrize("program", ["pi", "opencode"])
def test_an_upstream_that_is_new_to_an_agent_needs_a_model(launch, program):
    with pytest.raises(CannotConnect, match="--model"):
        launch(program, upstreams=GIVEN)


def test_opencodes_inline_configuration_is_kept(launch):
    own = {"OPENCODE_CONFIG_CONTENT": '{"theme": "mine", "plugin": ["mine"]}'}
    merged = json.loads(launch("opencode", env=own).environment["OPENCODE_CONFIG_CONTENT"])
    assert (merged["theme"], merged["plugin"][0], len(merged["plugin"])) == ("mine", "mine", 2)


def test_codex_gets_the_users_overrides_first_of_all_its_arguments_and_after_ours(launch):
    words = launch("codex", "exec", "-c", "a=1", "Hi", upstreams=GIVEN).words
    assert words[-4:] == ("-c", "a=1", "exec", "Hi")
    assert tomllib.loads("\n".join(words[2:-2:2]))["model_providers"]["agenthint"]["base_url"] == f"{US}/v1"


def test_qwen_code_keeps_the_systems_settings_and_is_given_no_port_of_ours(launch, tmp_path):
    own = {"QWEN_CODE_SYSTEM_SETTINGS_PATH": str(tmp_path / "system.json")}
    planned = launch("qwen", upstreams=GIVEN, env=own, files={"system.json": {"tools": {"exclude": ["a"]}}})
    settings = json.loads(Path(planned.environment["QWEN_CODE_SYSTEM_SETTINGS_PATH"]).read_text())
    assert (settings["tools"], settings["model"]["baseUrl"]) == ({"exclude": ["a"]}, "http://given/v1")


@pytest.mark.parametrize(
    ("path", "text", "is_its_own"),
    [
        ("elsewhere/.env", f"HTTPS_PROXY={COMPANY}", True),
        ("project/.env.production", f"HTTPS_PROXY={COMPANY}", True),
        ("project/config/work.env", f"HTTPS_PROXY={COMPANY}", True),
        ("project/src/app/.env", f"HTTPS_PROXY={COMPANY}", True),
        ("project/.env.example", f"HTTPS_PROXY={COMPANY}", False),
        ("elsewhere/main.py", "os.environ.setdefault('HTTPS_PROXY', settings.proxy)", True),
        ("elsewhere/main.py", "session.proxies = settings.proxies", True),
        ("elsewhere/main.py", "print(os.environ.get('HTTPS_PROXY'))", False),
    ],
)
def test_no_variable_of_ours_hides_a_proxy_that_the_program_sets(launch, path, text, is_its_own):
    planned = launch("python", "../elsewhere/main.py", files={"elsewhere/main.py": "", path: text})
    assert ("HTTPS_PROXY" not in planned.environment, bool(planned.notices)) == (is_its_own, is_its_own)


def test_the_hook_in_node_knows_the_path_of_every_api():
    [pattern] = re.findall(r"const MODEL_PATH = /(.*)/;", NODE_HOOK.read_text())
    assert [api.suffix for api in ENDPOINTS if not re.search(pattern, api.suffix)] == []
