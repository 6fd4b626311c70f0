import json

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.provider import Provider, streaming
from tests.support.world import World, run_command, until

CHAT = wire.PATHS["chat"]


@pytest.fixture
async def other(stack):
    return await stack.enter_async_context(Provider().serving())


def through(world, name, provider):
    return World(f"{world.url}/u/{name}", provider, world.http)


async def health(world, name="default"):
    return next(each for each in (await world.get())["upstreams"] if each["name"] == name)


def logged(world, event):
    lines = map(json.loads, world.output().splitlines())
    return [line for line in lines if line["event"] == event]


async def test_a_conversation_that_changes_provider_stays_one_session(start, other):
    world = await start(upstreams={"b": {"url": f"{other.url}/api/v4", "router": "sglang"}})
    talk = world.talk()
    first = await talk.ask("Find the bug in the parser")
    talk.world = through(world, "b", other)
    second = await talk.ask("Now mend it")
    talk.world = world
    third = await talk.ask("And test it")

    assert [(each.id, each.counters) for each in (second, third)] == [(first.id, (2, 0)), (first.id, (3, 0))]
    assert second.target == "/api/v4/chat/completions"
    assert [each.headers.get("x-smg-routing-key") for each in (first, second)] == [None, first.id]
    records = await world.proxy.calls.of_session(first.id)
    assert [record.upstream for record in records] == ["default", "b", "default"]
    assert [(each["name"], each["calls"]) for each in (await world.get())["upstreams"]] == [
        ("default", 2),
        ("b", 1),
    ]


async def test_an_upstream_takes_the_top_level_keys_that_it_does_not_set(start, other):
    url = f"{other.url}/v1"
    entries = {"same": {}, "off": {"enabled": False}, "own": {"dialect": "v1", "router": None}}
    world = await start(
        router="vllm", upstreams={name: {"url": url, **keys} for name, keys in entries.items()}
    )
    same, off, own = [await through(world, name, other).send() for name in entries]

    assert same.headers["x-session-id"] == same.id
    assert not {"x-session-id", "x-agent-hint"} & {name.lower() for name in off.headers}
    assert "x-session-id" not in own.headers
    assert own.hint.keys() != same.hint.keys()


async def test_no_secret_of_one_upstream_reaches_another(start, provider, other, monkeypatch):
    for name, value in {"AGENTHINT_STRICT_PRIORITY": "7", "A": "token-of-a", "B": "token-of-b"}.items():
        monkeypatch.setenv(name, value)
    world = await start(
        f"{provider.url}/v1?key=query-of-a".replace("//", "//a:password@"),
        strictPriorityTokenEnv="A",
        upstreams={
            "b": {"url": f"{other.url}/v1?key=query-of-b", "strictPriorityTokenEnv": "B"},
            "c": {"url": f"{other.url}/v1"},
        },
    )
    calls = [await each.send() for each in (world, through(world, "b", other), through(world, "c", other))]

    assert [
        (
            each.target.partition("?")[2],
            each.headers.get("X-Strict-Priority-Token"),
            "Authorization" in each.headers,
        )
        for each in calls
    ] == [("key=query-of-a", "token-of-a", True), ("key=query-of-b", "token-of-b", False), ("", None, False)]
    status = json.dumps(await world.get())
    assert not any(secret in status for secret in ("query-of", "token-of", "password"))


@pytest.mark.parametrize(
    "base",
    ["/u/c", "/u/B", "/u/", "/u/default", "/U/b", "//u/b", "/s/1/u/b", "/v1/u/b", "/u/b%2F..", "/u/bb"],
)
async def test_an_unknown_or_misplaced_name_goes_nowhere(start, provider, other, base):
    world = await start(upstreams={"b": {"url": other.url}})
    async with world.post(path=base + CHAT) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (404, "unknown_upstream")
    assert provider.received == other.received == []


async def test_a_declared_id_and_a_redirect_keep_the_name(start, other):
    async def moved(request):
        return web.Response(status=307, headers={"Location": "/api/elsewhere"})

    world = await start(upstreams={"b": {"url": f"{other.url}/api"}})
    received = await through(world, "b", other).send(answer=moved, path=f"/s/run-42{CHAT}")
    assert (received.id, received.target) == ("run-42", "/api/chat/completions")
    assert received.response.headers["Location"] == "/u/b/s/run-42/v1/elsewhere"


