"""What an agent does after a slow tool, on a slow machine, or when its person comes back."""

import pytest

from tests.matching.texts import LONG_ORDER, SUMMARY, TASK, paragraphs, transcript
from tests.support.wire import Said, calls

A_WHILE = 30_000
HELPER = {"system": "You summarise conversations.", "tools": ()}


@pytest.mark.parametrize(("wait", "stays"), [(A_WHILE, True), (900_000, False)])
async def test_a_handoff_may_wait_for_a_slow_tool(world, wait, stays):
    first = await world.talk().ask(TASK, calls("bash", "transfer_to_expert"))
    world.wait(wait)
    assert (
        (await world.talk(system="You are the expert.", tools=("edit",)).ask(TASK)).id == first.id
    ) == stays


async def test_a_handoff_between_agents_with_the_same_tools_is_retold_at_once(world):
    """Google ADK gives every agent one `transfer_to_agent`."""
    talk = world.talk()
    first = await talk.ask(TASK, calls("transfer_to_agent"))
    assert (await talk.copy(keep=1, system="You are the expert.").ask("It was passed to you.")).id == first.id


@pytest.mark.parametrize(("wait", "stays"), [(A_WHILE, True), (900_000, False)])
async def test_a_sessions_own_summary_may_come_back_late_in_its_system_prompt(world, wait, stays):
    """nanobot compacts on command, and the next request waits for the person."""
    talk = world.talk()
    last = await talk.work(2)
    await world.talk(system="Write a title for this conversation.", tools=()).ask(TASK)
    await talk.copy().ask(LONG_ORDER, Said(SUMMARY))
    world.wait(wait)
    sent = await world.talk(system=f"{talk.system}\n{SUMMARY}").ask("What is left?")
    assert (sent.id == last.id, sent.counters, sent.level) == (stays, (4, 1) if stays else (1, 0), 3)


async def test_a_helpers_summary_may_come_back_late_beside_an_exchange_that_was_kept(world):
    talk = world.talk()
    last = await talk.work(2)
    await world.talk(**HELPER).ask(transcript(talk.history), Said(SUMMARY))
    world.wait(A_WHILE)
    sent = await talk.copy(history=talk.history[-3:], system=f"{talk.system}\n{SUMMARY}").ask("What is left?")
    assert (sent.id, sent.counters) == (last.id, (4, 1))


async def test_a_late_step_of_a_compaction_has_the_summary_as_the_models_reply(world):
    """Terminus 2 brings a helper's questions back to the call that wrote the summary."""
    talk, questions = world.talk(tools=()), paragraphs(3, "what is open")
    last = await talk.ask(TASK)
    await (writer := talk.copy()).ask(LONG_ORDER, Said(SUMMARY))
    await world.talk(**HELPER).ask(transcript(talk.history), Said(questions))
    world.wait(A_WHILE)
    assert ((sent := await writer.ask(questions)).id, sent.level) == (last.id, 1)


@pytest.mark.parametrize("tools", [(), ("bash",)])
async def test_a_running_summary_in_the_system_prompt_stands_beside_the_last_exchange(world, tools):
    """The call for it looks like a person's, and shows as a detour."""
    talk = world.talk(tools=tools)
    await talk.ask(TASK)
    last = await talk.ask("Is there more to it?")
    await talk.copy(tools=()).ask("Sum up this chat in a short summary.", Said(SUMMARY))
    world.wait(A_WHILE)
    talk = talk.copy(history=talk.history[-2:], system=f"Summary of the chat so far: {SUMMARY}")
    sent = [await talk.ask("What is left?"), await talk.ask("Thank you")]
    assert [(each.id, each.counters, each.level) for each in sent] == [(last.id, (at, 1), 3) for at in (4, 5)]
