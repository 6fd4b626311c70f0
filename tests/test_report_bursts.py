import json
from collections import Counter

import pytest

from benchmarks.processes import free_port
from tests.support.provider import Provider
from tests.support.world import until
from tests.test_reporter import health


async def idle_sessions(world, count):
    for number in range(count):
        await world.event("session_start", session_id=f"s{number}")
        await until(lambda: world.proxy.status.reporting()["queued"] < 8)
    world.clock.now += 3 * 3_600_000


@pytest.mark.parametrize("options", [{}, {"queueLimit": 16}])
async def test_a_healthy_collector_hears_of_every_timer_that_fires_together(start, stack, options):
    collector = await stack.enter_async_context(Provider().serving())
    collector.default = lambda _: 200
    world = await start(reporting={"enabled": True, "endpoint": collector.url, **options})
    await idle_sessions(world, 400)
    await health(world, sent=1600, dropped=0)
    states = Counter(json.loads(each.body)["agent_status"]["state"] for each in collector.received)
    assert states == dict.fromkeys(("running", "pause", "suspend", "finalize"), 400)


async def test_a_collector_that_is_down_holds_no_timer_up(start, monkeypatch):
    monkeypatch.setattr("agenthint_proxy.telemetry.delivery.FLUSH_S", 0.01)
    endpoint = f"http://127.0.0.1:{free_port()}"
    world = await start(reporting={"enabled": True, "endpoint": endpoint, "queueLimit": 4})
    await idle_sessions(world, 50)

    async def all_are_finalized():
        return (await world.get())["states"]["finalize"] == 50

    assert await until(all_are_finalized)
