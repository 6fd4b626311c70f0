"""Real agents, alone and under `agenthint-proxy run`, from a home that `setup` has never seen."""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import pytest
from aiohttp import web

from benchmarks.processes import is_isolated
from tests.real.conftest import PATH, TOKEN, Agent
from tests.real.test_agents import APPROVAL_EXTENSION, runs
from tests.real.tmux import terminal_with
from tests.support import wire
from tests.support.network import Network, key_of
from tests.support.provider import Provider, streaming
from tests.support.wire import Said
from tests.support.world import COMMAND, until

HEADLESS = {
    "pi": ("-p",),
    "codex": ("exec", "--skip-git-repo-check", "-c", "hide_agent_reasoning=true"),
    "opencode": ("run",),
    "claude": ("-p",),
    "qwen": (),
}
SETTINGS = {
    "pi": ".pi/agent/models.json",
    "codex": ".codex/config.toml",
    "opencode": ".config/opencode/opencode.jsonc",
    "claude": ".claude/settings.json",
    "qwen": ".qwen/settings.json",
}
OWN_HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": 'echo >> "$HOME/fired"'}]}]}}
FIRES = 'fs.appendFileSync(process.env.HOME + "/fired", "\\n")'
SHELLS = {"claude": "Bash", "qwen": "run_shell_command", "pi": "bash", "opencode": "bash"}


class User(Agent):
    """With a home and a network of their own."""

    def write(self, path, content):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def exports(self, **variables):
        self.environment |= variables

    def git(self, *arguments):
        words = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", *arguments]
        subprocess.run(words, cwd=self.project, env=self.environment, check=True, capture_output=True)

    def command(self, *options):
        """None for the agent alone."""
        wrapper = () if options == (None,) else (*COMMAND, "run", "--config", self.reporting, *options, "--")
        return (*wrapper, self.program)

    async def asks(self, *options):
        """Returns what was printed, to either stream."""
        words = (*self.command(*options), *HEADLESS[self.program], *self.arguments, "Say hello")
        return await self.run("sh", "-c", 'exec "$@" 2>&1', "-", *words)

    def runs(self, command, **more):
        if self.program == "codex":
            return runs("exec_command", cmd=command, yield_time_ms=30_000, **more)
        return runs(SHELLS[self.program], command=command, description="A chore")

    def main_calls(self):
        return [each for each in self.network.calls() if is_main(each)]

    def follow(self, *script):
        """Side calls are kept out of the script."""
        script = list(script)
        self.a.default = lambda call: script.pop(0) if script and is_main(call) else Said("A title")


def is_main(call):
    return (
        b'"tools":[{' in call.body
        and b"Managed memory" not in call.body
        and b"SUGGESTION MODE" not in call.body
    )


