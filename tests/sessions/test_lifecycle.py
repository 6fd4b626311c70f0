"""States and priorities, from traffic alone and with events."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.facts.event import Event
from tests.support import wire
from tests.support.direct import Direct
from tests.support.provider import streaming
from tests.support.wire import Said, Tool, calls

S = {"session_id": "s"}
PARALLEL = Said(tools=(Tool("bash", id="a"), Tool("read", id="b")))


@pytest.fixture
def talk(world):
    return world.talk(headers={"X-Agent-Session": "s"})


async def states(world, *events):
    return [(await world.event(name, **S, **members))["state"] for name, members in events]


async def test_traffic_alone_moves_through_every_state(world, talk):
    await talk.ask("Fix it", PARALLEL)
    shown = await world.session("s")
    assert (shown["state"], shown["reason"]) == ("tool", "await_tool")
    assert shown["tools"] == [{"name": "bash", "call_id": "a"}, {"name": "read", "call_id": "b"}]
    world.wait(500)
    assert (await talk.call()).hint["agent_status"] == {"state": "running", "state_since_ms": world.clock.now}
    world.wait(89_999)
    assert await world.state("s") == ("pause", "human_input")
    world.wait(1)
    assert await world.state("s") == ("suspend", "checkpoint")
    world.wait(2 * 3_600_000)
    assert await world.state("s") == ("finalize", None)
    assert (await talk.ask("Back again")).counters == (3, 0)


async def test_a_failed_reply_leaves_the_session_running_since_the_same_moment(world, talk):
    first = await talk.ask("Fix it", 500)
    world.wait(2000)
    assert (await talk.call()).hint["agent_status"] == first.hint["agent_status"]


async def test_the_suspend_timer_can_be_switched_off(start):
    world = await start(suspendAfterMs=0)
    sent = await world.send()
    world.wait(3_000_000)
    assert await world.state(sent.id) == ("pause", "human_input")


async def test_an_old_session_is_forgotten(world, talk):
    await talk.ask("Fix it")
    world.wait(14 * 24 * 3_600_000)
    assert (await world.get())["session_count"] == len(world.proxy.tracker.sessions.index) == 0


async def test_parallel_tools_end_one_by_one(world, talk):
    await talk.ask("Fix it", PARALLEL)
    a, b = {"call_id": "a"}, {"call_id": "b"}
    events = [
        ("tool_start", a),
        ("tool_start", b),
        ("tool_end", b),
        ("tool_end", b),
        ("tool_end", a),
        ("tool_start", a),
    ]
    assert await states(world, *events) == ["tool", "tool", "tool", "tool", "running", "running"]


async def test_an_approval_inside_a_tool_wait_gives_priority_4_once(world, talk):
    await talk.ask("Fix it", PARALLEL)
    await world.event("human_wait_start", kind="approval")
    assert await world.state("s") == ("pause", "human_approval")
    events = [("tool_end", {"call_id": "b"}), ("human_wait_end", {}), ("tool_end", {"call_id": "a"})]
    assert await states(world, *events) == ["pause", "tool", "running"]
    sent = [await talk.call(500), await talk.call(calls()), await talk.call()]
    assert [each.hint["priority"] for each in sent[:2]] == [{"level": 4, "reason": "user_waiting"}] * 2
    assert sent[2].level == 2


async def test_a_tool_that_ends_closes_the_approval_that_held_it(world, talk):
    await talk.ask("Fix it", Said(tools=(Tool(id="a"),)))
    assert await states(
        world, ("human_wait_start", {"kind": "approval"}), ("tool_end", {"call_id": "a"})
    ) == ["pause", "running"]
    assert (await talk.call()).level == 4


async def test_late_and_unpaired_events_change_nothing(world, talk):
    await talk.ask("Fix it", PARALLEL)
    assert await states(world, ("human_wait_end", {}), ("tool_end", {"call_id": "zz"})) == ["tool", "tool"]
    assert (await talk.call()).level == 2
    late = [
        ("tool_start", {"call_id": "a", "name": "bash"}),
        ("tool_end", {"call_id": "a"}),
        ("turn_end", {}),
    ]
    assert await states(world, *late, ("compaction_failed", {})) == ["pause"] * 4
    assert await states(world, ("session_end", {}), *late, ("session_start", {})) == ["finalize"] * 4 + [
        "running"
    ]


async def test_a_tool_that_ends_before_the_reply_does_is_not_reopened(world, talk):
    release, events = asyncio.Event(), wire.events("chat", Said(tools=(Tool(id="a"),)))
    call = asyncio.create_task(talk.ask("Fix it", streaming(*events[:-3], release, *events[-3:])))
    await world.provider.arrived.wait()
    await states(world, ("tool_start", {"call_id": "a", "name": "bash"}), ("tool_end", {"call_id": "a"}))
    release.set()
    await call
    assert await world.state("s") == ("running", None)


async def test_events_override_what_the_reply_suggested(world, talk):
    await talk.ask("Report it", calls("final_result"))
    assert await states(world, ("turn_end", {}), ("turn_start", {})) == ["pause", "running"]
    assert (await talk.call()).level == 3
    assert await states(world, ("tool_start", {"name": "shell"}), ("tool_end", {})) == ["tool", "running"]


@pytest.mark.parametrize("event_first", [True, False])
async def test_a_compaction_seen_both_ways_counts_once(world, talk, event_first):
    await talk.work(2)
    await world.event("compaction_start")
    assert ((side := await talk.copy().ask("Write it down")).level, side.counters) == (1, (3, 0))
    for _ in range(2 * event_first):
        await world.event("compaction_end")
    talk.history = []
    assert (await talk.ask("What came before, in short")).counters == (4, 1)
    for _ in range(not event_first):
        await world.event("compaction_end")
    assert (await talk.ask("Go on")).counters == (5, 1)


async def test_a_compaction_that_fails_or_is_never_closed_leaves_the_epoch(world, talk):
    await talk.ask("Fix it")
    await states(world, ("compaction_start", {}), ("compaction_failed", {}))
    assert ((sent := await talk.ask("Go on")).counters, sent.level) == ((2, 0), 3)
    await world.event("compaction_start")
    assert [(await talk.ask(f"More {n}")).level for n in range(5)] == [1, 1, 1, 3, 3]


@pytest.mark.parametrize(("given", "relation"), [("fork", "fork"), ("spawn", "spawn"), ("subagent", "spawn")])
async def test_session_start_declares_a_parent(world, talk, given, relation):
    await world.event("session_start", **S, parent_session_id="root", relation=given)
    sent = await talk.ask("Fix it")
    assert (sent.parent, sent.hint["session"]["derivation"], sent.counters) == (
        "root",
        {"relation": relation},
        (1, 0),
    )


async def test_the_oldest_session_is_evicted_but_never_one_in_a_call(start):
    world, release = await start(limits={"maxSessions": 3}), asyncio.Event()
    slow = asyncio.create_task(world.send(answer=streaming(release), headers={"X-Agent-Session": "slow"}))
    await world.provider.arrived.wait()
    for number in range(6):
        await world.send(headers={"X-Agent-Session": f"s{number}"})
    assert {each["session_id"] for each in (await world.get())["sessions"]} == {"slow", "s4", "s5"}
    release.set()
    await slow


NAMES = ["session_start", "session_end", "compaction_failed"]
NAMES += [
    f"{thing}_{edge}" for thing in ("turn", "tool", "human_wait", "compaction") for edge in ("start", "end")
]
EVENTS = st.builds(
    Event,
    st.sampled_from(NAMES),
    session_id=st.just("s"),
    call_id=st.sampled_from([None, "a", "b"]),
    tool=st.sampled_from([None, "bash"]),
)


@given(st.lists(EVENTS | st.sampled_from([PARALLEL, Said("Done."), 500, 100_000]), min_size=10, max_size=60))
def test_any_order_of_events_leaves_a_sensible_state(steps):
    async def play():
        world = Direct()
        talk, registry = world.talk(headers={"X-Agent-Session": "s"}), world.tracker.registry
        await talk.ask("Start")
        counters = (1, 0)
        for step in steps:
            if isinstance(step, Event):
                await world.tracker.declare(step, 0)
            elif step == 100_000:
                world.clock.now += step
                while registry.run_next_timer(world.clock.now):
                    pass
            else:
                await talk.ask(wire.fresh_id(), step)
            session = registry.get("s")
            status = session.status
            assert (status.state == "tool") == (bool(status.tools) and not status.waiting)
            assert status.waiting or not status.question
            assert session.call_index >= counters[0]
            assert session.epoch >= counters[1]
            counters = session.call_index, session.epoch

    asyncio.run(play())


async def test_compaction_events_out_of_order_demote_no_call_and_lose_no_epoch(world, talk):
    await talk.ask("Fix it", 500)
    await states(world, ("compaction_end", {}), ("compaction_start", {}))
    assert ((retry := await talk.call()).counters, retry.level) == ((1, 1), 3)
    await states(world, ("compaction_start", {}), ("turn_start", {}))
    assert ((sent := await talk.ask("Go on")).counters, sent.level) == ((2, 1), 3)


async def test_an_answer_to_no_question_gives_no_priority_4(world, talk):
    await talk.ask("Fix it")
    assert await states(world, ("human_wait_end", {})) == ["pause"]
    assert (await talk.ask("Go on")).level == 3


@pytest.mark.parametrize(
    ("config", "headers"), [({"attended": False}, {}), ({}, {"X-Agent-Attended": "False"})]
)
async def test_unattended_work_is_in_the_background(start, config, headers):
    world = await start(**config)
    talk = world.talk(headers={"X-Agent-Session": "s", **headers})
    sent = [await talk.ask("Fix it", calls())]
    await states(world, ("human_wait_start", {"kind": "approval"}), ("human_wait_end", {}))
    sent += [await talk.call(), await talk.ask("More")]
    assert [each.hint["priority"] for each in sent] == [{"level": 1, "reason": "background"}] * 3
    assert "X-Agent-Attended" not in sent[0].headers
    assert (await talk.copy().call(max_tokens=1)).level == 1
    assert (await world.talk().ask("Another task")).level == (1 if config else 3)