async def test_as_a_forward_proxy_it_takes_the_upstream_whose_address_fits_best(start, provider):
    world = await start(f"{provider.url}/a?key=a", upstreams={"b": {"url": f"{provider.url}/b?key=b"}})
    for name in "ab":
        async with world.http.get(f"{provider.url}/{name}/models", proxy=world.url):
            assert provider.received[-1].target == f"/{name}/models?key={name}"


async def test_flags_name_upstreams_and_the_unnamed_one_may_be_absent(serve, provider, other, config_file):
    file = config_file({"upstreams": {"a": {"url": other.url, "router": "vllm"}, "b": {"url": other.url}}})
    world = await serve("--config", file, upstream=f"a={provider.url}/v1?x=y")
    assert "x-session-id" in (await through(world, "a", provider).send()).headers
    assert (await through(world, "b", other).send()).hint
    async with world.post() as response:
        assert response.status == 404
    assert "upstream b" in (await run_command("status", "--url", world.url)).stdout


@pytest.mark.parametrize(
    ("flags", "entries", "message"),
    [
        (["a=http://h", "a=http://i"], {}, "twice with the name 'a'"),
        (["=http://h"], {}, "a name is 1 to 64"),
        (["default=http://h"], {}, "upstreams.default: this name stands for the unnamed"),
        (["a=h?key=secret"], {}, "upstreams.a.url: must be an absolute"),
        ([], {"http://h?key=secret": {"url": "http://h"}}, "upstreams: a name is"),
        ([], {"a": "http://h?key=secret"}, 'upstreams.a: must be a JSON object, such as {"url"'),
        ([], {"a": {"ulr": "http://h"}}, "upstreams.a.ulr: unknown key, did you mean url?"),
    ],
)
async def test_a_bad_upstream_is_named_without_its_url(config_file, flags, entries, message):
    arguments = [f"--upstream={flag}" for flag in flags]
    result = await run_command("serve", "--config", config_file({"upstreams": entries}), *arguments)
    assert (result.returncode, message in result.stderr, "secret" in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("answer", "cause", "ok"),
    [
        (503, "HTTP 503 Service Unavailable", False),
        (streaming(b"data: {}\n\n", "cut"), "it broke off a reply", False),
        (401, "HTTP 401 Unauthorized", True),
        (429, "HTTP 429 Too Many Requests", True),
        (streaming(b'data: {"error": {"message": "overloaded"}}\n\n'), "the reply reported an error", False),
        (
            streaming(b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'),
            "the reply ended before it was finished",
            False,
        ),
    ],
)
async def test_a_failing_upstream_shows_until_a_call_succeeds(start, other, answer, cause, ok):
    world = await start(upstreams={"b": {"url": other.url}})
    await world.send(answer=answer)
    assert (await health(world))["ok"]
    await world.send(answer=answer)
    async with world.http.get(f"{world.url}/v1/models"):
        shown = await health(world)
    assert (shown["ok"], shown["calls"], shown["failed"], shown["failed_in_a_row"]) == (ok, 2, 2, 2)
    assert shown["last_failure"] == {"cause": cause, "at_ms": world.clock.now}
    assert (await health(world, "b"))["last_failure"] is None

    await world.send()
    shown = await health(world)
    assert (shown["ok"], shown["calls"], shown["failed"], shown["failed_in_a_row"]) == (True, 3, 2, 0)


async def test_an_outage_fails_the_check_but_not_liveness_and_is_counted_in_the_log(serve):
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    async def exit_codes():
        flags = ("--check", "--alive")
        return [(await run_command("status", flag, "--url", world.url)).returncode for flag in flags]

    world = await serve(env={"AGENTHINT_CONTROL_TOKEN": "not known to the checks"})
    for _ in range(20):
        await world.send(answer=hang_up)
    assert await exit_codes() == [1, 0]
    await world.send()
    assert await exit_codes() == [0, 0]

    await until(lambda: logged(world, "the upstream has recovered"))
    cause = "it closed the connection without a reply"
    assert [
        (line["upstream"], line["cause"], line["count"]) for line in logged(world, "the upstream failed")
    ] == [
        ("default", cause, 1),
        ("default", cause, 19),
    ]
    assert world.output().count("warning") == 2
