"""What raises the epoch, and what agents change without raising it."""

import json
from dataclasses import replace

import pytest

from tests.matching.texts import TASK, paragraphs
from tests.support import wire
from tests.support.direct import Direct
from tests.support.wire import Result, Said, Tool, User, calls


@pytest.mark.parametrize(
    "reminder", ["<system-reminder>Be brief, {}.</system-reminder>", "\n\nRules: be brief, {}."]
)
async def test_a_reminder_that_rides_on_the_last_message_is_no_rewrite(world, api, reminder):
    talk, sent = world.talk(api=api), []
    for number in range(4):
        sent.append(await talk.ask(f"Question number {number}" + reminder.format(number), Said("Fine.")))
        talk.history[-2] = User(f"Question number {number}")
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (sent[0].id, (n, 0), 3) for n in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize("place", [0, 10_000])
async def test_a_context_message_that_comes_and_goes_is_no_rewrite(world, place):
    talk, sent = world.talk(history=[User("Fix the parser")]), []
    for number in range(5):
        note = User(f"<environment_details>It is {number} o'clock</environment_details>")
        if number != 2:
            talk.history.insert(place, note)
        sent.append(await talk.call(calls()))
        talk.history = [entry for entry in talk.history if entry != note]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in range(1, 6)]
    assert [each.level for each in sent] == [3, 2, 2, 2, 2]


async def test_a_tool_result_is_the_same_however_it_is_escaped_or_wrapped(world):
    talk, output = world.talk(), 'src/é.py\t"x"\n'
    await talk.ask("Fix it", calls(), result=output)
    reminded = f"{output}\n\n<system-reminder>Careful.</system-reminder>\n"
    for number, (content, escaped) in enumerate(
        [(output, False), (output, True), ([{"text": output}], False), (reminded, False), ("other", False)], 2
    ):
        body = talk.body()
        body["messages"][3]["content"] = content
        text = json.dumps(body, ensure_ascii=escaped)
        sent = await world.send((text.replace("/", "\\/") if escaped else text).encode(), said := calls())
        talk.history += [said, Result(said.tools[0].id)]
        assert sent.counters == (number, int(content == "other"))


async def test_a_sliding_window_raises_the_epoch_at_each_slide(world, api):
    """`shared_history`: LangChain's sliding window."""
    talk, sent = world.talk(api=api, history=[User("Fix the parser")]), []
    for number in range(6):
        talk.history = talk.history[-4:]
        sent.append(await talk.call(calls(), result=f"result {number}"))
    assert [each.counters for each in sent] == [(1, 0), (2, 0), (3, 1), (4, 2), (5, 3), (6, 4)]
    assert [(each.id, each.level) for each in sent[1:]] == [(sent[0].id, 2)] * 5


async def test_clearing_an_old_tool_result_raises_the_epoch_once(world, api):
    talk = world.talk(api=api)
    first = await talk.work(3)
    talk.history[2] = replace(talk.history[2], text="[cleared]")
    sent = [await talk.ask("More", calls()), await talk.call()]
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (first.id, (5, 1), 3),
        (first.id, (6, 1), 2),
    ]


async def test_trimming_the_last_result_after_an_overflow_raises_the_epoch(world):
    talk = world.talk()
    first = await talk.ask("Fix it", calls(), result="A very long listing")
    await talk.call(400)
    talk.history[-1] = replace(talk.history[-1], text="[trimmed]")
    assert ((sent := await talk.call()).id, sent.counters) == (first.id, (3, 1))


async def test_eliding_an_old_text_observation_raises_the_epoch(world):
    talk = world.talk(tools=())
    for text in ("Fix it", "Observation: a long listing", "Observation: another"):
        first = await talk.ask(text)
    talk.history[2] = User("Old output omitted")
    assert ((sent := await talk.ask("Observation: a third")).id, sent.counters) == (first.id, (4, 1))


