"""Real agents under `agenthint-proxy run`, from a home that `setup` has never seen."""

import json
import os
import shutil
from typing import NamedTuple

import aiohttp
import pytest

from benchmarks.processes import free_port, is_isolated
from tests.real.conftest import PATH, TOKEN, Agent
from tests.real.test_agents import APPROVAL_EXTENSION, hear, runs, say
from tests.real.tmux import terminal_with
from tests.support.provider import Provider
from tests.support.wire import Said
from tests.support.world import COMMAND, run_command

HEADLESS = {
    "pi": ("-p",),
    "codex": ("exec", "--skip-git-repo-check", "-c", "hide_agent_reasoning=true"),
    "opencode": ("run",),
    "claude": ("-p",),
    "qwen": (),
}
CONFIGURATION = {
    "pi": (".pi/agent/models.json", ".pi/agent/settings.json"),
    "codex": (".codex/config.toml", ".codex/hooks.json"),
    "opencode": (".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
    "claude": (".claude/settings.json",),
    "qwen": (".qwen/settings.json",),
}
OWN_HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": 'echo >> "$HOME/fired"'}]}]}}
FIRES = 'fs.appendFileSync(process.env.HOME + "/fired", "\\n")'
TRUSTING = {"codex": ["--dangerously-bypass-hook-trust"]}
LISTS = {
    "pi": runs(),
    "opencode": runs(),
    "codex": runs("exec_command", cmd="ls"),
    "claude": runs("Bash", command="ls"),
    "qwen": runs("run_shell_command", command="ls"),
}


class FirstRun(NamedTuple):
    ready: str
    approval: str
    touches: Said
    arguments: tuple = ()
    choices: tuple = ()
    """One for each dialog that a first run opens."""


FIRST_RUNS = {
    "pi": FirstRun("mock-1", r"Run it\?", runs(), ("-e", "approve.js")),
    "opencode": FirstRun("Build · mock-1", "Permission required", runs()),
    "codex": FirstRun(
        "mock-1 default",
        "Would you like to run",
        runs("exec_command", cmd="touch new", sandbox_permissions="require_escalated", justification="Do"),
        ("--ask-for-approval", "on-request"),
        ("2. Trust all",),
    ),
    "claude": FirstRun(
        "for shortcuts",
        "Do you want to proceed",
        runs("Bash", command="touch new"),
        ("--permission-mode", "default"),
        ("match terminal", "Press Enter to continue", "Yes, I trust"),
    ),
    "qwen": FirstRun(
        "Type your message",
        "Allow execution",
        runs("run_shell_command", command="touch new"),
        ("--approval-mode", "default"),
    ),
}


class User(Agent):
    def write(self, path, content):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def configuration(self):
        files = [self.home / path for path in CONFIGURATION[self.program]]
        return {file: file.read_text() for file in files if file.exists()}

    def command(self, *options):
        return (*COMMAND, "run", "--config", self.reporting, *options, "--", self.path)

    async def asks(self, prompt, *options, more=()):
        return await self.run(*self.command(*options), *HEADLESS[self.program], *more, prompt)


@pytest.fixture
def newcomer(stack, collector, config_file, tmp_path):
    def with_an_empty_home(program):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed; .ci/install-agents installs it")
        if not is_isolated():
            pytest.skip("real agents run only in a network namespace with only loopback, as in .ci/run")
        (home := tmp_path / "home").mkdir()
        user = User(stack, None, collector, home, TOKEN | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
        user.program = user.path = program
        user.reporting = config_file({"reporting": {"enabled": True, "endpoint": collector.url}})
        return user

    return with_an_empty_home


@pytest.fixture
async def other(stack):
    return await stack.enter_async_context(Provider().serving())


def main_calls(provider):
    return [each for each in provider.received if each.hint and each.level > 1]


def keys_seen_by(provider):
    names = ("Authorization", "X-Api-Key")
    values = (each.headers.get(name) for each in provider.received for name in names)
    return {value.removeprefix("Bearer ") for value in values if value}


def follow(provider, *script):
    """Side calls are kept out of the script."""
    script = list(script)
    provider.default = lambda call: (
        script.pop(0) if script and call.hint and call.level > 1 else Said("A title")
    )


def has_own_provider(user, url, key, name="mine"):
    """As each agent's manual says to write it, with a hook or plug-in of the user's own."""
    user.environment["MY_KEY"] = key
    if user.program == "pi":
        mine = {"baseUrl": url, "api": "openai-completions", "apiKey": "$MY_KEY", "models": [{"id": "m1"}]}
        user.write(".pi/agent/models.json", {"providers": {name: mine}})
        user.write(".pi/agent/settings.json", {"defaultProvider": name, "defaultModel": "m1"})
        extension = f'import fs from "fs"; export default (pi) => pi.on("agent_settled", () => {FIRES});'
        user.write(".pi/agent/extensions/own.js", extension)
    elif user.program == "opencode":
        options = {"baseURL": url, "apiKey": "{env:MY_KEY}"}
        mine = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m1": {}}}
        config = {
            "$schema": "https://opencode.ai/config.json",
            "model": f"{name}/m1",
            "provider": {name: mine},
        }
        user.write(".config/opencode/opencode.jsonc", f"// Mine\n{json.dumps(config)[:-1]},}}")
        plugin = (
            f'import fs from "fs"; export const Own = async () => ({{"chat.message": async () => {FIRES}}});'
        )
        user.write(".config/opencode/plugin/own.js", plugin)
    elif user.program == "codex":
        mine = f'[model_providers.{name}]\nname = "Mine"\nbase_url = "{url}"\nenv_key = "MY_KEY"\n'
        user.write(".codex/config.toml", f'model = "m1"\nmodel_provider = "{name}"\n{mine}')
        user.write(".codex/hooks.json", OWN_HOOKS)
    elif user.program == "claude":
        del user.environment["ANTHROPIC_API_KEY"]
        variables = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_AUTH_TOKEN": key}
        user.write(".claude/settings.json", OWN_HOOKS | {"env": variables, "model": "m1"})
    else:
        own = {
            "$version": 4,
            "modelProviders": {"openai": [{"id": "m1", "baseUrl": url, "envKey": "MY_KEY"}]},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "m1", "baseUrl": url},
        }
        user.write(".qwen/settings.json", OWN_HOOKS | own)


@pytest.mark.parametrize("program", HEADLESS)
async def test_one_command_connects_an_agent_from_an_empty_home(newcomer, provider, program):
    user = newcomer(program)
    model = ("--model", "mock-1") if program in ("pi", "opencode") else ()
    assert "Hello." in await user.asks("Say hello", "--upstream", f"{provider.url}/v1", *model)
    assert ([call.counters for call in main_calls(provider)], keys_seen_by(provider)) == ([(1, 0)], {"dummy"})
    assert (user.states()[-1], user.configuration()) == ("finalize", {})


@pytest.mark.parametrize("program", HEADLESS)
async def test_an_agent_keeps_its_own_provider_model_key_and_hook(newcomer, provider, program):
    user = newcomer(program)
    has_own_provider(user, f"{provider.url}/team/v1", "canary")
    before = user.configuration()
    await user.asks("Say hello", more=TRUSTING.get(program, ()))
    [call] = main_calls(provider)
    assert (call.target.startswith("/team/v1/"), json.loads(call.body)["model"]) == (True, "m1")
    assert (keys_seen_by(provider), (user.home / "fired").read_text()) == ({"canary"}, "\n")
    assert user.configuration() == before


@pytest.mark.parametrize("program", HEADLESS)
async def test_a_given_upstream_gets_no_key_of_the_agents_own_provider(newcomer, provider, other, program):
    user = newcomer(program)
    has_own_provider(user, f"{other.url}/v1", "canary")
    user.environment |= {"OPENAI_API_KEY": "canary", "OPENAI_BASE_URL": f"{other.url}/v1"}
    before = user.configuration()
    await user.asks("Say hello", "--upstream", f"{provider.url}/v1", "--model", "m1")
    assert (len(main_calls(provider)), keys_seen_by(provider), other.received) == (1, {"none"}, [])
    assert user.configuration() == before


@pytest.mark.parametrize("program", ["claude", "codex"])
async def test_a_stored_login_is_not_sent_to_a_given_upstream(newcomer, provider, program):
    user = newcomer(program)
    del user.environment["ANTHROPIC_API_KEY"], user.environment["OPENAI_API_KEY"]
    login = {"accessToken": "canary", "expiresAt": 4e12, "scopes": ["user:inference"]}
    user.write(".claude/.credentials.json", {"claudeAiOauth": login})
    user.write(".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": "canary"})
    await user.asks("Say hello", "--upstream", f"{provider.url}/v1")
    assert (len(main_calls(provider)), keys_seen_by(provider)) == (1, {"none"})


