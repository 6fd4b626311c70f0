"""Many sessions that are much alike."""

import hashlib
from dataclasses import replace

import pytest

from tests.matching.texts import TASK
from tests.support import wire
from tests.support.wire import Said, Tool, User, calls


async def test_identical_rollouts_are_told_apart_by_their_replies(world, api):
    """`reply_returned`: every agent's ordinary call, here as in rollouts of the OpenAI Agents SDK."""
    talks = [world.talk(api=api) for _ in range(20)]
    ids = [(await talk.ask("Same task", calls())).id for talk in talks]
    assert len(set(ids)) == 20
    assert [(await talk.call(calls())).id for talk in reversed(talks)] == ids[::-1]


async def test_rollouts_with_equal_replies_each_keep_one_id(served):
    talks = [served.talk(tools=()) for _ in range(3)]
    for number, text in enumerate(["Start", "<returncode>0</returncode>", "<returncode>1</returncode>"], 1):
        sent = [await talk.ask(text, Said("Next step.")) for talk in talks]
        assert [each.counters for each in sent] == [(number, 0)] * 3
        assert len({each.id for each in sent}) == 3
    assert (await served.get())["session_count"] == 3


async def test_a_window_over_plain_chat_with_equal_replies_keeps_each_session(world):
    talks, ids = [world.talk(tools=()) for _ in range(20)], []
    for number in range(5):
        for which, talk in enumerate(talks):
            talk.history = talk.history[-4:]
            sent = await talk.ask(f"Question {number} of talk {which}", Said("OK"))
            ids += [sent.id] * (number == 0)
            assert (sent.id, sent.counters, sent.level) == (ids[which], (number + 1, max(0, number - 2)), 3)


async def test_chats_that_open_with_the_same_greeting_are_separate(world):
    talks = [world.talk(history=[Said("Hi, how can I help?")]) for _ in range(3)]
    ids = [(await talk.ask("I want a refund")).id for talk in talks]
    assert len(set(ids)) == 3
    assert [((sent := await talk.ask("Thanks")).id, sent.counters) for talk in talks] == [
        (each, (2, 0)) for each in ids
    ]


async def test_rollouts_whose_replies_come_back_with_an_addition_keep_their_ids(world):
    """`reply_edited`: smolagents 1.26.0 adds the closing tag that ended its reply (agents.py)."""
    talks = [world.talk(tools=()) for _ in range(3)]
    ids = [
        (await talk.ask("Same task for all", Said(f"I will look at it.\nls {n}"))).id
        for n, talk in enumerate(talks)
    ]
    for talk in talks:
        talk.history[-1] = Said(f"{talk.history[-1].text}\nCalling tools: bash")
    assert [(await talk.ask("Observation: ok")).id for talk in talks] == ids


@pytest.mark.parametrize("differing", ["system", "tools"])
@pytest.mark.parametrize("window", [None, 3])
async def test_a_thousand_agents_that_differ_only_in_their_instructions_keep_their_ids(
    world, differing, window
):
    own = {"system": "You are agent {}.".format, "tools": lambda number: (f"tool_{number}",)}[differing]
    talks, ids = [world.talk(**{differing: own(number)}) for number in range(1000)], []
    for number in range(1, 4):
        for talk in talks:
            talk.history = talk.history[-window:] if window else talk.history
        sent = [await talk.ask(f"This is question {number}", Said(f"Answer {number}")) for talk in talks]
        ids = ids or [each.id for each in sent]
        assert [(each.id, each.counters[0], each.parent) for each in sent] == [(i, number, None) for i in ids]
    assert len(set(ids)) == 1000


RESPELLINGS = {
    "without punctuation": lambda call_id: call_id.replace("_", ""),
    "cut short": lambda call_id: call_id[:9],
    "hashed": lambda call_id: hashlib.sha1(call_id.encode()).hexdigest(),
}


def respell(talk, spelling):
    [tool] = talk.history[-2].tools
    talk.history[-2] = replace(talk.history[-2], tools=(replace(tool, id=RESPELLINGS[spelling](tool.id)),))


