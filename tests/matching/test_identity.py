"""Conversations that send no id, recognised from their history."""

import json

import pytest

from agenthint_proxy.facts.event import Event
from agenthint_proxy.matching.events import sessions_for
from tests.matching.texts import TASK
from tests.support import wire
from tests.support.direct import Direct
from tests.support.provider import streaming
from tests.support.wire import Result, Said, Tool, User, calls


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_keeps_its_id_and_counts_its_calls(served, api, stream):
    talk = served.talk(api=api, stream=stream)
    sent = [await talk.ask("Fix it", calls("bash", "read")), await talk.call(), await talk.ask("Thanks")]
    assert [each.counters for each in sent] == [(1, 0), (2, 0), (3, 0)]
    assert [each.level for each in sent] == [3, 2, 3]
    assert {each.id for each in sent} == {sent[0].response.headers["X-Agent-Session"]}
    shown = await served.session(sent[0].id)
    assert [call["evidence"] for call in shown["calls"]] == [
        "new_history",
        "reply_returned",
        "reply_returned",
    ]
    assert shown["calls"][0]["tokens"] == {
        "input": 100,
        "output": 7,
        "cached": 60,
        "cache_written": None,
        "cached_share": 0.6,
    }


async def test_inferred_ids_are_not_derived_from_content(start, tmp_path, monkeypatch):
    first = await (await start()).send()
    monkeypatch.setenv("AGENTHINT_STATE_DIR", str(tmp_path / "other"))
    assert (await (await start()).send()).id != first.id


async def test_a_shared_system_prompt_and_reply_do_not_merge_conversations(world):
    one = await world.talk().ask("First question here", Said("OK"))
    other = await world.talk(history=[User("Another question here"), Said("OK")]).ask("Go on")
    assert (other.id != one.id, other.counters, other.parent) == (True, (1, 0), None)


@pytest.mark.parametrize("tools", [(), ("bash",)])
async def test_the_same_question_under_two_system_prompts_is_two_conversations(world, tools):
    sent = [
        await world.talk(system=each, tools=tools).ask("Find the bug in the parser", calls()) for each in "AB"
    ]
    assert (sent[0].id != sent[1].id, sent[1].level) == (True, 3)


@pytest.mark.parametrize("call_id", ["functions.bash:0", "call_0", "", "call_the_same_long_id_every_time"])
async def test_repeated_or_empty_tool_call_ids_link_nothing(world, call_id):
    step = Said(tools=(Tool(id=call_id),))
    talks = [world.talk(history=[User(f"Task number {n}")]) for n in range(3)]
    ids = [(await talk.call(step)).id for talk in talks]
    for number in (2, 3):
        sent = [await talk.call(step) for talk in talks]
        assert [(each.id, each.counters) for each in sent] == [(each, (number, 0)) for each in ids]
    stranger = await world.talk(history=[User("Unseen task"), *talks[0].history[1:]]).call()
    assert stranger.id not in ids
    assert stranger.parent is None


@pytest.mark.parametrize("failure", [500, 429, streaming(b'data: {"choices":[]}\n\n', "cut")])
async def test_a_retry_repeats_the_call_index_and_priority(served, api, failure):
    """`same_request`: Pi and the OpenAI SDKs send a failed request again."""
    talk = served.talk(api=api)
    sent = [await talk.ask("Fix it", failure), await talk.call(calls())]
    sent += [await talk.call(failure), await talk.call(failure), await talk.call(), await talk.ask("More")]
    assert [(each.counters[0], each.level) for each in sent] == [
        (1, 3),
        (1, 3),
        (2, 2),
        (2, 2),
        (2, 2),
        (3, 3),
    ]
    assert len({each.id for each in sent}) == 1


async def test_a_changed_system_prompt_model_or_tool_set_keeps_the_session(world, api):
    talk = world.talk(api=api)
    first = await talk.ask("Fix it", calls("transfer_to_expert"))
    talk.system, talk.tools = "You are the expert.", ("edit",)
    handed_off = await talk.call()
    talk.system = "It is now Tuesday."
    resumed = await talk.ask("Fix the memory leak in the title bar", model="another")
    assert [(each.id, each.counters) for each in (handed_off, resumed)] == [
        (first.id, (2, 0)),
        (first.id, (3, 0)),
    ]


