"""Agent Hint v1.0 at level L1. V-numbers are its vectors, less their manage requests."""

import pytest

from tests.support.wire import Said, User, calls

V1 = (
    "eyJzZXNzaW9uIjp7InNlc3Npb25faWQiOiJzLTEiLCJjYWxsX2luZGV4IjoxLCJlcG9jaCI6MCwic3RhdGUiOiJzdGFydCJ9LCJwcmlvcml0"
    "eV9jb250cm9sIjp7InByaW9yaXR5Ijp7ImxldmVsIjozLCJyZWFzb24iOiJ1c2VyX3dhaXRpbmcifX0sImNhY2hlX2NvbnRyb2wiOnsidHlw"
    "ZSI6ImVwaGVtZXJhbCIsInR0bF9zIjo2MDAsIm1zZ19vZmZzZXQiOjJ9fQ"
)


@pytest.fixture
async def world(start):
    return await start(dialect="v1", cacheTtlRule="simple")


@pytest.fixture
def talk(world):
    return world.talk(system="You are a coding agent. " * 30, headers={"X-Agent-Session": "s-1"})


def brief(sent):
    session, cache = sent.hint["session"], sent.hint.get("cache_control")
    level = sent.hint["priority_control"]["priority"]["level"]
    return session["state"], *sent.counters, level, cache and f"{cache['ttl_s']}@{cache['msg_offset']}"


async def test_start_tool_result_and_new_input_v1_to_v3(world, talk):
    assert (await talk.ask("Fix it", calls())).headers["X-Agent-Hint"] == V1
    world.wait(60_000)
    assert brief(await talk.call()) == ("append", 2, 0, 1, "120@4")
    world.wait(1000)
    assert brief(await talk.ask("More")) == ("append", 3, 0, 3, "60@6")


async def test_a_session_first_seen_with_a_history_v4(talk):
    talk.history = [User("Earlier"), Said("An earlier reply")]
    assert brief(await talk.ask("Go on")) == ("append", 1, 0, 3, None)
    assert brief(await talk.ask("And on"))[-1] == "600@6"


async def test_nothing_is_sent_but_the_agents_own_calls_v5_v7(world, talk):
    await talk.ask("Fix it")
    await world.talk().ask("Another session")
    await world.event("session_end", session_id="s-1")
    world.wait(10**7)
    assert [
        set(each.hint) <= {"session", "priority_control", "cache_control"} for each in world.provider.received
    ] == [True] * 2


async def test_compaction_and_its_side_call_v6_v8(talk):
    await talk.ask("Fix it", calls())
    await talk.call(calls())
    summariser = talk.copy(system="You summarize a conversation.", tools=())
    assert (await summariser.ask("Begin.", Said("What was done so far."))).hint is None
    talk.history = [User("Summary: What was done so far.")]
    assert [brief(await talk.call(calls())) for _ in range(2)] == [
        ("append", 3, 1, 1, None),
        ("append", 4, 1, 1, "600@4"),
    ]


async def test_start_lasts_until_a_request_is_accepted_v9(talk):
    first, retry = await talk.ask("Fix it", 500), await talk.call(500)
    assert first.hint == retry.hint
    assert brief(await talk.ask("Try again"))[:3] == ("start", 2, 0)
    assert brief(await talk.ask("More"))[0] == "append"


@pytest.mark.parametrize(
    "change", [{"model": "other"}, {"tools": [{"type": "function", "function": {"name": "edit"}}]}]
)
async def test_a_new_model_or_tool_set_skips_the_cache_for_one_call_v10(talk, change):
    await talk.ask("Fix it")
    talk.body = lambda whole=talk.body: whole() | change
    assert [brief(await talk.ask(f"More {n}"))[-1] for n in range(2)] == [None, "600@6"]


@pytest.mark.parametrize(
    ("text", "cached"),
    [("a" * 508, False), ("a" * 509, True), ("中" * 127, False), ("中" * 128, True)],
    ids=range(4),
)
async def test_a_prefix_under_128_tokens_is_not_declared(world, text, cached):
    assert ("cache_control" in (await world.talk(system=None).ask(text)).hint) == cached


async def test_a_top_level_system_prompt_is_not_counted(talk):
    assert brief(await talk.copy(api="messages").ask("Fix it"))[-1] == "600@1"


async def test_a_fork_names_its_parent_and_a_sub_agent_does_not(world, talk):
    await talk.work(1)
    assert (await talk.copy(headers={"X-Agent-Session": "fork"}).ask("Another way")).parent == "s-1"
    assert (await world.send(headers={"X-Agent-Session": "k" * 256, "X-Agent-Parent-Session": "s-1"})).hint[
        "session"
    ] == {
        "session_id": "k" * 256,
        "call_index": 1,
        "epoch": 0,
        "state": "start",
    }
