import asyncio
import json
import signal
from pathlib import Path

import pytest

from agenthint_proxy.config import loading
from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.reloading import reloaded
from tests.support import wire
from tests.support.provider import Provider, streaming
from tests.support.wire import Said, User
from tests.support.world import World, run_command, until

EVENTS = wire.events("chat", Said("Hello there."))


@pytest.fixture
async def other(stack):
    return await stack.enter_async_context(Provider().serving())


@pytest.fixture
def reload(provider, config_file):
    async def reload_one(world, **keys):
        file = config_file({"upstream": f"{provider.url}/v1", "port": 0, **keys})
        await world.proxy.reload(lambda: loading.load(file))
        return await world.get()

    return reload_one


async def test_ten_reloads_under_load_fail_no_call_and_split_no_session(serve, provider, other, config_file):
    def valid(number):
        url = (provider, other)[number % 2].url
        keys = {"router": "vllm", "dialect": ("pi", "v1")[number % 4 > 1], "agentType": f"agent-{number}"}
        return json.dumps({"upstreams": {"a": {"url": url}}, "pauseAfterMs": 1000 + number, **keys})

    def in_two_parts(received):
        gate = asyncio.Event()
        asyncio.get_running_loop().call_later(0.01, gate.set)  # so that most calls are open at any time
        first, *rest = wire.events(
            "chat", Said(f"Reply to {json.loads(received.body)['messages'][-1]['content']}")
        )
        return streaming(first, gate, *rest)

    async def agent(number):
        history, ids = [], set()
        while not done.is_set():
            question = f"Step {len(history)} of task {number}"
            history.append(User(question))
            async with world.post(
                wire.request("chat", history, stream=True), "/u/a/v1/chat/completions"
            ) as reply:
                assert (reply.status, (await reply.read()).endswith(b"[DONE]\n\n")) == (200, True)
            history.append(Said(f"Reply to {question}"))
            ids.add(reply.headers["X-Agent-Session"])
        return ids, len(history) // 2

    provider.default = other.default = in_two_parts
    file, done = Path(config_file(valid(0).encode())), asyncio.Event()
    world = await serve("--config", file)
    invalid = {2: "{", 5: '{"dialect": "v2"}', 6: "", 8: json.dumps({"upstreams": {"a": {"url": world.url}}})}
    async with asyncio.TaskGroup() as group:
        agents = [group.create_task(agent(number)) for number in range(16)]
        for number in range(1, 11):
            calls = len(provider.received + other.received) + 32
            await until(lambda calls=calls: len(provider.received + other.received) >= calls)
            file.write_text(invalid.get(number, valid(number)))
            world.process.send_signal(signal.SIGHUP)
            await until(lambda number=number: world.output().count("the configuration is ") == number)
            assert bool((await world.get())["config_error"]) == (number in invalid)
        done.set()

    status = await world.get()
    assert (status["session_count"], status["skipped"], status["faults"]) == (16, 0, {})
    assert provider.received and other.received
    for (session_id,), calls in (each.result() for each in agents):
        shown = await world.session(session_id)
        assert (shown["call_index"], shown["epoch"]) == (calls, 0)


async def test_an_open_call_ends_on_an_upstream_that_has_been_removed(start, reload, other):
    world, gate = await start(upstreams={"b": {"url": other.url}}), asyncio.Event()
    other.answers.append(streaming(EVENTS[0], gate, *EVENTS[1:]))
    response = await World(f"{world.url}/u/b", other, world.http).post()
    await reload(world)
    async with world.post(path="/u/b/v1/chat/completions") as refused:
        assert (refused.status, world.proxy.relays.open_requests) == (404, 1)
    gate.set()
    assert await response.read() == b"".join(EVENTS)


async def test_hints_timers_hosts_and_reporting_follow_a_reload(world, reload, other):
    first = await world.send(answer=wire.calls())
    other.default = lambda _: 200
    reporting = {"enabled": True, "endpoint": other.url}
    status = await reload(
        world, cacheTtlS=77, toolPauseAfterMs=10, allowedHosts=["a.example"], reporting=reporting
    )
    assert status["upstreams"][0]["calls"] == 1

    world.wait(10)
    await until(lambda: other.received)
    report = json.loads(other.received[0].body)
    assert (report["session"]["session_id"], report["agent_status"]["state"]) == (first.id, "pause")
    assert (await world.send(headers={"Host": "a.example"})).hint["cache_control"][0]["ttl_s"] == 77


def test_a_key_that_needs_a_restart_is_named_and_keeps_its_value():
    keys = {"port": 1, "priority": False, "limits": {"maxSessions": 5, "upstreamIdleMs": 9}}
    config, waiting = reloaded(Config(), Config.model_validate(keys))
    assert waiting == ["port", "limits.maxSessions"]
    assert config.model_dump() == Config(priority=False, limits={"upstreamIdleMs": 9}).model_dump()


@pytest.mark.parametrize(
    ("keys", "variables", "code", "message"),
    [
        ({"upstream": "http://me:secret@localhost:1/v1"}, {}, 0, "/v1 -> http://localhost:1/v1"),
        ({"upstream": "http://localhost:1", "routerTokenEnv": "secret"}, {}, 0, "routerTokenEnv is not set"),
        ({"upstreams": {"a": {"url": "http://localhost:1"}}, "routerTokenEnv": "HOME"}, {}, 0, "is unused"),
        ({"upstream": "https://localhost:1"}, {"SSL_CERT_FILE": "missing.pem"}, 2, "SSL_CERT_FILE"),
        ({"upstream": "http://localhost:1", "dialct": "pi"}, {}, 2, "did you mean dialect?"),
        ({"upstream": "http://localhost:1", "tenantHeader": "X-Team"}, {}, 0, "is valid"),
        ({}, {}, 2, "no upstream"),
    ],
)
async def test_check_judges_as_serve_would_and_starts_nothing(
    config_file, tmp_path, provider, keys, variables, code, message
):
    result = await run_command("check", "--config", config_file(keys), "--port", provider.port, env=variables)
    output = result.stdout + result.stderr
    assert (result.returncode, message in output, "secret" in output) == (code, True, False)
    assert not (tmp_path / "state").exists()