async def test_cache_markers_array_content_reasoning_and_spacing_are_ignored(served):
    talk = served.talk()
    first = await talk.ask("Fix it", Said("Looking.", (Tool(id="call_1", arguments={"a": "é", "b": 2}),)))
    body = talk.body()
    for message in body["messages"]:
        message["content"] = [
            {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
        ]
    body["messages"][2] |= {"reasoning_content": "Hmm."}
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{ "b":2, "a":"é" }'
    second = await served.send(json.dumps(body, indent=3, sort_keys=True).encode())
    assert (second.id, second.counters) == (first.id, (2, 0))
    assert (await served.session(first.id))["calls"][1]["evidence"] == "reply_returned"


async def test_a_conversation_may_move_between_apis(world):
    talk = world.talk()
    first = await talk.work(1)
    for number, talk.api in enumerate(("messages", "responses"), 3):
        assert ((sent := await talk.ask("And now?")).id, sent.counters) == (first.id, (number, 0))


async def test_a_reply_that_the_agent_rewords_or_drops_keeps_the_session(world):
    """`request_returned`: mini-swe-agent 2.4.6 drops a reply that it cannot parse (agents/default.py)."""
    talk = world.talk()
    first = await talk.ask("Fix it")
    talk.history[-1] = Said("A tidied version of the reply")
    reworded = await talk.ask("Go on")
    talk.history.pop()
    dropped = await talk.ask("Format error: give exactly one action")
    assert [(each.id, each.counters) for each in (reworded, dropped)] == [
        (first.id, (2, 0)),
        (first.id, (3, 0)),
    ]
    assert dropped.level == 2


async def test_a_prefilled_reply_is_no_part_of_the_history(world):
    talk, sent = world.talk(api="messages"), []
    for number in range(3):
        talk.history += [User(f"Question {number}"), Said("{")]
        sent.append(await talk.call(Said(f'"answer": {number}}}')))
        talk.history[-2:] = [Said(f'{{"answer": {number}}}')]
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (sent[0].id, (n, 0), 3) for n in (1, 2, 3)
    ]


async def test_a_trimmed_reply_after_a_reworded_question_keeps_the_session(world):
    talk = world.talk(tools=())
    first = await talk.ask(
        "List the files in this project\nTools: bash", Said("I should list the files.\nbash ls")
    )
    talk.history = [User("List the files in this project"), Said("I should list the files.")]
    assert ((sent := await talk.ask("Observation: ok")).id, sent.counters) == (first.id, (2, 0))


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s-1"}])
async def test_a_handoff_that_filters_the_history_stays_in_its_session(world, headers):
    talk = world.talk(headers=headers, history=[User("List the files in this project")])
    await talk.call(calls())
    first = await talk.call(calls("transfer_to_expert"))
    expert = talk.copy(keep=1, system="You are the expert.", tools=("edit",))
    sent = await expert.ask("For context: the front desk listed them")
    assert (sent.id, sent.counters[0], sent.level) == (first.id, 3, 2)


async def test_a_failed_first_request_is_retried_only_while_its_agent_may_be_waiting(world):
    failed = await world.talk().ask("One task", 500)
    world.wait(600_000)
    assert (await world.talk().ask("One task")).id != failed.id
    failed = await world.talk().ask("Another task", 500)
    await world.declare("session_end", failed.id)
    assert (await world.talk().ask("Another task")).id != failed.id


async def test_a_failed_later_request_is_retried_at_any_time_and_under_any_system_prompt(world):
    talk = world.talk()
    await talk.ask(TASK)
    failed = await talk.ask("More", 500)
    world.wait(3_600_000)
    talk.system = "It is an hour later."
    assert ((sent := await talk.call()).id, sent.counters) == (failed.id, (2, 0))


async def test_another_agent_does_not_take_a_failed_first_request(world):
    failed = await world.talk(system="A").ask(TASK, 500)
    assert (await world.talk(system="B").ask(TASK)).id != failed.id


@pytest.mark.parametrize("headers", [{}, {"x-stainless-retry-count": "1"}])
async def test_a_request_that_is_still_open_comes_again_only_as_a_declared_retry(world, headers):
    talk = world.talk()
    first = await talk.ask(TASK, calls())
    await world.begin(talk.body(), wire.PATHS["chat"])
    again = await talk.copy(headers=headers).call()
    assert (again.id == first.id, again.counters[0]) == ((True, 2) if headers else (False, 1))


