"""Replicas of different releases share one Valkey, so what format 1 wrote must be read for ever.

`format-1.json` holds every key of a Valkey that had served `conversations()`. Never write it anew.
"""

import base64
import json
import re
from pathlib import Path

import msgspec
import pytest

from agenthint_proxy.matching.keys import keys_of
from agenthint_proxy.store.valkey import rows
from tests.support.direct import Direct
from tests.support.wire import Result, Said, Tool, User

pytestmark = pytest.mark.usefixtures("patient")

RECORDED = Path(__file__).with_name("format-1.json")
TEAM = {"X-Team": "red"}
STEPS = [
    Said(
        f"I will read part {number} of the parser.",
        (Tool("bash", {"cmd": f"cat {number}"}, f"call_{number}"),),
    )
    for number in range(3)
]


def conversations(world):
    """As they stand after three calls each: one inferred and one declared."""
    history = [User("Find the bug in the parser")]
    for said in STEPS:
        history += [said, Result(said.tools[0].id, f"Output of {said.tools[0].id}")]
    return [
        world.talk(api="chat", history=history, headers=TEAM),
        world.talk(api="messages", history=history, headers={"X-Agent-Session": "declared"}),
    ]


@pytest.fixture
def recorded(server):
    """Each key, as a command that makes it."""
    content = json.loads(RECORDED.read_text())
    for command, *arguments in content["commands"]:
        server.client.execute_command(command, *map(base64.b64decode, arguments))
    return content


async def test_the_recorded_sessions_go_on(recorded, start_fleet):
    fleet = await start_fleet(1, tenantHeader="X-Team", forgetAfterMs=10**13)  # the log is pruned by age
    logged = (await fleet.get("/calls"))["calls"]
    assert [(call["call_index"], call["outcome"]) for call in logged] == [
        (n, "complete") for n in (1, 2, 3)
    ] * 2
    assert (await fleet.get("/report"))["calls"] == 6
    assert [await fleet.state(each) for each in recorded["ids"]] == [("tool", "await_tool")] * 2
    sent = [await talk.call() for talk in conversations(fleet)]
    assert [(each.id, each.counters) for each in sent] == [(each, (4, 0)) for each in recorded["ids"]]


def test_no_member_of_a_row_is_lost_and_its_index_keys_stay_the_same(recorded, server):
    def within(old, new):
        if isinstance(old, dict):
            return all(name in new and within(value, new[name]) for name, value in old.items())
        return old == new

    for session_id in recorded["ids"]:
        data, keys = server.client.hmget(f"agenthint:1:session:{session_id}", "data", "keys")
        old = msgspec.msgpack.decode(data)
        session = rows.load(data, old["version"], 0, 0, 0)
        assert within(old, msgspec.msgpack.decode(rows.dump(session, 0)))
        assert set(re.findall(b"(?s).{8}", keys)) <= {rows.packed([key]) for key in keys_of(session)}


async def test_a_prompts_age_in_the_cache_is_the_same_by_any_replicas_clock():
    world, skew_ms = Direct(), 3 * 3_600_000
    session = world.tracker.registry.get((await world.talk().ask("Find the bug")).id)
    shifted = rows.load(rows.dump(session, 0), session.version, 0, 0, skew_ms)
    assert shifted.call.ended == session.call.ended - skew_ms
    assert shifted.call.last_prompt.cached_at == session.call.last_prompt.cached_at - skew_ms
