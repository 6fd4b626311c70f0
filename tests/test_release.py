import asyncio
from urllib.parse import quote

import pytest
from yarl import URL

from tests.support import wire
from tests.support.provider import Provider, streaming
from tests.support.wire import Said
from tests.support.world import World, until


def releases(provider):
    return [each for each in provider.received if "finish_session" in each.target]


async def counted(world, upstream="default", **wanted):
    await until(lambda: world.proxy.status.releases()[upstream].items() >= wanted.items())


@pytest.mark.parametrize("session_id", ["run-42", "a&b=c +%20#?", "naïve", "x" * 300])
async def test_an_ended_session_is_released_once_by_the_id_that_the_router_saw(start, provider, session_id):
    world = await start(router="vllm-router")
    call = await world.send(path=f"/s/{quote(session_id, safe='')}/v1/chat/completions")
    for _ in range(2):
        await world.event("session_end", session_id=session_id)
    world.wait(15 * 24 * 3_600_000)
    await world.stop()
    (release,) = releases(provider)
    url = URL(release.target, encoded=True)
    assert (release.method, url.path) == ("POST", "/finish_session")
    assert dict(url.query) == {"session_id": call.headers["x-session-id"]}


async def test_it_is_released_at_each_router_that_served_it_with_that_one_s_key(
    start, stack, provider, monkeypatch
):
    monkeypatch.setenv("KEY_A", "key-a")
    monkeypatch.setenv("KEY_B", "key-b")
    b, keyless, unused, plain, off = others = [
        await stack.enter_async_context(Provider().serving()) for _ in range(5)
    ]
    entries = {
        "b": {"url": f"{b.url}/pool/v1?zone=1", "routerTokenEnv": "KEY_B"},
        "keyless": {"url": keyless.url},
        "unused": {"url": unused.url},
        "plain": {"url": plain.url, "router": "vllm"},
        "off": {"url": off.url, "enabled": False},
    }
    world = await start(router="vllm-router", routerTokenEnv="KEY_A", upstreams=entries)
    talk = world.talk(headers={"Authorization": "Bearer the-agent-s-own"})
    first = await talk.ask("Find the bug in the parser")
    for name, upstream in (("b", b), ("keyless", keyless), ("plain", plain), ("off", off)):
        talk.world = World(f"{world.url}/u/{name}", upstream, world.http)
        await talk.ask(f"Go on with {name}")
    world.wait(3 * 3_600_000)
    await world.stop()

    seen = [
        [(each.target, each.headers.get("Authorization")) for each in releases(one)]
        for one in (provider, *others)
    ]
    assert seen == [
        [(f"/finish_session?session_id={first.id}", "Bearer key-a")],
        [(f"/pool/finish_session?zone=1&session_id={first.id}", "Bearer key-b")],
        [(f"/finish_session?session_id={first.id}", None)],
        *[[]] * 3,
    ]


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (404, 1), (401, 1)])
async def test_retries_are_bounded_and_a_failure_is_not_the_upstream_s(start, provider, status, attempts):
    world = await start(router="vllm-router")
    await world.send()
    provider.default = lambda _: status
    await world.event("session_end")
    await counted(world, failed=1, last_error=f"HTTP {status}")
    assert (len(releases(provider)), (await world.get())["upstreams"][0]["failed"]) == (attempts, 0)


async def test_a_session_that_goes_on_before_its_release_is_sent_keeps_its_pin(start, provider):
    async def hold(request):
        await gate.wait()
        return await streaming()(request)

    world, gate = await start(router="vllm-router"), asyncio.Event()
    ahead, talk = await world.send(), world.talk()
    first = await talk.ask("Find the bug in the parser")
    provider.answers.append(hold)
    await world.event("session_end", session_id=ahead.id)
    await until(lambda: releases(provider))
    await world.event("session_end", session_id=first.id)
    assert (await talk.ask("One more thing")).id == first.id
    gate.set()
    await world.stop()
    assert [each.target for each in releases(provider)] == [f"/finish_session?session_id={ahead.id}"]


async def test_the_release_waits_for_an_open_call(start, provider):
    world, gate = await start(router="vllm-router"), asyncio.Event()
    first, *rest = wire.events("chat", Said("Hello."))
    provider.answers.append(streaming(first, gate, *rest))
    async with world.post() as response:
        await world.event("session_end")
        assert ((await world.get())["releases"]["default"]["queued"], releases(provider)) == (0, [])
        gate.set()
        await response.read()
    await counted(world, sent=1)


async def test_a_restart_releases_nothing_and_remembers_who_served_a_session(start, provider):
    world = await start(router="vllm-router")
    ended, left = [await world.talk().ask(f"Task {name}") for name in ("one", "two")]
    await world.stop()
    world = await start(router="vllm-router")
    await world.event("session_end", session_id=ended.id)
    world.wait(3 * 3_600_000)
    assert (await world.state(left.id))[0] == "finalize"  # but it may be alive in another proxy
    await world.stop()
    assert [each.target for each in releases(provider)] == [f"/finish_session?session_id={ended.id}"]
