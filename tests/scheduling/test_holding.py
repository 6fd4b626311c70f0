"""Holds in a running proxy, over real sockets."""

import asyncio
import json

import pytest
from aiohttp import web

import agenthint_proxy
from agenthint_proxy.config import loading
from agenthint_proxy.hint import encoding
from agenthint_proxy.net.server_metrics import cache_tokens_in
from agenthint_proxy.scheduling.policy import Schedule
from tests.support import wire
from tests.support.provider import respond
from tests.support.wire import Said, User
from tests.support.world import World, run_command, until

ROOM_FOR_ONE = {"schedule": True, "cacheTokens": 5000}
BATCH = {"X-Agent-Attended": "false"}
PATHS = wire.PATHS | {"text": "/v1/completions", "token ids": "/v1/completions"}


class Crowd:
    """Sessions of 3,000 tokens each, on a server that answers when it is told to."""

    def __init__(self, world):
        self.world, self.calls, self.bodies, self.may_answer = world, {}, {}, {}
        world.provider.default = self._answer

    def _answer(self, received):
        name = next((name for name, body in self.bodies.items() if body == received.body), None)

        async def when_told(request):
            await self.may_answer[name].wait()
            if request.path == "/v1/completions":
                return web.json_response({"choices": [{"text": "Done.", "finish_reason": "stop"}]})
            return await respond(request, received, Said(f"Done with {name}."))

        return when_told if name else 404

    @property
    def sent(self):
        received = [each.body for each in self.world.provider.received]
        return [name for body in received for name, ours in self.bodies.items() if body == ours]

    async def schedule(self):
        return (await self.world.get())["upstreams"][0]["schedule"]

    async def ask(self, name, api="chat", stream=False, prefix="", headers=None):
        """Returns whether it was held."""
        words = f"{name} wants this. " * (12_000 // (len(name) + 13))
        prompts = {"text": words, "token ids": [1000 + len(self.bodies)] * 2400}
        body = {"prompt": prompts[api]} if api in prompts else wire.request(api, [User(words)], stream=stream)
        self.bodies[name], self.may_answer[name] = json.dumps(body).encode(), asyncio.Event()
        held, sent = (await self.schedule())["held"], len(self.sent)

        async def call():
            async with self.world.post(self.bodies[name], prefix + PATHS[api], headers) as response:
                await response.read()
                return response.status

        async def has_arrived():
            return len(self.sent) > sent or (await self.schedule())["held"] > held

        self.calls[name] = asyncio.create_task(call())
        await until(has_arrived)
        return len(self.sent) == sent

    async def finish(self, *names):
        for name in names:
            self.may_answer[name].set()
            assert await self.calls[name] == 200


@pytest.fixture
async def crowd(start):
    return Crowd(await start(**ROOM_FOR_ONE))


@pytest.mark.parametrize(
    ("api", "stream"), [*((api, False) for api in PATHS), *((api, True) for api in wire.APIS)]
)
async def test_a_call_waits_for_room_and_then_goes_byte_for_byte(crowd, api, stream):
    assert [await crowd.ask(name, api, stream) for name in ("one", "two")] == [False, True]
    expected = {"cache_tokens": 5000, "source": "configured", "sessions": 1, "held": 1, "overdue": 0}
    assert (await crowd.schedule()).items() >= expected.items()
    crowd.world.clock.now += 700
    await crowd.finish("one", "two")
    assert crowd.sent == ["one", "two"]
    calls = await until(lambda: logged(crowd.world, 2))
    assert [(call["held_ms"], call["latency_ms"]) for call in calls] == [(0, 700), (700, 0)]


async def logged(world, count):
    calls = (await world.get("/calls"))["calls"]
    return len(calls) == count and calls


async def test_upstreams_with_one_url_share_a_schedule_in_which_people_go_first(start, provider):
    batch = {"batch": {"url": f"{provider.url}/v1", "attended": False}}
    crowd = Crowd(await start(**ROOM_FOR_ONE, upstreams=batch))
    assert [await crowd.ask(name, prefix="/u/batch") for name in ("job", "later job")] == [False, True]
    assert await crowd.ask("person") is False
    await crowd.finish("job", "person", "later job")


async def test_a_call_that_brings_a_hint_keeps_it_and_is_scheduled_by_it(crowd):
    def hint(name, reason, **more):
        document = {"session": {"session_id": name}, "priority": {"reason": reason}, **more}
        return {"X-Agent-Hint": encoding.encode(document)}

    assert await crowd.ask("job", headers=hint("job", "background")) is False
    assert await crowd.ask("other job", headers=hint("other", "background")) is True
    assert await crowd.ask("same job", headers=hint("job", "background")) is False
    assert await crowd.ask("title", headers=hint("p", "background", agent_status={"state": "tool"})) is False
    assert await crowd.ask("person", headers=hint("p", "critical_path")) is False
    assert (
        crowd.world.provider.received[-1].headers["X-Agent-Hint"]
        == hint("p", "critical_path")["X-Agent-Hint"]
    )
    assert await crowd.ask("garbled", headers={"X-Agent-Hint": "e30x"}) is True
    await crowd.finish("job", "same job", "title", "person", "garbled", "other job")
    calls = await until(lambda: logged(crowd.world, 6))
    assert sorted(call["attended"] for call in calls) == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("keys", "headers"),
    [
        ({"maxHoldMs": 50}, {}),
        ({"maxBatchHoldMs": 50}, BATCH),
        ({}, {"x-stainless-read-timeout": "0.125"}),
    ],
)
async def test_a_hold_ends_within_its_bound(start, keys, headers):
    crowd = Crowd(await start(**ROOM_FOR_ONE, **keys))
    assert [await crowd.ask(name, headers=headers) for name in ("one", "two")] == [False, True]
    crowd.world.clock.now += 50
    await crowd.finish("two")
    assert (await crowd.schedule())["overdue"] == 1
    await crowd.finish("one")


