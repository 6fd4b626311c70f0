"""What each agent's own headers add to inference."""

import json

import pytest

from tests.support.wire import Said, calls


def codex(thread, **metadata):
    return {"thread-id": thread, "x-codex-turn-metadata": json.dumps({"request_kind": "turn", **metadata})}


@pytest.mark.parametrize(
    ("name", "headers"),
    [
        ("mistral-vibe", {"User-Agent": "Mistral-Vibe/3.2.10", "x-affinity": "s"}),
        ("mistral-vibe", {"User-Agent": "mistral-client-python/Mistral-Vibe/3.2.10", "x-affinity": "s"}),
        ("mastra", {"x-thread-id": "s"}),
    ],
)
async def test_the_agents_own_id_is_the_sessions(world, name, headers):
    talk = world.talk(headers=headers)
    first, second = await talk.ask("Fix it"), await talk.ask("Thanks")
    assert (first.id, second.id, second.counters) == ("s", "s", (2, 0))
    assert second.hint["session"]["agent_type"] == name


async def test_a_sub_agent_of_mistral_vibe_does_not_take_the_id_that_it_shares(world):
    headers = {"User-Agent": "Mistral-Vibe/3.2.10", "x-affinity": "s"}
    talk = world.talk(headers=headers)
    await talk.ask("Fix it", calls("task"))
    child = await world.talk(headers=headers, system="You explore.", tools=("grep",)).ask("Look around")
    assert (child.id != "s", (await talk.call()).counters) == (True, (2, 0))


@pytest.mark.parametrize("source", ["thread_title", "system", "memory_consolidation"])
async def test_a_throwaway_thread_of_codex_is_a_side_call_and_no_session(world, source):
    await world.talk(headers=codex("s", thread_source="user")).ask("Fix the parser")
    side = await world.talk(headers=codex("other", thread_source=source), tools=()).ask("Name it briefly")
    assert side.hint is None or side.level == 1
    assert [each["session_id"] for each in (await world.get())["sessions"]] == ["s"]


async def test_copilots_compaction_is_a_side_call_whatever_its_words(world):
    talk = world.talk(headers={"x-initiator": "user", "x-interaction-type": "conversation-user"})
    first = await talk.ask("Fix the parser")
    headers = {"x-initiator": "agent", "x-interaction-type": "conversation-compaction"}
    side = await talk.copy(headers=headers).ask("Fasse alles zusammen", Said("It was fixed."))
    assert (side.id, side.level, side.counters) == (first.id, 1, (1, 0))
    assert first.hint["session"]["agent_type"] == "copilot"


async def test_claude_codes_main_class_keeps_the_id_through_a_rewind_to_the_start(world):
    headers = {"X-Claude-Code-Session-Id": "s", "x-claude-code-request-class": "main"}
    await world.talk(headers=headers).ask("Fix it", calls())
    again = await world.talk(headers=headers, system="You plan.", tools=("read",)).ask("Plan it first")
    assert again.id == "s"


@pytest.mark.parametrize(
    ("other_id", "its_reply", "parent"),
    [("chat", calls("agent-scout"), "chat"), ("chat", Said("Done."), None), ("other", calls(), None)],
)
async def test_a_mastra_thread_has_a_parent_only_if_that_is_waiting_on_a_tool(
    world, other_id, its_reply, parent
):
    await world.talk(headers={"x-thread-id": other_id}).ask("Fix it", its_reply)
    headers = {"x-thread-id": "chat-0b9e4c1a-7d52-4f38-9a6e-3c1f5d8e2b47"}
    first = await world.talk(headers=headers, system="You explore.", tools=("grep",)).ask("Look around")
    assert (first.id, first.parent) == (headers["x-thread-id"], parent)


async def test_copilot_says_which_calls_a_person_caused(world):
    talk = world.talk(headers={"x-initiator": "user"})
    levels = [(await talk.ask("Fix the parser")).level]
    for initiator, text in (("agent", "Now check the lexer too"), ("user", "Observation: it is slow")):
        talk.headers = {"x-initiator": initiator}
        levels.append((await talk.ask(text)).level)
    assert levels == [3, 2, 3]