def is_logged_in_to_claude(user):
    login = {"accessToken": "login", "expiresAt": 4e12, "scopes": ["user:inference"]}
    user.write(".claude/.credentials.json", {"claudeAiOauth": login})


@pytest.mark.parametrize("saved", ["with a comment", "with a wrong type", "in the state file"])
async def test_claude_codes_key_and_url_stay_together(newcomer, provider, other, saved):
    user = newcomer("claude")
    is_logged_in_to_claude(user)
    del user.environment["ANTHROPIC_API_KEY"]
    user.environment["ANTHROPIC_BASE_URL"] = other.url
    own = {"env": {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_AUTH_TOKEN": "canary"}}
    files = {
        "with a comment": (".claude/settings.json", f"// Mine\r\n{json.dumps(own)}"),
        "with a wrong type": (".claude/settings.json", own | {"cleanupPeriodDays": "many"}),
        "in the state file": (".claude.json", own),
    }
    user.write(*files[saved])
    await user.asks("Say hello")
    assert (keys_seen_by(provider), other.received) == ({"canary"}, [])


async def test_claude_code_sends_no_login_in_place_of_a_declined_key(newcomer, stack, provider):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    user = newcomer("claude")
    is_logged_in_to_claude(user)
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [], "rejected": ["dummy"]},
        "projects": {str(user.project): {"hasTrustDialogAccepted": True}},
    }
    user.write(".claude.json", state)
    command = (*user.command("--upstream", provider.url), "--permission-mode", "default", "Say hello")
    terminal = await stack.enter_async_context(terminal_with(command, user.environment, user.project))
    await terminal.shows(r"Hello\.")
    assert keys_seen_by(provider) == {"dummy"}