async def test_a_call_whose_client_left_is_never_sent_and_its_retry_goes_at_once(crowd):
    assert [await crowd.ask(name) for name in ("one", "two")] == [False, True]
    crowd.calls["two"].cancel()
    (left,) = await until(lambda: logged(crowd.world, 1))
    assert (left["outcome"], left["failure"]) == ("abandoned", "the client left while the call was held")
    assert await crowd.ask("two") is False
    await crowd.finish("one", "two")
    assert crowd.sent == ["one", "two"]


async def test_a_reload_keeps_holds_unless_it_turns_scheduling_off(crowd, provider, config_file):
    async def reload(**keys):
        file = config_file({"upstream": f"{provider.url}/v1", "port": 0, **keys})
        await crowd.world.proxy.reload(lambda: loading.load(file))

    assert [await crowd.ask(name) for name in ("one", "two", "three")] == [False, True, True]
    await reload(**ROOM_FOR_ONE, dialect="v1")
    assert (await crowd.schedule())["held"] == 2
    await reload(schedule=True, cacheTokens=10_000)
    assert (await crowd.schedule())["held"] == 1
    await reload()
    await crowd.finish("three", "two", "one")
    assert "schedule" not in (await crowd.world.get())["upstreams"][0]


async def test_held_calls_go_at_shutdown(serve, config_file):
    crowd = Crowd(await serve("--schedule", "--config", config_file({"cacheTokens": 5000})))
    assert [await crowd.ask(name) for name in ("one", "two")] == [False, True]
    crowd.world.process.terminate()
    await crowd.finish("two", "one")
    assert await crowd.world.exit_code() == 0


@pytest.mark.parametrize("method", ["arrive", "due", "end"])
async def test_a_fault_of_ours_lets_every_call_go(start, monkeypatch, method):
    crowd = Crowd(await start(**ROOM_FOR_ONE, faults_expected=True))
    assert [await crowd.ask(name) for name in ("one", "two", "three")] == [False, True, True]
    monkeypatch.setattr(Schedule, method, lambda *_: 1 / 0)
    await (crowd.finish("one") if method == "end" else crowd.ask("four"))
    await crowd.finish(*reversed(crowd.calls))
    assert (await crowd.world.get())["faults"]["scheduling"] >= 1


async def test_a_bound_holds_even_if_the_schedule_forgets_it(start, monkeypatch):
    crowd = Crowd(await start(**ROOM_FOR_ONE, maxHoldMs=1, faults_expected=True))
    monkeypatch.setattr(Schedule, "due", lambda *_: [])
    await crowd.ask("one")
    await crowd.finish("one")


