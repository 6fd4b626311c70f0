"""Requests that differ in the tenant header share no session, lineage or id, on either store."""

import asyncio
import json
import os
import subprocess

import pytest

from agenthint_proxy.store.valkey.names import STATISTICS
from tests.support.wire import Said, Tool, calls
from tests.support.world import JSON, run_command, until

pytestmark = pytest.mark.usefixtures("patient")

RED, BLUE = {"X-Team": "red-canary"}, {"X-Team": "blue-canary"}


@pytest.fixture(params=["sqlite", "valkey"])
async def world(request, start, start_fleet):
    return await (start if request.param == "sqlite" else start_fleet)(tenantHeader="X-Team")


async def post(world, path, body, headers):
    async with world.post(body, f"/agenthint/{path}", JSON | headers) as response:
        return response.status, (await response.json()).get("session_id")


async def test_the_same_history_under_another_tenant_is_another_session_and_no_fork(world):
    talk = world.talk(headers=RED)
    first = await talk.work(2)
    others = [await talk.copy(headers=headers).ask("Go on") for headers in (BLUE, {})]
    assert [(each.id == first.id, each.parent, each.counters) for each in others] == [
        (False, None, (1, 0))
    ] * 2
    assert ((own := await talk.ask("Go on")).id, own.counters) == (first.id, (4, 0))
    assert "canary" not in str([await world.get(), own.hint])


@pytest.mark.parametrize("store", ["sqlite", "valkey"])
async def test_what_one_tenant_has_done_predicts_nothing_for_another(start, start_fleet, server, store):
    async def predictions(world):
        return [(await world.send(headers=team)).hint.get("prediction") for team in (BLUE, RED)]

    begin = start if store == "sqlite" else lambda **config: start_fleet(1, **config)
    world = await begin(tenantHeader="X-Team")
    await world.talk(headers=RED).work(5)
    blue, red = await predictions(world)
    assert (blue, red["next_action"]["tools"][0]["name"]) == (None, "bash")
    if store == "valkey":
        await until(lambda: b"bash" in b"".join(server.client.hvals(STATISTICS)))
    await (world if store == "sqlite" else world.replicas[0]).stop()
    blue, red = await predictions(await begin(tenantHeader="X-Team"))
    assert (blue, red["next_action"]["tools"][0]["name"]) == (None, "bash")


async def test_declared_ids_and_parents_stay_within_their_tenant(world):
    red, blue = [await world.send(headers=team | {"X-Agent-Session": "s"}) for team in (RED, BLUE)]
    echoed = await world.send(headers=RED | {"X-Agent-Session": red.id})
    borrowed = await world.send(headers=BLUE | {"X-Agent-Session": red.id, "X-Agent-Parent-Session": "s"})
    assert (len({red.id, blue.id, borrowed.id}), blue.counters, borrowed.parent) == (3, (1, 0), blue.id)
    assert (echoed.id, echoed.counters) == (red.id, (2, 0))


async def test_events_and_hooks_reach_their_own_tenant_only(world):
    asks = Said(tools=(Tool(id="a"),))
    red, blue = [await world.send(answer=asks, headers=team | {"thread-id": "s"}) for team in (RED, BLUE)]
    for members in ({"session_id": "s"}, {"call_id": "a"}, {}):
        event = {"event": "tool_start", **members}
        assert [await post(world, "events", event, team) for team in (RED, BLUE)] == [
            (200, red.id),
            (200, blue.id),
        ]
    by_full_id = {"event": "turn_start", "session_id": red.id}
    assert [await post(world, "events", by_full_id, team) for team in (BLUE, {})] == [
        (404, None),
        (200, red.id),
    ]

    hook = {"hook_event_name": "PermissionRequest", "session_id": "s"}
    await post(world, "hooks/codex", hook, {"X-Agent-Tenant": BLUE["X-Team"]})
    assert [(await world.state(each.id))[0] for each in (red, blue)] == ["tool", "pause"]


async def test_the_hook_command_and_event_take_their_tenant_from_the_environment(world):
    red, blue = [await world.send(answer=calls(), headers=team | {"thread-id": "s"}) for team in (RED, BLUE)]
    recipe = json.loads((await run_command("setup", "qwen-code", "--json", "--url", world.url)).stdout)
    [hook] = json.loads(recipe["files"]["~/.qwen/settings.json"])["hooks"]["Stop"][0]["hooks"]
    await asyncio.to_thread(
        subprocess.run,
        ["sh", "-c", hook["command"]],
        env=os.environ | {"AGENTHINT_TENANT": RED["X-Team"]},
        input=b'{"hook_event_name": "Stop", "session_id": "s"}',
    )
    await run_command("event", "session_end", "--url", world.url, env={"AGENTHINT_TENANT": BLUE["X-Team"]})
    assert [(await world.state(each.id))[0] for each in (red, blue)] == ["pause", "finalize"]


async def test_a_tenant_keeps_its_sessions_over_a_restart_and_its_key_is_not_stored(start):
    world = await start(tenantHeader="Authorization")
    talk = world.talk(headers={"Authorization": "Bearer sk-canary"})
    first = await talk.ask("Fix it", calls())
    await world.stop()
    talk.world = await start(tenantHeader="Authorization")
    assert ((second := await talk.call()).id, second.counters) == (first.id, (2, 0))
    assert not any(b"canary" in path.read_bytes() for path in world.store_path.parent.iterdir())