async def test_a_resumed_conversation_is_known_when_its_first_request_comes_again(world):
    talk = world.talk(history=[User(TASK), said := calls(), Result(said.tools[0].id)])
    first = await talk.copy().call()
    assert ((sent := await talk.call()).id, sent.counters) == (first.id, (2, 0))


async def test_a_longer_first_request_does_not_take_another_conversations_session(world):
    talk = world.talk(tools=())
    first = await talk.ask("Here is the brief that every auditor gets.")
    longer = await talk.copy(keep=1).ask("Look at the March figures too.")
    assert (longer.id != first.id, longer.parent, (await talk.ask("File it")).id) == (True, None, first.id)


@pytest.mark.parametrize(
    ("answer", "added", "waited", "same"),
    [
        (None, [User("Format error: give one action")], 0, True),
        (None, [User("Observation: no action was found")], 0, True),
        (500, [User("Are you there?")], 0, True),
        (500, [User("Are you there?")], 600_000, False),
        (500, [User(f"Another page, number {n}") for n in range(17)], 0, False),
    ],
)
async def test_a_first_request_with_more_added_goes_on_when_its_reply_was_of_no_use(
    world, answer, added, waited, same
):
    first = await world.talk().ask(TASK, answer)
    world.wait(waited)
    assert ((await world.talk(history=[User(TASK), *added]).call()).id == first.id) is same


@pytest.mark.parametrize("call_id", ["call_0", "call_of_a_provider_with_long_ids"])
async def test_a_first_request_may_lose_its_last_message(world, call_id):
    talk = world.talk(history=[User("Opening hours?"), User("Try anew.")])
    first = await talk.call(Said(tools=(Tool(id=call_id),)))
    del talk.history[1]
    assert ((sent := await talk.call()).id, sent.counters, sent.level) == (first.id, (2, 0), 2)


async def test_a_leading_note_that_changes_keeps_the_session(world):
    talk, sent = world.talk(tools=(), history=[User("")]), []
    for number in range(4):
        talk.history[0] = User(f"t={number}")
        sent.append(await talk.ask(f"Q{number}", Said(f"A{number}")))
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in range(1, 5)]


@pytest.mark.parametrize("call_id", ["call_0", "call_of_a_provider_with_long_ids"])
async def test_a_first_request_that_is_changed_at_both_ends_is_known_by_a_unique_id_alone(world, call_id):
    talk = world.talk(history=[User("t=0"), User("Go"), User("Quick")])
    first = await talk.call(Said(tools=(Tool(id=call_id),)))
    talk.history[:3] = [User("t=1"), User("Go")]
    assert ((await talk.call()).id == first.id) is (call_id != "call_0")


async def test_two_unique_ids_tie_a_request_whose_question_is_reworded(world):
    talk = world.talk()
    first = await talk.ask("Go", calls("bash", "read"))
    talk.history[0] = User("Go!")
    assert ((sent := await talk.call()).id, sent.counters) == (first.id, (2, 0))


async def test_a_reply_that_is_retold_as_text_is_known_by_its_call_id(world):
    talks = [world.talk() for _ in range(3)]
    ids = [(await talk.ask(TASK, calls())).id for talk in talks]
    for talk in talks:
        talk.history[1:] = [Said(f"@bash({talk.history[1].tools[0].id}): ls"), User("Observation: ok")]
    assert [(await talk.call()).id for talk in talks] == ids


@pytest.mark.parametrize("changes", [{"system": "Another agent."}, {"history": [User("Quite another task")]}])
async def test_a_common_reply_with_an_addition_ties_no_stranger(world, changes):
    first = await world.talk().ask(TASK, Said("I will look at it now."))
    other = world.talk(**{"history": [User(TASK)], **changes})
    other.history.append(Said("I will look at it now.\nAnd more."))
    assert (await other.ask("Go on")).id != first.id


