"""An agent that has stopped without a word reaches `pause`, and then `suspend`."""

import pytest

from tests.support.provider import streaming
from tests.support.wire import Said, Tool, calls

HEADERS = {"X-Agent-Session": "s"}
WAITING, SUSPENDED = ("pause", "human_input"), ("suspend", "checkpoint")


async def fails(world):
    await world.talk(headers=HEADERS).ask("Fix it", 500)


async def is_cut(world):
    await world.talk(headers=HEADERS).ask("Fix it", streaming(b": working\n\n", "cut"))


async def is_only_opened(world):
    await world.event("session_start", session_id="s")


async def is_compacted(world):
    await world.talk(headers=HEADERS).ask("Fix it")
    for event in ("compaction_start", "compaction_end"):
        await world.event(event)


async def states_after(world, *waits_ms):
    return [world.wait(ms) or await world.state("s") for ms in waits_ms]


@pytest.mark.parametrize("last_sign_of_life", [fails, is_cut, is_only_opened, is_compacted])
async def test_a_running_session_that_makes_no_call_pauses(world, last_sign_of_life):
    await last_sign_of_life(world)
    assert await states_after(world, 29_999, 1, 89_999, 1) == [("running", None), WAITING, WAITING, SUSPENDED]


async def test_a_short_suspend_time_shortens_that_too(start):
    await fails(world := await start(suspendAfterMs=1000))
    assert await states_after(world, 1000, 1000) == [WAITING, SUSPENDED]


async def test_a_tool_wait_of_which_nothing_is_heard_pauses_later_and_still_teaches(start):
    world = await start(predictionMinSamples=1)
    talk = world.talk(headers=HEADERS)
    await talk.ask("Fix it", calls())
    assert await states_after(world, 179_999, 1, 90_000) == [("tool", "await_tool"), WAITING, SUSPENDED]
    sent = await talk.call()
    assert (sent.level, sent.hint["prediction"]["next_action"]["tools"][0]["expected_duration_s"]) == (2, 270)


async def test_a_tool_that_is_declared_to_run_may_take_its_time(world):
    await world.talk(headers=HEADERS).ask("Fix it", Said(tools=(Tool(id="a"),)))
    await world.event("tool_start", call_id="a")
    assert await states_after(world, 3_000_000) == [("tool", "await_tool")]


async def test_so_may_a_sub_agent(world):
    await world.talk(headers=HEADERS).ask("Fix it", calls("task"))
    child = world.talk(headers={"X-Agent-Session": "kid", "X-Agent-Parent-Session": "s"})
    for number in range(5):
        await child.ask(f"Part {number}")
        assert await states_after(world, 100_000) == [("tool", "await_tool")]


async def test_both_can_be_switched_off(start):
    world = await start(pauseAfterMs=0, toolPauseAfterMs=0)
    await fails(world)
    assert await states_after(world, 3_000_000) == [("running", None)]
    await world.talk(headers=HEADERS).ask("Fix it", calls())
    assert await states_after(world, 3_000_000) == [("tool", "await_tool")]