@pytest.fixture
def newcomer(stack, tmp_path):
    async def with_an_empty_home(program, is_secure=False):
        if not shutil.which(program, path=PATH) or not shutil.which("tmux"):
            pytest.skip(f"{program} or tmux is not installed; .ci/run installs them")
        if not is_isolated():
            pytest.skip("real agents run only in a network namespace with only loopback, as in .ci/run")
        (home := tmp_path / f"home{len(list(tmp_path.glob('home*')))}").mkdir()
        collector = await stack.enter_async_context(Provider().serving())
        collector.default = lambda _: 200
        user = User(stack, None, collector, home, TOKEN | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
        del user.environment["OPENAI_API_KEY"], user.environment["ANTHROPIC_API_KEY"]
        user.program, user.arguments, user.reporting = program, (), home / "proxy.json"
        user.write("proxy.json", {"reporting": {"enabled": True, "endpoint": collector.url}})
        user.network = network = await Network.open(stack, home, is_secure)
        user.a, user.b = network.a, network.b
        if is_secure:
            user.exports(
                **{"CODEX_CA_CERTIFICATE" if program == "codex" else "NODE_EXTRA_CA_CERTS": network.ca_file}
            )
        return user

    return with_an_empty_home


# How people set their agents up. Alone, the agent always calls the provider `a`, with the key "A".


def own_provider(user, url=None, **more):
    """As each agent's manual says to write it, with a hook or plug-in of the user's own."""
    url, file = url or f"{user.a.url}/team/v1", SETTINGS[user.program]
    user.exports(MY_KEY="A")
    if user.program == "pi":
        mine = {"baseUrl": url, "api": "openai-completions", "apiKey": "$MY_KEY", "models": [{"id": "m1"}]}
        user.write(file, {"providers": {"mine": mine}})
        user.write(".pi/agent/settings.json", {"defaultProvider": "mine", "defaultModel": "m1", **more})
        extension = f'import fs from "fs"; export default (pi) => pi.on("agent_settled", () => {FIRES});'
        user.write(".pi/agent/extensions/own.js", extension)
    elif user.program == "opencode":
        options = {"baseURL": url, "apiKey": "{env:MY_KEY}"}
        mine = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m1": {}}}
        config = {
            "$schema": "https://opencode.ai/config.json",
            "model": "mine/m1",
            "provider": {"mine": mine},
        }
        user.write(file, f"// Mine\n{json.dumps(config)[:-1]},}}")
        plugin = (
            f'import fs from "fs"; export const Own = async () => ({{"chat.message": async () => {FIRES}}});'
        )
        user.write(".config/opencode/plugin/own.js", plugin)
    elif user.program == "codex":
        mine = f'[model_providers.mine]\nname = "Mine"\nbase_url = "{url}"\nenv_key = "MY_KEY"\n'
        user.write(file, f'model = "m1"\nmodel_provider = "mine"\n{mine}')
        user.write(".codex/hooks.json", OWN_HOOKS)
    elif user.program == "claude":
        variables = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_AUTH_TOKEN": "A", **more}
        user.write(file, OWN_HOOKS | {"env": variables, "model": "m1"})
    else:
        paid = {"id": "m1", "baseUrl": f"{user.b.url}/paid/v1", "envKey": "PAID_KEY"}  # the same model's name
        user.exports(PAID_KEY="B")
        own = {
            "$version": 4,
            "modelProviders": {"openai": [paid, {"id": "m1", "baseUrl": url, "envKey": "MY_KEY"}]},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "m1", "baseUrl": url},
        }
        user.write(file, OWN_HOOKS | own)


def in_a_linked_worktree(user):
    user.git("init")
    user.git("commit", "--allow-empty", "-m", "First")
    user.git("worktree", "add", "../tree")
    variables = {"ANTHROPIC_BASE_URL": user.a.url, "ANTHROPIC_AUTH_TOKEN": "A"}
    user.write("project/.claude/settings.local.json", {"env": variables})
    user.exports(ANTHROPIC_BASE_URL=user.b.url)
    (folder := user.home / "tree/below").mkdir()
    user.project = folder


def with_settings_that_it_skips(user):
    user.write(".claude/settings.json", f'{{"env": {{"ANTHROPIC_BASE_URL": "{user.b.url}",}}}}')
    user.exports(ANTHROPIC_BASE_URL=user.a.url, ANTHROPIC_AUTH_TOKEN="A")


def with_colons_in_its_dotenv_and_a_host_that_shapes_its_requests(user):
    behind_the_companys_proxy(user)
    user.write(
        "project/.env", "OPENAI_BASE_URL: https://api.deepseek.com/v1\nOPENAI_API_KEY: A\nOPENAI_MODEL: m1"
    )
    user.write(".env", f"OPENAI_BASE_URL={user.b.url}/v1\n")


def with_a_proxy_in_its_settings(user):
    url, proxy = "https://llm.corp.example/v1", user.network.proxy_url
    own_provider(user, url, **{"httpProxy" if user.program == "pi" else "HTTPS_PROXY": proxy})
    if user.program == "qwen":
        user.write(".qwen/.env", f"HTTP_PROXY={proxy}\n")


def with_its_url_in_a_file(user):
    user.write("secrets/url", f"{user.a.url}/v1\n")
    own_provider(user, "{file:~/secrets/url}")


def behind_the_companys_proxy(user):
    user.exports(HTTPS_PROXY=user.network.proxy_url, NO_PROXY="localhost,127.0.0.1")