async def test_codex_keeps_a_provider_that_is_written_in_the_newer_toml(newcomer, provider):
    user = newcomer("codex")
    has_own_provider(user, f"{provider.url}/v1", "canary")
    with (user.home / ".codex/config.toml").open("a") as file:
        file.write('http_headers = {\r\n  X-Team = "a",\r\n}\r\n')
    await user.asks("Say hello")
    assert (len(main_calls(provider)), keys_seen_by(provider)) == (1, {"canary"})


@pytest.mark.parametrize("program", ["pi", "opencode"])
@pytest.mark.parametrize("first", ["own", "named"])
async def test_a_conversation_keeps_its_id_on_another_provider_and_the_keys_stay_apart(
    newcomer, stack, provider, other, program, first
):
    user = newcomer(program)
    user.environment |= {"A_API_KEY": "canary-a", "ANTHROPIC_API_KEY": "canary-b"}
    options = ["--upstream", f"anthropic={other.url}", "--model", "m1"]
    if first == "own":
        has_own_provider(user, f"{provider.url}/v1", "canary-a")
    command = user.command("--upstream", f"a={provider.url}/v1", *options)
    one, two = "mine" if first == "own" else "agenthint-a", "agenthint-anthropic"

    if program == "pi":
        process = await user.start(*command, "--mode", "rpc")
        for provider_id in (None, two, one):
            if provider_id:
                await say(process, type="set_model", provider=provider_id, modelId="m1")
                assert (await hear(process, lambda message: message.get("command") == "set_model"))["success"]
            await say(process, type="prompt", message="Go on")
            await hear(process, lambda message: message["type"] == "agent_settled")
    else:
        process = await user.start(*command, "serve", "--port", str(port := free_port()))
        await process.stdout.readuntil(b"listening")
        server = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
        session = (await (await server.post("/session", json={})).json())["id"]
        for provider_id in (None, two, one):
            model = {"model": {"providerID": provider_id, "modelID": "m1"}} if provider_id else {}
            message = {"parts": [{"type": "text", "text": "Go on"}], **model}
            await (await server.post(f"/session/{session}/message", json=message)).read()

    calls = [*main_calls(provider), *main_calls(other)]
    assert [(call.id, call.counters[0]) for call in calls] == [(calls[0].id, index) for index in (1, 3, 2)]
    assert (keys_seen_by(provider), keys_seen_by(other)) == ({"canary-a"}, {"canary-b"})
    assert calls[2].target.startswith("/v1/messages")