async def test_held_bodies_leave_memory_for_the_calls_that_may_go(start):
    crowd = Crowd(await start(**ROOM_FOR_ONE, limits={"maxHeldBytes": 60_000}))
    assert [await crowd.ask(name) for name in "abcdef"] == [False, True, True, False, False, False]
    assert (crowd.sent, (await crowd.world.get())["skipped"]) == (list("abcd"), 0)
    await crowd.finish(*"abcdef")


async def test_a_batch_call_that_cannot_be_read_is_no_person(start):
    crowd = Crowd(await start(schedule=True, cacheTokens=1_000_000, attended=False))
    await crowd.world.send({"prompt": [[1, 2], [3, 4]]}, path="/v1/completions")
    assert [await crowd.ask(name) for name in "abcd"] == [False] * 4
    await crowd.finish(*"abcd")


async def test_the_python_api_schedules(provider, http):
    async with agenthint_proxy.start(f"{provider.url}/v1", schedule=True, cache_tokens=5000) as proxy:
        crowd = Crowd(World(proxy.url, provider, http))
        assert [await crowd.ask(name) for name in ("one", "two")] == [False, True]
        await crowd.finish("one", "two")


@pytest.mark.parametrize(
    ("page", "expected"), [("sglang:max_total_num_tokens 70000\n", 70_000), (None, None)]
)
async def test_the_server_is_asked_for_its_size(start, provider, page, expected):
    async def metrics(_):
        return web.Response(text=page, status=200 if page else 404)

    provider.answers.append(metrics)
    world = await start(f"{provider.url}/team/v1?key=secret", schedule=True)
    await until(lambda: provider.received)
    assert provider.received[0].target == "/team/metrics"

    async def has_it():
        schedule = (await world.get())["upstreams"][0]["schedule"]
        return (schedule["cache_tokens"], schedule["source"]) == (expected, expected and "server")

    assert await until(has_it)


async def test_without_a_schedule_the_server_is_asked_nothing(world, provider):
    await world.send()
    assert [each.method for each in provider.received] == ["POST"]


VLLM = 'vllm:cache_config_info{block_size="16",num_gpu_blocks="%s",%s} 1.0\n'
SGLANG = 'sglang:max_total_num_tokens{dp_rank="%d",tp_rank="%d"} 9e3\n'


@pytest.mark.parametrize(
    ("metrics", "tokens"),
    [
        ("# HELP other\nother 1\n" + VLLM % (100, 'engine="0"'), 1600),
        (VLLM % (100, 'engine="0"') + VLLM % (50, 'engine="1"'), 2400),
        (VLLM % (100, 'kv_cache_size_tokens="999"'), 999),
        (VLLM % (100, 'enable_prefix_caching="False"'), None),
        (VLLM % ("None", 'engine="0"'), None),
        (SGLANG % (0, 0) + SGLANG % (0, 1) + SGLANG % (1, 0), 18_000),
        (
            'dynamo_frontend_model_total_kv_blocks{model="m"} 500\n'
            'dynamo_frontend_model_kv_cache_block_size{model="m"} 16\n',
            8000,
        ),
        ('dynamo_frontend_model_kv_cache_block_size{model="m"} 16\n', None),
        ("sglang:max_total_num_tokens NaN\n", None),
        ("<html>Sign in</html>", None),
    ],
)
def test_a_size_is_read_from_metrics(metrics, tokens):
    assert cache_tokens_in(metrics) == tokens


async def test_replicas_cannot_schedule_and_are_told_the_layout():
    arguments = "--upstream", "http://127.0.0.1:9/v1", "--state-url", "redis://127.0.0.1:9", "--schedule"
    result = await run_command("serve", *arguments)
    assert (result.returncode, "before each server" in result.stderr) == (2, True)


@pytest.mark.parametrize(("reason", "ends_turn"), [("end_turn", True), ("pause_turn", False)])
async def test_a_reply_that_the_provider_pauses_ends_no_turn(start, monkeypatch, reason, ends_turn):
    world, ended, end = await start(**ROOM_FOR_ONE), [], Schedule.end
    monkeypatch.setattr(Schedule, "end", lambda *given: (ended.append(given[1]), end(*given)))

    async def answer(request):
        return web.json_response({"content": [{"type": "text", "text": "Searching."}], "stop_reason": reason})

    world.provider.default = lambda received: answer
    body = json.dumps(wire.request("messages", [User("Look it up.")], stream=False)).encode()
    async with world.post(body, PATHS["messages"]) as response:
        await response.read()
    await until(lambda: ended)
    assert ended[0].ends_turn is ends_turn
