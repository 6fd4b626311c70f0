"""Matching writes nothing, and a change takes effect wholly or not at all."""

import pytest

from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.registry import StaleChange
from tests.support.direct import Direct
from tests.support.wire import Said, Tool, calls
from tests.support.world import JSON

KEY = "sk-canary"
GARBLED = f'bash({{"command":"export KEY={KEY}"}})'


@pytest.mark.parametrize("earlier_calls", [0, 2])
async def test_a_failure_halfway_leaves_no_trace(start, monkeypatch, earlier_calls):
    def broken(*_):
        raise RuntimeError

    def state():
        return (
            list(tracker.registry.newest_first()),
            len(tracker.sessions.index),
            repr([each.series for each in tracker.statistics.values()]),
        )

    world = await start(faults_expected=True)
    talk, tracker = world.talk(), world.proxy.tracker
    for number in range(earlier_calls):
        await talk.ask(f"Question {number}", calls())
    before = state()
    monkeypatch.setattr("agenthint_proxy.sessions.status.Status.cleared", broken)  # the last step of a call
    assert (await talk.ask("One more")).hint is None
    assert state() == before


async def test_a_change_to_an_outdated_version_is_refused():
    world = Direct()
    talk, registry = world.talk(headers={"X-Agent-Session": "s"}), world.tracker.registry
    await talk.ask("Fix it")
    read = registry.get("s")
    await talk.ask("Go on")
    with pytest.raises(StaleChange):
        registry.commit(Change(read))
    with pytest.raises(AttributeError):
        read.epoch = 1
    assert registry.get("s").call_index == 2


async def test_a_name_or_id_that_is_not_shaped_like_one_is_not_kept(start):
    world = await start(predictionMinSamples=1)
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask(
        "Fix it", Said(tools=(Tool(GARBLED, id=GARBLED), Tool("mcp__wiki.find-page", id="fn.x:0")))
    )
    await world.event("tool_start", name=f"echo {KEY}", call_id=f"id {KEY}")
    hook = {
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "tool_name": GARBLED,
        "tool_use_id": f"{KEY} 2",
    }
    async with world.post(hook, "/agenthint/hooks/codex", JSON):
        shown = [await world.session("s")]
    assert {tool["name"] for tool in shown[0]["tools"]} == {"unknown", "mcp__wiki.find-page"}
    assert "fn.x:0" in [tool["call_id"] for tool in shown[0]["tools"]]

    await world.event("tool_end", call_id=f"id {KEY}")  # it still pairs with its start
    assert len((await world.session("s"))["tools"]) == len(shown[0]["tools"]) - 1
    shown += [(await talk.call(Said(tools=(Tool(GARBLED, id=GARBLED),)))).hint, await world.get()]
    await world.stop()
    shown += [path.read_bytes() for path in world.store_path.parent.iterdir()]
    assert KEY not in str(shown)
