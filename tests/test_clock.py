"""A wall clock that is set forward or back changes no duration and no timer."""

import time

import pytest

from agenthint_proxy.facts.clock import Clock
from tests.store.test_recovery import query
from tests.support.provider import respond
from tests.support.wire import calls
from tests.support.world import until

HOUR_S = 3600


@pytest.fixture
def set_wall_clock(monkeypatch):
    real = time.time
    return lambda by_s: monkeypatch.setattr(time, "time", lambda: real() + by_s)


async def test_a_jump_in_mid_call_is_no_latency_and_moments_follow_the_wall(start, set_wall_clock, provider):
    async def jumps(request):
        set_wall_clock(8 * HOUR_S)
        return await respond(request, provider.received[-1], calls())

    world = await start(clock=Clock(), predictionMinSamples=1)
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask("Fix it", jumps)
    hint = (await talk.ask("Go on")).hint
    assert hint["prediction"]["latency_ms"] < 1000 * HOUR_S
    assert hint["agent_status"]["state_since_ms"] / 1000 == pytest.approx(time.time(), abs=HOUR_S)


async def test_timers_run_on_after_a_jump_back(start, set_wall_clock):
    world = await start(clock=Clock(), suspendAfterMs=200)
    sent = await world.send()
    set_wall_clock(-HOUR_S)

    async def is_suspended():
        return await world.state(sent.id) == ("suspend", "checkpoint")

    assert await until(is_suspended)


async def test_a_jump_of_years_prunes_nothing(start, set_wall_clock):
    world = await start(clock=Clock())
    await world.send()
    await until(lambda: query(world.store_path, "SELECT id FROM sessions"))
    set_wall_clock(20_000 * HOUR_S)
    await world.stop()
    assert len(query(world.store_path, "SELECT id FROM sessions")) == 1