@pytest.mark.parametrize("spelling", RESPELLINGS)
@pytest.mark.parametrize("differing", ["name", "arguments", "text"])
async def test_rollouts_whose_call_ids_are_rewritten_are_told_apart_by_their_calls(
    world, api, spelling, differing
):
    def reply(number):
        tool = Tool(
            f"tool_{number}" if differing == "name" else "bash", {"n": number * (differing == "arguments")}
        )
        return Said(f"Step {number * (differing == 'text')}", (tool,))

    talks, ids = [world.talk(api=api, history=[User(TASK)]) for _ in range(10)], []
    for index in (1, 2, 3):
        sent = [await talk.call(reply(number)) for number, talk in enumerate(talks)]
        ids = ids or [each.id for each in sent]
        assert [(each.id, each.counters) for each in sent] == [(each, (index, 0)) for each in ids]
        for talk in talks:
            respell(talk, spelling)


async def test_rewritten_ids_are_found_before_a_prefill(world):
    talks = [world.talk() for _ in range(10)]
    ids = [(await talk.ask(TASK, Said(tools=(Tool(arguments={"n": n}),)))).id for n, talk in enumerate(talks)]
    for talk in talks:
        respell(talk, "hashed")
        talk.history.append(Said("{"))
    assert [(await talk.call()).id for talk in talks] == ids


async def test_a_fork_does_not_take_a_rollout_that_made_the_same_call(world):
    talk, twin = world.talk(), world.talk()
    parent = await talk.work(2)
    await twin.ask(TASK, calls())
    assert (await talk.copy(keep=3).ask("Another way")).parent == parent.id


@pytest.mark.parametrize(("count", "edited"), [(12, False), (3, True)])
async def test_replies_with_one_id_and_other_arguments_are_told_apart(world, api, count, edited):
    talks = [world.talk(api=api) for _ in range(count)]
    replies = [Said(tools=(Tool(arguments={"n": n}, id="call_one_id_for_every_run"),)) for n in range(count)]
    ids = [
        (await talk.ask(TASK, reply, result=wire.fresh_id())).id
        for talk, reply in zip(talks, replies, strict=True)
    ]
    await world.talk(api=api).ask(TASK, Said(tools=(Tool(arguments={"n": 0}),)))
    for talk in talks:
        talk.history[:0] = [User("<context>Tuesday</context>")] * edited
    assert [(await talk.call()).id for talk in talks] == ids


async def test_a_window_keeps_its_session_when_a_twin_is_one_step_ahead(world):
    async def step(talk, number):
        talk.history = talk.history[-8:]
        return await talk.ask(f"Observation: {number}", Said(f"Step {number}"))

    talk, twin = world.talk(tools=()), world.talk(tools=())
    first = [await step(talk, number) for number in range(6)][-1]
    for number in range(7):
        await step(twin if number else (twin := world.talk(tools=(), system="Another.")), number)
    assert (await step(talk, 6)).id == first.id


@pytest.mark.parametrize("tag", ["think", "seed:think"])
@pytest.mark.parametrize("tools", [0, 1])
async def test_a_reply_may_come_back_without_reasoning_that_had_only_a_closing_tag(world, tag, tools):
    talks, sent = [world.talk() for _ in range(3)], []
    for _ in range(3):
        for number, talk in enumerate(talks):
            answer = Said(f"It is {number}.", (Tool(id="call_0"),) * tools)
            sent.append(await talk.ask(TASK, replace(answer, text=f"Let me see.\n</{tag}>\n{answer.text}")))
            talk.history[-1 - tools] = answer
    assert [(each.id, each.counters) for each in sent] == [
        (first.id, (index, 0)) for index in (1, 2, 3) for first in sent[:3]
    ]


async def test_a_reply_that_is_nobodys_takes_neither_of_two_runs(world):
    ids = [(await world.talk().ask(TASK)).id for _ in range(2)]
    assert (await world.talk(history=[User(TASK), Said("Reworded")]).ask("More")).id not in ids
