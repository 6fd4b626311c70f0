"""How holds and the cache's use are told: in the status, its tables and the metrics."""

import asyncio
import re
from unittest.mock import ANY

from prometheus_client.parser import text_string_to_metric_families

from agenthint_proxy.observe import gates
from tests.support.held_call import ROOM_FOR_ONE, held_call
from tests.support.world import run_command, until


async def metrics_of(world):
    async with world.http.get(f"{world.url}/agenthint/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    samples = [each for family in families for each in family.samples if "_schedule_" in each.name]
    assert all(each.labels.pop("server") == f"{world.provider.url}/v1" for each in samples)
    return {
        " ".join([each.name.removeprefix("agenthint_schedule_"), *each.labels.values()]): each.value
        for each in samples
    }


async def test_a_call_reads_as_held_until_it_is_sent(start):
    world = await start(**ROOM_FOR_ONE)
    async with held_call(world, 90_000):
        status, session = await world.get(), await world.session("second")
        assert {each["session_id"] for each in status["sessions"] if each.get("is_held")} == {"second"}
        assert [(each["is_held"], each["held_ms"]) for each in session["calls"]] == [(True, 90_000)]
        table = (await run_command("status", "--url", world.url)).stdout
        assert "1 call held, 1 session let through, 0 overdue" in table
        assert re.search(r"\d\d% of 5,000 tokens in use \(as configured\).*second +agent +held", table, re.S)
        calls = (await run_command("status", "--url", world.url, "--session", "second")).stdout
        assert re.search(r"held +90 s", calls)
    [call] = (session := await world.session("second"))["calls"]
    assert ("is_held" in session | call, call["held_ms"], call["latency_ms"]) == (False, 90_000, 0)


async def test_the_metrics_count_a_shared_server_once_and_keep_people_apart(start, provider):
    world = await start(**ROOM_FOR_ONE, upstreams={"batch": {"url": f"{provider.url}/v1"}})
    async with held_call(world, 3000):
        now = await metrics_of(world)
    assert [now[name] for name in ("cache_tokens", "sessions", "held", "overdue_total")] == [5000, 1, 1, 0]
    assert 2500 < now["used_tokens"] < 5000
    after = await metrics_of(world)
    assert [
        after[f"hold_seconds_{name}"]
        for name in (
            "bucket 0.0 attended",
            "bucket 2.5 unattended",
            "bucket 5.0 unattended",
            "sum unattended",
        )
    ] == [1, 0, 1, 3]


async def test_an_unknown_size_is_said_and_is_not_a_zero(start, provider):
    provider.default = lambda received: 404
    world = await start(schedule=True)
    assert {"held", "cache_tokens"} & set(await metrics_of(world)) == {"held"}
    assert "unknown, so no call is held for room" in (await run_command("status", "--url", world.url)).stdout


async def test_without_scheduling_nothing_speaks_of_it(world):
    await world.send()
    assert (await metrics_of(world), (await world.get("/schedule"))["servers"]) == ({}, [])


async def test_the_history_is_kept_while_nobody_looks_and_rests_with_the_server(start, monkeypatch):
    monkeypatch.setattr(gates, "SAMPLE_EVERY_S", 0.01)
    world = await start(**ROOM_FOR_ONE)
    [history] = [each.history for each in world.proxy.relays.gates.statistics().values()]
    async with held_call(world, 3000):
        await until(lambda: history and history[-1].held)
    world.clock.now += 600_000
    await until(lambda: not history[-1].used_tokens)
    [server] = (await world.get("/schedule"))["servers"]
    assert server["history"][-1] == {"at_ms": ANY, "cache_tokens": 5000, "used_tokens": 0, "held": 0}
    await asyncio.sleep(0.05)
    assert len(history) == len(server["history"])
    assert server["holds"]["unattended"] == {"calls": 1, "held": 1, "held_ms": 3000}
