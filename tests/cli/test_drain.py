import asyncio
import contextlib
import signal

import pytest

from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said
from tests.support.world import until

EVENTS = wire.events("chat", Said("Hello there."))
FOR_EVER = {"limits": {"drainDelayMs": 3_600_000}}


async def readiness(world):
    async with world.http.get(f"{world.url}/agenthint/readyz") as response:
        return response.status


async def test_readiness_is_open_and_does_not_follow_the_upstream(start, monkeypatch):
    monkeypatch.setenv("AGENTHINT_CONTROL_TOKEN", "not sent")
    world = await start()
    for _ in range(3):
        await world.send(answer=500)
    assert await readiness(world) == 200


async def test_a_watched_proxy_turns_unready_and_serves_on_with_a_warning(serve, config_file):
    async def is_unready():
        return await readiness(world) == 503

    world = await serve("--config", config_file(FOR_EVER))
    assert await readiness(world) == 200
    world.process.send_signal(signal.SIGTERM)
    await until(is_unready)
    for answer in (Said("Whole."), streaming(*EVENTS)):
        response = (await world.send(answer=answer)).response
        assert (response.status, response.headers["Connection"]) == (200, "close")
    assert await world.get("/healthz") == {"status": "ok"}


@pytest.mark.parametrize(("number", "is_watched"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
async def test_a_person_or_an_unwatched_proxy_does_not_wait(serve, config_file, number, is_watched):
    world = await serve("--config", config_file(FOR_EVER))
    await (readiness(world) if is_watched else world.send())
    world.process.send_signal(number)
    assert await world.exit_code() == 0


async def test_a_stream_that_outlasts_the_grace_period_is_not_blamed_on_its_client(start):
    world = await start(limits={"shutdownGraceMs": 0})
    world.provider.answers.append(streaming(*EVENTS[:2], asyncio.Event()))
    async with world.post():
        await world.stop()
    [call] = (await (await start()).get("/calls"))["calls"]
    assert (call["outcome"], call["failure"]) == ("failed", "the proxy was stopped before the reply ended")
    assert [relay.describe()["failed"] for relay in world.proxy.relays] == [0]


async def test_a_call_that_follows_a_reply_on_its_connection_is_not_cut(world, stack, monkeypatch):
    async def has_stopped_listening():
        with contextlib.suppress(ConnectionError):
            (await world.connect())[1].close()
            return False
        return True

    monkeypatch.setattr("agenthint_proxy.app.LINGER_S", 3600)
    gate = asyncio.Event()
    world.provider.answers.append(streaming(EVENTS[0], gate, *EVENTS[1:]))
    async with world.post() as response:
        draining = asyncio.create_task(world.proxy.drain())
        await until(has_stopped_listening)
        gate.set()
        assert await response.read() == b"".join(EVENTS)
    following = (await world.send()).response
    assert (following.status, following.headers["Connection"]) == (200, "close")
    await draining  # it ends with the last connection
