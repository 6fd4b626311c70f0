"""One replica's wrong clock costs the fleet no session and no logged call."""

import asyncio
import time

import pytest

from agenthint_proxy.facts.clock import Clock
from tests.replicas.conftest import Fleet

pytestmark = pytest.mark.usefixtures("patient")


@pytest.fixture
def put_clock_ahead(monkeypatch):
    real = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real() + 15 * 86_400)


async def test_a_replica_that_is_ahead_leaves_the_call_log_alone(server, start, put_clock_ahead):
    right = await Fleet([await start(stateUrl=server.url, clock=Clock())]).joined()
    await right.talk().work(2)
    await right.replicas[0].stop()
    put_clock_ahead()
    ahead = await Fleet([await start(stateUrl=server.url, clock=Clock())]).joined()
    await ahead.send()
    await ahead.replicas[0].proxy.calls.flush()
    assert len((await ahead.get("/calls"))["calls"]) == 4


async def test_a_clock_that_jumps_ends_no_session(server, start, put_clock_ahead):
    fleet = await Fleet([await start(stateUrl=server.url, clock=Clock())]).joined()
    first = await fleet.send()
    put_clock_ahead()
    await fleet.replicas[0].proxy.tracker.sessions.run_due_timers(lambda: asyncio.sleep(0))
    assert (await fleet.session(first.id))["state"] == "pause"