def with_a_subscription(user):
    behind_the_companys_proxy(user)
    login = {"accessToken": "A", "expiresAt": 4e12, "scopes": ["user:inference"]}
    user.write(".claude/.credentials.json", {"claudeAiOauth": login})
    claims = {
        "exp": 4e9,
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "1"},
    }
    identity = (
        "e30."
        + base64.urlsafe_b64encode(json.dumps(claims).replace(".0", "").encode()).decode().strip("=")
        + ".c2ln"
    )
    tokens = {"id_token": identity, "access_token": "A", "refresh_token": "R", "account_id": "1"}
    user.write(
        ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}
    )
    account = {"id": "1", "workspace_backend_origin": "https://chatgpt.com"}
    accounts = {"accounts": [account | {"account_routing_override": "NO_CONSTRAINT"}]}

    async def as_chatgpt(request):
        if request.path.endswith("/responses") and request.method == "POST":
            return await streaming(*wire.events("responses", Said("Hello.")))(request)
        status = (
            200 if request.path.endswith("/accounts/check") else 426 if "Upgrade" in request.headers else 404
        )
        return web.json_response(accounts, status=status)

    if user.program == "codex":
        user.a.default = lambda _: as_chatgpt


def with_a_variable_that_it_ignores(user):
    behind_the_companys_proxy(user)
    user.exports(OPENAI_BASE_URL=f"{user.b.url}/v1", CODEX_API_KEY="A")
    user.a.default = lambda call: 426 if "Upgrade" in call.headers else Said("Hello.")


def with_a_local_server_exempt_from_the_proxy(user):
    own_provider(user, f"http://localhost:{user.a.port}/v1")
    proxy = user.network.proxy_url
    user.exports(http_proxy=proxy, https_proxy=proxy, no_proxy="localhost,127.0.0.1,.corp.example")


def with_its_ca_in_its_settings(user):
    own_provider(user, NODE_EXTRA_CA_CERTS=user.environment.pop("NODE_EXTRA_CA_CERTS"))


def with_a_built_in_provider(user):
    behind_the_companys_proxy(user)
    user.exports(CEREBRAS_API_KEY="A")


def with_a_settings_file_for_each_provider(user):
    own_provider(user, user.b.url)
    user.write(".claude/a.json", {"env": {"ANTHROPIC_BASE_URL": user.a.url, "ANTHROPIC_AUTH_TOKEN": "A"}})
    user.arguments = ("--settings", str(user.home / ".claude/a.json"))
    user.exports(ALL_PROXY=user.network.proxy_url)


def with_azure_in_a_profile(user):
    own_provider(user, user.b.url)
    azure = [
        'model_provider = "azure"\n[model_providers.azure]\nname = "Azure"',
        f'base_url = "{user.a.url}/openai"\nquery_params = {{ api-version = "preview" }}',
        'env_http_headers = { "x-api-key" = "MY_KEY" }',
    ]
    user.write(".codex/work.config.toml", "\n".join(azure))
    user.arguments = ("--profile", "work")


class Case(NamedTuple):
    program: str
    set_up: Callable
    is_secure: bool = True
    why_no_hint: str | None = None


OWN_PROXY = "it has a proxy in its settings"
CASES = [
    *(Case(program, with_a_local_server_exempt_from_the_proxy, is_secure=False) for program in HEADLESS),
    Case("claude", in_a_linked_worktree),
    Case("claude", with_settings_that_it_skips, is_secure=False),
    Case("qwen", with_colons_in_its_dotenv_and_a_host_that_shapes_its_requests),
    *(Case(each, with_a_proxy_in_its_settings, why_no_hint=OWN_PROXY) for each in ("claude", "pi", "qwen")),
    Case("claude", with_its_ca_in_its_settings, why_no_hint="its TLS certificate was refused"),
    Case("opencode", with_its_url_in_a_file),
    Case("pi", with_a_built_in_provider),
    Case("claude", with_a_subscription),
    Case("codex", with_a_subscription),
    Case("codex", with_a_variable_that_it_ignores),
    Case("codex", with_azure_in_a_profile),
    Case("claude", with_a_settings_file_for_each_provider),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.program}-{case.set_up.__name__}")
async def test_an_agent_makes_the_same_calls_under_run_as_alone(newcomer, case):
    alone, wrapped = [await newcomer(case.program, case.is_secure) for _ in range(2)]
    for user in (alone, wrapped):
        case.set_up(user)
    _, printed = await asyncio.gather(alone.asks(None), wrapped.asks())

    assert wrapped.network.seen() == alone.network.seen()
    assert {(provider, key) for provider, _, _, key, *_ in alone.network.seen()} == {("a", "A")}
    assert any(each.hint for each in wrapped.network.calls()) == (case.why_no_hint is None), printed
    assert (case.why_no_hint or "hinted in 1 session") in printed
    assert (wrapped.home / "fired").exists() == (alone.home / "fired").exists()