async def test_a_window_under_a_changing_system_prompt_keeps_the_session(world):
    talk, sent = world.talk(tools=()), []
    for number in range(6):
        talk.history, talk.system = talk.history[-4:], f"It is {number} o'clock."
        sent.append(await talk.ask(f"Question {number}"))
    assert [(each.id, each.counters[0]) for each in sent] == [(sent[0].id, n) for n in range(1, 7)]


async def test_a_call_id_that_gains_its_item_id_is_no_rewrite(world):
    talk = world.talk()
    await talk.work(1)
    [tool] = talk.history[1].tools
    talk.history[1] = Said(tools=(replace(tool, id=f"{tool.id}_fc_1"),))
    assert (await talk.ask("Go on")).counters == (3, 0)


async def test_a_window_over_rewritten_call_ids_keeps_the_session(world):
    talk, sent = world.talk(history=[User(TASK)]), []
    for number in range(5):
        talk.history = talk.history[-4:]
        sent.append(await talk.call(calls(), result=f"row {number}"))
        [tool] = talk.history[-2].tools
        talk.history[-2] = Said(tools=(replace(tool, id=tool.id.replace("_", "")),))
    assert [(each.id, each.counters) for each in sent] == [
        (sent[0].id, (n + 1, max(0, n - 1))) for n in range(5)
    ]


async def test_a_window_that_keeps_only_the_last_tool_call_keeps_the_session(world):
    talk, sent = world.talk(history=[User(TASK)]), []
    for number in range(4):
        talk.history = talk.history[-2:]
        sent.append(await talk.call(calls(), result=f"row {number}"))
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n + 1, n)) for n in range(4)]


@pytest.mark.parametrize(
    ("reply", "kept", "system", "same"),
    [
        (Said("OK"), 1, "A", False),
        (Said("OK"), 2, "A", True),
        (Said("OK"), 2, "B", False),
        (Said("OK"), 3, "B", True),
        (Said("OK", (Tool(),)), 1, "B", True),
    ],
)
async def test_the_less_a_window_keeps_the_more_else_must_agree(world, reply, kept, system, same):
    talk = world.talk(system="A")
    await talk.work(1)
    first = await talk.ask("Yes", reply)
    talk.history, talk.system = talk.history[-kept - len(reply.tools) :], system
    assert ((await talk.ask("Next")).id == first.id) is same


async def test_a_history_that_a_handoff_has_folded_into_one_message_may_unfold_again(world):
    """`handoff`: `nest_handoff_history` of the OpenAI Agents SDK 0.30.0 (handoffs/history.py)."""
    talk = world.talk(history=[User(TASK)])
    await talk.call(calls())
    first = await talk.call(calls("transfer_to_expert"))
    expert = world.talk(system="You are the expert.", history=[Said(f"So far: {talk.history}")])
    assert ((sent := await expert.call()).id, sent.counters, sent.level) == (first.id, (3, 1), 2)
    expert.history[:1] = talk.history
    assert ((sent := await expert.ask("Thanks")).id, sent.counters) == (first.id, (4, 1))


async def test_a_persons_message_that_goes_from_between_two_replies_is_a_rewrite(world):
    talk = world.talk(tools=())
    for number in range(3):
        await talk.ask(f"Question {number}")
    del talk.history[2]
    assert (await talk.ask("More")).counters == (4, 1)


async def test_a_reply_that_the_agent_made_up_may_go(world):
    talk = world.talk(tools=(), history=[User("Here are the files"), Said("Ok.")])
    await talk.ask(TASK)
    del talk.history[:2]
    talk.history[:0] = [User("Here are other files"), Said("Noted.")]
    assert (await talk.ask("More")).counters == (2, 0)


async def test_a_first_reply_after_a_window_has_slid_past_a_greeting_is_a_rewrite(world):
    talk = world.talk(headers={"X-Agent-Session": "s"}, history=[User("Hello"), Said("Welcome.")])
    await talk.ask(TASK)
    del talk.history[:2]
    assert (await talk.ask("More")).counters == (2, 1)