@pytest.mark.parametrize("program", HEADLESS)
async def test_hooks_from_setup_are_not_doubled_and_send_the_tenant(newcomer, provider, other, program):
    """The agent's hooks are led to a server that counts them, by a wrapper that has the agent's name."""
    user = newcomer(program)
    recipe = json.loads((await run_command("setup", program, "--json", "--model", "m1", "--port", 1)).stdout)
    for path, content in recipe["files"].items():
        user.write(path.removeprefix("~/"), content)
    if folder := {"pi": ".pi/agent/extensions", "opencode": ".config/opencode/plugin"}.get(program):
        user.write(f"{folder}/copy.js", (await run_command("setup", program, "--plugin")).stdout)
    wrapper = f"""#!/bin/sh
        [ "$1" = --settings ] && sed -i 's/"AGENTHINT_URL"/"UNUSED"/' "$2"
        AGENTHINT_URL={other.url} exec {shutil.which(program, path=PATH)} "$@"
    """
    user.write(f"bin/{program}", wrapper)
    (user.home / "bin" / program).chmod(0o755)
    user.path, user.environment["AGENTHINT_TENANT"] = user.home / "bin" / program, "équipe $1"
    other.default, more = lambda _: 200, (TRUSTING | {"qwen": ["--yolo"]}).get(program, ())
    follow(provider, LISTS[program], Said("Listed."))

    await user.asks("List the files", "--upstream", f"{provider.url}/v1", more=more)
    assert [call.counters for call in main_calls(provider)] == [(1, 0), (2, 0)]
    events = [json.loads(each.body) for each in other.received]
    names = [event.get("event") or event["hook_event_name"] for event in events]
    assert names.count("tool_start") + names.count("PreToolUse") == 1
    assert {each.headers["X-Agent-Tenant"] for each in other.received} == {"équipe $1"}


@pytest.mark.parametrize("program", HEADLESS)
async def test_a_newcomer_at_the_terminal_meets_the_trust_prompts_and_an_approval_is_reported(
    newcomer, stack, provider, program
):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    user, first_run = newcomer(program), FIRST_RUNS[program]
    del user.environment["ANTHROPIC_API_KEY"]
    user.environment["OPENCODE_PERMISSION"] = '{"bash": "ask"}'
    user.write("project/approve.js", APPROVAL_EXTENSION)
    command = (*user.command("--upstream", f"{provider.url}/v1", "--model", "mock-1"), *first_run.arguments)
    terminal = await stack.enter_async_context(terminal_with(command, user.environment, user.project))
    choices = set(first_run.choices)
    while choices:  # their order depends on the folder
        choices.remove(choice := await terminal.shows("|".join(choices)))
        await terminal.choose(choice)
    await terminal.shows(first_run.ready)
    before = user.configuration()  # the agent has saved the answers to its own dialogs

    follow(provider, first_run.touches, Said("Made it."))
    await terminal.submit("Make a file")
    await terminal.shows(first_run.approval)
    await user.reaches("human_approval")
    await terminal.answer(first_run.approval, "Enter")
    await terminal.shows("Made it")
    assert [(*call.counters, call.level) for call in main_calls(provider)] == [(1, 0, 3), (2, 0, 4)]
    assert (user.configuration(), "agenthint" in str(list(before.values()))) == (before, False)