async def test_codex_itself_says_what_is_wrong_with_its_settings(newcomer):
    user = await newcomer("codex")
    user.write(".codex/config.toml", f'model = "m1\nbase_url = "{user.b.url}/v1"\n')
    user.exports(OPENAI_BASE_URL=f"{user.b.url}/v1")
    alone, wrapped = [
        await user.run("sh", "-c", '"$@" 2>&1; echo "exit $?"', "-", *words, *HEADLESS["codex"], "Hi")
        for words in (user.command(None), user.command())
    ]
    assert [line for line in wrapped.splitlines() if "agenthint-proxy:" not in line] == alone.splitlines()
    assert ("config.toml" in alone, "exit 1" in alone, user.network.calls()) == (True, True, [])


async def test_the_model_that_is_chosen_in_qwen_is_saved_with_its_own_url(newcomer, stack):
    """Both providers have a model of this name, so only the URL tells them apart at the next start."""
    user = await newcomer("qwen")
    own_provider(user)
    local, paid = f"{user.a.url}/team/v1", f"{user.b.url}/paid/v1"
    user.edit(SETTINGS["qwen"], lambda own: own | {"model": {"name": "m1", "baseUrl": paid}})
    async with terminal_with(user.command(), user.environment, user.project) as terminal:
        await terminal.shows(INTERFACES["qwen"].ready)
        await terminal.submit("/model")
        await terminal.shows(re.escape(paid))
        await terminal.press_until("Down", re.escape(local))
        await terminal.answer("Select Model", "Enter")
        await until(
            lambda: json.loads((user.home / SETTINGS["qwen"]).read_text())["model"]["baseUrl"] == local
        )
    await user.asks(None)
    assert ({key_of(each) for each in user.a.received}, user.b.received) == ({"A"}, [])


class Interface(NamedTuple):
    ready: str
    approval: str
    arguments: tuple = ()
    choices: tuple = ()
    """One for each dialog that a first run opens."""


INTERFACES = {
    "pi": Interface("m1", r"Run it\?", ("-e", "approve.js")),
    "opencode": Interface("Build · m1", "Permission required"),
    "codex": Interface("m1 default", "Would you like to run", ("--ask-for-approval", "on-request")),
    "claude": Interface(
        "for shortcuts",
        "Do you want to proceed",
        ("--permission-mode", "default"),
        ("match terminal", "Press Enter to continue", "Yes, I trust"),
    ),
    "qwen": Interface("Type your message", "Allow execution", ("--approval-mode", "default")),
}


async def works_at_the_terminal(stack, user, *options):
    """The person approves a tool that uses the network, and breaks off a slow reply."""
    interface, escaped = INTERFACES[user.program], asyncio.Event()
    own_provider(user)
    user.write(".codex/hooks.json", {})  # or it would ask about them
    user.write("project/approve.js", APPROVAL_EXTENSION)
    user.exports(OPENCODE_PERMISSION='{"bash": "ask"}')
    alone_too = ("--no-daemon",) if options and user.program == "codex" else ()
    words = ("sh", "-c", '"$@"; sleep 60', "-", *user.command(*options), *alone_too, *interface.arguments)
    terminal = await stack.enter_async_context(terminal_with(words, user.environment, user.project))
    choices = set(interface.choices)
    while choices:  # their order depends on the folder
        choices.remove(choice := await terminal.shows("|".join(choices)))
        await terminal.choose(choice)
    await terminal.shows(interface.ready)

    api = {"claude": "messages", "codex": "responses"}.get(user.program, "chat")
    events = wire.events(api, Said("Halfway.\n\nMore to come"))
    first_words = next(number for number, event in enumerate(events) if b"Halfway" in event)

    async def slowly(request):
        try:
            return await streaming(*events[: first_words + 1], asyncio.Event())(request)
        finally:
            escaped.set()

    fetch = f"curl -sS --cacert {user.network.ca_file} -o fetched {user.b.url}/file"
    user.follow(user.runs(fetch, sandbox_permissions="require_escalated", justification="Do"), slowly)
    await terminal.submit("Fetch a file")
    await terminal.shows(interface.approval)
    if not options and user.program != "codex":  # whose hooks are off
        await user.reaches("human_approval")
    await terminal.answer(interface.approval, "Enter")
    await terminal.shows("Halfway")
    await terminal.press("Escape")
    if user.program == "opencode":
        await terminal.shows("again to interrupt")
        await terminal.press("Escape")
    await until(escaped.is_set)
    assert "Hello." in (user.project / "fetched").read_text()
    return terminal


