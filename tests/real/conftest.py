"""Real agents, set up exactly as `agenthint-proxy setup` says, against a scripted provider."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from benchmarks.processes import ROOT, is_isolated
from tests.support.provider import Provider
from tests.support.world import run_command, until

PATH = os.pathsep.join(
    [str(ROOT / ".agents/node_modules/.bin"), str(ROOT / ".agents/node/bin"), os.environ["PATH"]]
)
QUIET = {
    "OPENAI_API_KEY": "dummy",
    "ANTHROPIC_API_KEY": "dummy",
    "DO_NOT_TRACK": "1",
    "PI_OFFLINE": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "npm_config_offline": "true",
}
TOKEN = {"AGENTHINT_CONTROL_TOKEN": "s3cret $(exit) `exit` \"'\\n"}


class Agent:
    def __init__(self, stack, world, collector, home, environment):
        self._stack, self.world, self._collector, self.home = stack, world, collector, home
        self.environment = {"PATH": PATH, "HOME": str(home), **QUIET, **environment}
        self.project = home / "project"
        self.project.mkdir()

    def edit(self, path, change):
        file = self.home / path
        file.write_text(json.dumps(change(json.loads(file.read_text()))))

    async def start(self, *argv):
        pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *argv, env=self.environment, cwd=self.project, start_new_session=True, limit=1 << 24, **pipes
        )
        self._stack.push_async_callback(_end, process)
        return process

    async def run(self, *argv):
        process = await self.start(*argv)
        output, _ = await asyncio.wait_for(process.communicate(b""), 120)
        assert process.returncode == 0, output
        return output.decode()

    def states(self):
        """What the collector has heard, without repeats."""
        heard = [json.loads(each.body)["agent_status"] for each in self._collector.received]
        names = [status.get("reason", status["state"]) for status in heard]
        return [name for name, before in zip(names, [None, *names], strict=False) if name != before]

    async def reaches(self, state):
        await until(lambda: self.states()[-1:] == [state])


async def _end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.communicate()


@pytest.fixture
async def collector(stack):
    collector = await stack.enter_async_context(Provider().serving())
    collector.default = lambda _: 200
    return collector


@pytest.fixture
def install(stack, collector, tmp_path):
    """Gives an agent a home of its own, with the recipe for the proxy of `world`."""

    async def install_agent(recipe_name, program, world):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed; .ci/install-agents installs it")
        if not is_isolated():
            pytest.skip("real agents run only in a network namespace with only loopback, as in .ci/run")
        printed = await run_command("setup", recipe_name, "--json", "--model", "mock-1", "--url", world.url)
        recipe, home = json.loads(printed.stdout), tmp_path / "home"
        home.mkdir()
        for name, content in recipe["files"].items():
            path = home / Path(name).relative_to("~")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return Agent(stack, world, collector, home, recipe["environment"])

    return install_agent


@pytest.fixture
def set_up(install, serve, collector, config_file):
    """An agent, and a proxy process that hears its hooks only if they bring the control token intact."""

    async def set_up_agent(recipe_name, program):
        reporting = config_file({"reporting": {"enabled": True, "endpoint": collector.url}})
        agent = await install(recipe_name, program, await serve("--config", reporting, env=TOKEN))
        agent.environment |= TOKEN
        return agent

    return set_up_agent
