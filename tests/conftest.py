import asyncio
import contextlib
import itertools
import json
import os
import re
import subprocess

import hypothesis
import pytest

from agenthint_proxy.app import Proxy
from agenthint_proxy.config import loading
from agenthint_proxy.telemetry.logs import Log
from tests.support import wire
from tests.support.provider import Provider
from tests.support.world import COMMAND, Clock, World, plain_client, until

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.register_profile("long", deadline=None, max_examples=3000, database=None)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

pytest_plugins = ["tests.support.no_skips"]


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path, tmp_path_factory):
    for name in list(os.environ):
        if re.match(
            r"(?i)(PI_)?AGENTHINT_(?!ISOLATED)|OPENAI_|ANTHROPIC_|CLAUDE|(https?|all|no)_proxy$", name
        ):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", False)  # or each command would compile the package anew
    monkeypatch.setenv("AGENTHINT_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("user")))  # has the running proxies


@pytest.fixture(params=wire.APIS)
def api(request):
    return request.param


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as exits:
        yield exits


@pytest.fixture
async def provider(stack):
    return await stack.enter_async_context(Provider().serving())


@pytest.fixture
async def http(stack):
    return await stack.enter_async_context(plain_client())


@pytest.fixture
def config_file(tmp_path):
    numbers = itertools.count()

    def write(content):
        path = tmp_path / f"config-{next(numbers)}.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return str(path)

    return write


@pytest.fixture
async def start(stack, provider, http, config_file):
    """Starts a proxy in this process, on a clock that the test moves. No fault may go unnoticed."""
    clock, worlds = Clock(), []

    async def start_one(upstream=None, faults_expected=False, clock=clock, state_dir=None, **config):
        flags = {
            "upstream": upstream or f"{provider.url}/v1",
            "port": 0,
            "stateDir": state_dir and str(state_dir),
        }
        loaded = loading.load(config_file(config), flags)
        proxy = Proxy(loaded, Log(), clock)
        running = await stack.enter_async_context(contextlib.AsyncExitStack())
        await running.enter_async_context(proxy.serving())
        world = World(proxy.url, provider, http, proxy, clock)
        world.stop, world.store_path = running.aclose, loaded.state_dir / "state.sqlite3"
        worlds.extend([] if faults_expected else [world])
        return world

    yield start_one
    assert [world.proxy.log.last_fault for world in worlds] == [None] * len(worlds)


@pytest.fixture
async def world(start):
    return await start()


@pytest.fixture
async def serve(stack, provider, http, tmp_path):
    """Starts `agenthint-proxy serve` as a process of its own."""
    numbers = itertools.count()

    async def serve_one(*arguments, upstream=None, env=None, **popen):
        log = tmp_path / f"serve-{next(numbers)}.log"
        argv = [*COMMAND, "serve", "--port", "0", "--upstream", upstream or f"{provider.url}/v1", *arguments]
        with log.open("wb") as output:
            process = subprocess.Popen(
                argv, stdout=output, stderr=output, env=os.environ | (env or {}), **popen
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        await until(lambda: "OPENAI_BASE_URL" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        world = World(re.search(r"listening on ([^\"]+)", log.read_text())[1], provider, http)
        world.process, world.output = process, log.read_text
        world.exit_code = lambda: asyncio.to_thread(process.wait, 30)
        return world

    return serve_one