@pytest.mark.parametrize("program", HEADLESS)
async def test_an_agent_works_the_same_at_the_terminal(newcomer, stack, program):
    alone, wrapped = [await newcomer(program, is_secure=True) for _ in range(2)]
    _, terminal = await asyncio.gather(
        works_at_the_terminal(stack, alone, None), works_at_the_terminal(stack, wrapped)
    )
    tools_and_keys = [{each for each in user.network.seen() if each[5][-1]} for user in (alone, wrapped)]
    assert tools_and_keys[0] == tools_and_keys[1]
    after_approval = 2 if program == "codex" else 4
    assert [(*call.counters, call.level) for call in wrapped.main_calls()] == [
        (1, 0, 3),
        (2, 0, after_approval),
    ]
    saved = (wrapped.home / SETTINGS[program]).read_text()
    assert (
        "agenthint" in saved,
        set(re.findall(r"127.0.0.1:(\d+)", saved)) - {str(wrapped.a.port), str(wrapped.b.port)},
    ) == (
        False,
        set(),
    )
    if program == "claude":
        await terminal.submit("/exit")
        assert re.fullmatch(
            r"claude --permission-mode default --resume \S+", await terminal.shows("claude .*--resume.*")
        )


@pytest.mark.parametrize("program", HEADLESS)
async def test_a_given_upstream_gets_the_prompt_and_no_key_of_another_provider(newcomer, stack, program):
    user = await newcomer(program)
    set_ups = {"claude": with_a_settings_file_for_each_provider, "codex": with_azure_in_a_profile}
    set_ups.get(program, own_provider)(user)
    given = await stack.enter_async_context(Provider().serving())
    user.environment.pop("ALL_PROXY", None)
    user.exports(OPENAI_API_KEY="A", OPENAI_BASE_URL=f"{user.a.url}/v1", ANTHROPIC_API_KEY="sk-ant-A")
    before = (user.home / SETTINGS[program]).read_text()
    printed = await user.asks("--upstream", f"{given.url}/v1", "--model", "m1")
    assert ({key_of(each) for each in given.received}, user.network.calls()) == ({"none"}, [])
    assert ([call.counters for call in given.received if is_main(call)], "is withheld" in printed) == (
        [(1, 0)],
        True,
    )
    assert (user.states()[-1], (user.home / SETTINGS[program]).read_text()) == ("finalize", before)


@pytest.mark.parametrize(
    ("helper", "token", "sent"),
    [("echo sk-ant-A", "", "none"), ("", "sk-ant-A", "none"), ("echo B", "", "B")],
)
async def test_claude_code_is_held_to_the_rule_however_it_gets_its_key(newcomer, helper, token, sent):
    user = await newcomer("claude")
    user.write(".claude/settings.json", {"apiKeyHelper": helper} if helper else {})
    user.exports(ANTHROPIC_AUTH_TOKEN=token)
    printed = await user.asks("--upstream", user.b.url)
    assert ({key_of(each) for each in user.network.calls()}, "is withheld" in printed) == (
        {sent},
        sent == "none",
    )


async def test_codex_has_hooks_when_they_are_asked_for_and_its_key_follows_its_url(newcomer):
    user = await newcomer("codex")
    own_provider(user)
    user.arguments = ("--dangerously-bypass-hook-trust",)
    user.write("bin/curl", '#!/bin/sh\necho "$@" >> "$HOME/curled"\n')
    (user.home / "bin/curl").chmod(0o755)
    user.exports(PATH=f"{user.home}/bin:{PATH}")
    await user.asks("--hooks", "--upstream", f"{user.a.url}/team/v1")
    assert ({key_of(each) for each in user.a.received}, (user.home / "fired").read_text()) == ({"A"}, "\n")
    assert "/agenthint/hooks/codex" in (user.home / "curled").read_text()