@pytest.mark.parametrize(("unseen", "same"), [(1, True), (3, True), (4, False)])
async def test_a_few_replies_may_have_come_from_elsewhere(world, unseen, same):
    talk = world.talk(tools=())
    await talk.ask("Q0", 500)
    talk.history.append(Said("From the fallback provider"))
    first = await talk.ask("Q1", 500)
    for number in range(unseen):
        talk.history += [Said(f"Unseen {number}"), User(f"Then {number}")]
    assert ((await talk.call()).id == first.id) is same


async def test_another_runs_long_history_does_not_take_a_session_that_has_just_begun(world):
    first = await world.talk().ask(TASK)
    history = [User(TASK), Said("One"), User("More"), Said("Two")]
    assert (await world.talk(history=history).ask("And more")).id != first.id
    await world.begin(world.talk(history=[User("Open")]).body(), wire.PATHS["chat"])
    assert (await world.talk(history=[User("Open"), Said("One")]).ask("More")).counters == (1, 0)


def in_one_message(question, *steps):
    return "\n".join([f"Question: {question}", *[f"Thought: {step}\nResult: ok" for step in steps]])


async def test_an_agent_that_writes_its_history_into_one_message_keeps_its_session(world):
    """`reply_edited`: `create_react_agent` of langchain-classic 1.1.0 has its scratchpad in the prompt."""
    steps = [f"I should try the shelf number {number}." for number in range(3)]
    sent = [
        await world.talk(tools=()).ask(in_one_message(TASK, *steps[:n]), Said(steps[n])) for n in range(3)
    ]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in (1, 2, 3)]


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
@pytest.mark.parametrize("earlier", [[], [User("Good morning to you"), Said("What can I do for you?")]])
async def test_steps_that_are_written_into_the_last_message_are_no_summary(world, headers, earlier):
    """Qwen-Agent's ReAct agent keeps earlier turns as messages, and the steps of this one in its question."""
    steps, talk = (
        [f"I should try the shelf number {n}." for n in range(4)],
        world.talk(tools=(), headers=headers),
    )
    sent = [
        await talk.copy(history=earlier).ask(in_one_message(TASK, *steps[:n]), Said(steps[n]))
        for n in range(4)
    ]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"tools": ("edit",)}, "{brief}\n{task}\n{reply}"),
        ({}, "A different opening here.\n{brief}\n{task}\n{reply}"),
        ({}, "{brief}\nNow mend the lexer instead\n{reply}"),
        ({}, "{brief}\n{task}\nBut be quick about it."),
    ],
)
async def test_a_first_message_that_holds_a_part_of_another_conversation_is_its_own(world, changes, text):
    words = {"brief": "Do the task that follows.", "task": TASK, "reply": "The parser looks fine to me."}
    first = await world.talk().ask("{brief}\n{task}".format(**words), Said(words["reply"]))
    assert (await world.talk(**changes).ask(text.format(**words))).id != first.id


@pytest.mark.parametrize(
    ("tools", "waiting", "system", "same"),
    [
        ("transfer_to_expert", 1, "You are the expert.", True),
        ("Desk-transfer_to_expert", 1, "You are the expert.", True),
        ("bash", 1, "You are the expert.", False),
        ("transfer_to_expert", 2, "You are the expert.", False),
        ("transfer_to_expert", 1, "You are a coding agent.", False),
    ],
)
async def test_a_question_put_again_is_a_handoff_when_one_session_has_asked_for_it(
    world, tools, waiting, system, same
):
    ids = [(await world.talk().ask(TASK, calls(tools))).id for _ in range(waiting)]
    sent = await world.talk(system=system, tools=("edit",)).ask(TASK)
    assert (sent.id in ids, sent.counters, sent.level) == ((True, (2, 0), 2) if same else (False, (1, 0), 3))


async def test_a_title_call_during_a_handoff_is_not_the_next_agent(world):
    await world.talk().ask(TASK, calls("transfer_to_expert"))
    title = await world.talk(system="Write a title for this conversation.", tools=()).ask(TASK)
    assert (title.counters, title.level) == ((1, 0), 1)


async def test_a_handoff_outlasts_a_restart(start):
    world = await start()
    first = await world.talk().ask(TASK, calls("transfer_to_expert"))
    await world.stop()
    expert = (await start()).talk(system="You are the expert.", tools=("edit",))
    assert ((sent := await expert.ask(TASK)).id, sent.counters) == (first.id, (2, 0))