async def test_a_shorter_history_after_a_refusal_is_a_rewrite(world):
    talk = world.talk()
    await talk.work(3)
    talk.history.pop()
    first = await talk.call(calls(), result="Far too long")
    await talk.call(400)
    talk.history = [*talk.history[:1], *talk.history[3:]]
    assert ((sent := await talk.call()).id, sent.counters[1]) == (first.id, 1)


async def test_another_history_during_an_open_call_raises_no_epoch(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(1)
    await world.begin(talk.body(), wire.PATHS["chat"], talk.headers)
    assert (await talk.copy(keep=0).ask("Something else")).counters[1] == 0


@pytest.mark.parametrize("window", [None, 4])
async def test_calls_that_the_store_missed_are_counted_from_the_history(world, window):
    talk = world.talk(history=[User(TASK)])
    first = await talk.call(calls())
    stored = world.tracker.registry.get(first.id)
    await talk.call(calls())
    if window:
        stored = world.tracker.registry.get(first.id)
        await talk.call(calls())
        talk.history = talk.history[-window:]
    talk.world = Direct()
    talk.world.tracker.registry.restore(stored)
    assert ((sent := await talk.call()).id, sent.counters) == (first.id, (4, 2) if window else (3, 0))


async def test_a_made_up_exchange_between_two_real_ones_may_go(world):
    talk = world.talk(tools=())
    await talk.ask(TASK)
    talk.history += [User("Here are the files"), Said("Ok.")]
    await talk.ask("Mend it")
    del talk.history[2:4]
    talk.history[2] = User("Mend it, please")
    assert (await talk.ask("More")).counters == (3, 0)


async def test_a_failed_call_whose_last_result_is_cut_with_the_head_is_a_rewrite(world):
    talk = world.talk(history=[User(TASK)])
    for number in range(3):
        await talk.call(calls(), result=f"Listing {number}")
    first = await talk.call(400)
    talk.history = [User(TASK), talk.history[-2], replace(talk.history[-1], text="[cut]")]
    assert ((sent := await talk.call()).id, sent.counters) == (first.id, (5, 1))


@pytest.mark.parametrize(("kept", "epoch"), [([1, 2], 0), ([3, 4], 1), ([1, 2, 5], 1)])
async def test_under_a_declared_id_keeping_only_the_first_steps_is_going_back(world, kept, epoch):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.work(4)
    talk.history = [User(f"{TASK}!"), *[talk.history[at] for at in kept]]
    assert (await talk.ask("Another way")).counters == (6, epoch)


async def test_a_window_that_slides_over_an_agents_long_messages_is_no_detour(world):
    talk, sent = world.talk(), []
    for number in range(5):
        talk.history = talk.history[-4:]
        sent.append(await talk.ask(paragraphs(12, number)))
    assert [(each.id, each.counters[0]) for each in sent] == [(sent[0].id, n) for n in range(1, 6)]


async def test_eliding_old_output_after_a_long_one_is_no_detour(world):
    talk = world.talk(tools=(), headers={"X-Agent-Session": "s"})
    for text in (TASK, "A listing", "Another listing", paragraphs(20)):
        await talk.ask(text)
    talk.history[2] = User("Old output omitted")
    assert (await talk.ask("A third listing")).counters == (5, 1)


@pytest.mark.parametrize(("kept_from", "epoch"), [(0, 0), (3, 1)])
async def test_results_that_come_back_wrapped_in_json_are_not_lost(world, kept_from, epoch):
    """VoltAgent 2.10 sends a result plainly within its turn, and in its stored form afterwards."""
    talk = world.talk()
    first = await talk.work(2)
    for at in (2, 4):
        talk.history[at] = replace(
            talk.history[at], text=json.dumps({"stored": talk.history[at].text}, indent=1)
        )
    del talk.history[1:kept_from]
    assert ((sent := await talk.ask("More")).id, sent.counters) == (first.id, (4, epoch))