async def test_a_cache_marker_on_the_system_prompt_is_no_change(world):
    talk = world.talk(api="messages", headers={"X-Agent-Session": "s"}, tools=())
    await talk.ask(TASK, 500)
    block = {"type": "text", "text": talk.system, "cache_control": {"type": "ephemeral"}}
    marked = await world.send(talk.body() | {"system": [block]}, None, wire.PATHS["messages"])
    assert (marked.id, marked.counters, marked.level) == ("s", (1, 0), 3)


async def test_an_event_finds_the_session_that_still_waits_on_a_call_id(world):
    talks = [world.talk() for _ in range(2)]
    ids = [(await talk.ask(wire.fresh_id(), Said(tools=(Tool(id="call_0"),)))).id for talk in talks]
    await talks[1].call()
    event, index = Event("tool_end", call_id="call_0"), world.tracker.sessions.index
    assert [each.id for each in sessions_for(event, index)] == ids[:1]
    await talks[0].call()
    assert {each.id for each in sessions_for(event, index)} == set(ids)


@pytest.mark.parametrize("system", [None, "You sort tickets."])
async def test_tasks_whose_answer_is_one_of_their_templates_labels_are_each_a_session(world, system):
    template = "Put the ticket into one of these.\nbilling and payments\ntechnical support\nTicket: "
    talks = [world.talk(system=system, tools=()) for _ in range(3)]
    sent = [await talk.ask(f"{template}{n}", Said("billing and payments")) for n, talk in enumerate(talks)]
    assert (len({each.id for each in sent}), {each.level for each in sent}) == (3, {3})


async def test_a_chat_without_tools_may_ask_again_once_it_is_under_way(world):
    talk = world.talk(tools=())
    first = await talk.ask(TASK)
    await talk.copy().ask("Why?")
    assert ((sent := await talk.ask("Why?")).id, sent.counters) == (first.id, (3, 0))


async def test_the_same_request_after_a_good_reply_is_a_new_call_under_a_declared_id(world):
    talk = world.talk(headers={"X-Agent-Session": "s"}, history=[User(TASK)])
    sent = [await talk.copy().call(answer) for answer in (None, 500, None)]
    assert [each.counters[0] for each in sent] == [1, 2, 2]


async def test_a_declared_retry_of_an_open_call_must_repeat_it_exactly(world):
    talk = world.talk()
    first = await talk.ask(TASK, calls())
    await world.begin(talk.body(), wire.PATHS["chat"])
    assert (await talk.copy(headers={"x-stainless-retry-count": "1"}).ask("More")).id != first.id


async def test_a_reply_with_an_addition_is_known_after_a_question_that_is_a_picture(world):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,1"}}]}
    ids = [(await world.send({"messages": [picture]}, Said(f"It shows {n} birds."))).id for n in range(3)]
    for number, expected in enumerate(ids):
        said = {"role": "assistant", "content": f"It shows {number} birds.\nAsk me more."}
        assert (
            await world.send({"messages": [picture, said, {"role": "user", "content": "So?"}]})
        ).id == expected


async def test_another_run_of_a_task_is_not_taken_for_its_history_as_text(world):
    task = f"{TASK}\nAnswer in one line."
    first = await world.talk(tools=()).ask(task, Said("Answer in one line."))
    assert (await world.talk(tools=()).ask(task)).id != first.id


async def test_a_restored_first_call_may_have_been_followed_by_several(world):
    """`request_returned`: after a crash, the store lacks the latest replies."""
    talk = world.talk(history=[User(TASK)])
    first = await talk.call(500)
    talk.history += [Said("One"), User("More"), Said("Two")]
    talk.world = Direct()
    talk.world.tracker.registry.restore(world.tracker.registry.get(first.id))
    assert ((sent := await talk.ask("And more")).id, sent.counters) == (first.id, (3, 0))


async def test_a_request_sent_again_does_not_take_another_task_that_got_the_same_replies(world):
    talks = [world.talk(history=[User(f"Do task {number}.")]) for number in range(2)]
    for talk in talks:
        await talk.call(Said("Done."))
        for step in range(4):
            await talk.ask(f"Now step {step}.", Said("Done."))
    lost = await talks[0].ask("Now the last step.", Said("Done."))
    talks[0].history.pop()
    assert (await talks[0].call()).id == lost.id
