"""Conversations that send no id, recognised from their history."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Result, Said, Tool, User, calls


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_keeps_its_id_and_counts_its_calls(world, api, stream):
    talk = world.talk(api=api, stream=stream)
    sent = [await talk.ask("Fix it", calls("bash", "read")), await talk.call(), await talk.ask("Thanks")]
    assert [each.counters for each in sent] == [(1, 0), (2, 0), (3, 0)]
    assert [each.level for each in sent] == [3, 2, 3]
    assert {each.id for each in sent} == {sent[0].response.headers["X-Agent-Session"]}
    shown = await world.session(sent[0].id)
    assert [call["evidence"] for call in shown["calls"]] == [
        "new_history",
        "reply_returned",
        "reply_returned",
    ]
    assert shown["calls"][0]["tokens"] == {"input": 100, "output": 7, "cached": 60, "cached_share": 0.6}


async def test_identical_rollouts_are_told_apart_by_their_replies(world, api):
    talks = [world.talk(api=api) for _ in range(20)]
    ids = [(await talk.ask("Same task", calls())).id for talk in talks]
    assert len(set(ids)) == 20
    assert [(await talk.call(calls())).id for talk in reversed(talks)] == ids[::-1]


async def test_rollouts_with_equal_replies_each_keep_one_id(world):
    talks = [world.talk(tools=()) for _ in range(3)]
    for number, text in enumerate(["Start", "<returncode>0</returncode>", "<returncode>1</returncode>"], 1):
        sent = [await talk.ask(text, Said("Next step.")) for talk in talks]
        assert [each.counters for each in sent] == [(number, 0)] * 3
        assert len({each.id for each in sent}) == 3
    assert (await world.get())["session_count"] == 3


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


async def test_shared_examples_are_no_evidence_of_a_fork(world):
    examples = [User("What is 1+1?"), Said("It is 2.")]
    sent = [await world.talk(history=examples).ask(f"What is {n}+{n}?") for n in (2, 3)]
    assert sent[0].id != sent[1].id
    assert sent[1].parent is None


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
async def test_a_retry_repeats_the_call_index_and_priority(world, api, failure):
    talk = world.talk(api=api)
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


async def test_asking_again_after_a_good_reply_is_a_new_call_and_the_old_reply_a_fork(world):
    talk = world.talk()
    first = await talk.work(1)
    again = talk.copy(keep=-1)
    assert ((second := await again.call()).id, second.counters) == (first.id, (3, 0))
    assert (await talk.ask("From the first reply")).parent == first.id
    assert (await again.ask("From the second reply")).id == first.id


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


async def test_cache_markers_array_content_reasoning_and_spacing_are_ignored(world):
    talk = world.talk()
    first = await talk.ask("Fix it", Said("Looking.", (Tool(id="call_1", arguments={"a": "é", "b": 2}),)))
    body = talk.body()
    for message in body["messages"]:
        message["content"] = [
            {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
        ]
    body["messages"][2] |= {"reasoning_content": "Hmm."}
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{ "b":2, "a":"é" }'
    second = await world.send(json.dumps(body, indent=3, sort_keys=True).encode())
    assert (second.id, second.counters) == (first.id, (2, 0))
    assert (await world.session(first.id))["calls"][1]["evidence"] == "reply_returned"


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


async def test_a_conversation_may_move_between_apis(world):
    talk = world.talk()
    first = await talk.work(1)
    for number, talk.api in enumerate(("messages", "responses"), 3):
        assert ((sent := await talk.ask("And now?")).id, sent.counters) == (first.id, (number, 0))


async def test_a_reply_that_the_agent_rewords_or_drops_keeps_the_session(world):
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


async def test_a_fork_names_its_parent_and_fork_point(world, api):
    talk = world.talk(api=api)
    parent = await talk.work(1)
    await talk.work(1, "Now the lexer")
    fork = talk.copy(keep=4)
    first = await fork.ask("Try the docs instead")
    assert first.hint["session"] | {"session_id": ""} == {
        "session_id": "",
        "parent_session_id": parent.id,
        "derivation": {"relation": "fork", "fork_point": 5},
        "agent_type": "agent",
        "call_index": 1,
        "epoch": 0,
    }
    assert ((await fork.ask("More")).id, (await talk.ask("More")).id) == (first.id, parent.id)
    assert (await fork.copy(keep=6).ask("A fork of the fork")).parent == first.id


@pytest.mark.parametrize("compacted", [False, True])
async def test_a_fork_from_far_back_finds_its_parent(world, compacted):
    talk = world.talk()
    parent = await talk.work(20)
    talk.history = [User("In short"), *talk.history[-3:]] if compacted else talk.history
    await talk.work(60, "A long job")
    fork = await talk.copy(keep=51).ask("Another way")
    assert (fork.parent, fork.hint["session"]["derivation"]["fork_point"]) == (parent.id, 52)


async def test_two_continuations_at_once_are_a_session_and_its_fork(world):
    talk, release = world.talk(), asyncio.Event()
    parent = await talk.work(1)
    world.provider.arrived.clear()
    slow = asyncio.create_task(talk.copy().ask("One way", streaming(release)))
    await world.provider.arrived.wait()
    other = await talk.ask("Another way")
    release.set()
    assert ((await slow).id, other.parent, other.counters) == (parent.id, parent.id, (1, 0))


async def test_a_sub_agent_is_a_session_of_its_own_that_no_person_waits_on(world):
    talk = world.talk()
    parent = await talk.ask("Survey it", Said(tools=(Tool("task", {"prompt": "Inspect the lexer module"}),)))
    child = await world.talk(system="You are a scout.").ask("Task: Inspect the lexer module")
    assert (child.id != parent.id, child.parent, child.level) == (True, parent.id, 2)
    assert ((back := await talk.call()).id, back.counters) == (parent.id, (2, 0))


async def test_previous_response_id_chains_retries_and_forks(world):
    async def send(entry, previous, answer):
        body = wire.request("responses", [entry], previous_response_id=previous and previous.id)
        return await world.send(body, answer, "/v1/responses")

    asked, done = calls(), Said("Done.")
    first = await send(User("Fix it"), None, asked)
    sent = [await send(Result(asked.tools[0].id), asked, answer) for answer in (500, done)]
    sent.append(await send(User("More"), done, Said("More.")))
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (first.id, (2, 0), 2),
        (first.id, (2, 0), 2),
        (first.id, (3, 0), 3),
    ]
    assert "range" not in sent[0].hint["cache_control"][0]
    fork = await send(User("Instead"), done, Said("Fine."))
    assert (fork.parent, fork.counters) == (first.id, (1, 0))


@pytest.mark.parametrize("conversation", ["conv_1", {"id": "conv_1"}])
async def test_a_responses_conversation_is_a_session(world, conversation):
    bodies = [{"input": text, "conversation": conversation} for text in ("One", "Two")]
    sent = [await world.send(body, path="/v1/responses") for body in bodies]
    assert [(each.id, each.counters, each.level) for each in sent] == [("conv_1", (n, 0), 3) for n in (1, 2)]


async def test_custom_tool_calls_open_a_tool_wait_and_come_back(world):
    item = {"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "print(1)"}
    done = wire.event({"type": "response.completed", "response": {"id": "r", "output": [item]}})
    asked = [{"role": "user", "content": "Go"}]
    first = await world.send({"input": asked}, streaming(done), "/v1/responses")
    assert (await world.session(first.id))["tools"] == [{"name": "exec", "call_id": "c1"}]
    answered = [
        *asked,
        item | {"id": "new"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "1"},
    ]
    assert (await world.send({"input": answered}, path="/v1/responses")).id == first.id


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("Now fix the lexer", 3),
        ("continue", 3),
        ("Error: this is what I see when I run it", 3),
        ("<user_query>Now the lexer</user_query>", 3),
        ("<div>Why does this not render?</div>", 3),
        ("[attempt_completion] Result:\n<feedback>Not quite</feedback>", 3),
        ("<returncode>0</returncode>\n<output>ok</output>", 2),
        ("Observation: 3 files", 2),
        ("<tool_response>3 files</tool_response>", 2),
        ("[read_file for 'a.py'] Result:\nprint(1)", 2),
        ("Validation feedback:\nline must be a number", 2),
        ("Continue if you have next steps, or stop.", 2),
        ("<system-reminder>The list is empty.</system-reminder>", 2),
    ],
)
async def test_a_persons_input_is_told_from_what_the_agent_writes(world, text, level):
    talk = world.talk()
    await talk.ask("Fix the parser")
    assert (await talk.ask(text)).level == level


async def test_a_person_may_speak_after_a_tool_result_or_an_aborted_reply(world):
    talk = world.talk()
    first = await talk.ask("Fix it", calls())
    steered = await talk.ask("Keep it short", streaming(b": working\n\n", "cut"))
    again = await talk.ask("Never mind")
    assert [(each.id, each.counters[0], each.level) for each in (steered, again)] == [
        (first.id, n, 3) for n in (2, 3)
    ]


async def test_a_sliding_window_raises_the_epoch_at_each_slide(world, api):
    talk, sent = world.talk(api=api, history=[User("Fix the parser")]), []
    for number in range(6):
        talk.history = talk.history[-4:]
        sent.append(await talk.call(calls(), result=f"result {number}"))
    assert [each.counters for each in sent] == [(1, 0), (2, 0), (3, 1), (4, 2), (5, 3), (6, 4)]
    assert [(each.id, each.level) for each in sent[1:]] == [(sent[0].id, 2)] * 5


async def test_a_window_over_plain_chat_with_equal_replies_keeps_each_session(world):
    talks, ids = [world.talk(tools=()) for _ in range(20)], []
    for number in range(5):
        for which, talk in enumerate(talks):
            talk.history = talk.history[-4:]
            sent = await talk.ask(f"Question {number} of talk {which}", Said("OK"))
            ids += [sent.id] * (number == 0)
            assert (sent.id, sent.counters, sent.level) == (ids[which], (number + 1, max(0, number - 2)), 3)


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


async def test_chats_that_open_with_the_same_greeting_are_separate(world):
    talks = [world.talk(history=[Said("Hi, how can I help?")]) for _ in range(3)]
    ids = [(await talk.ask("I want a refund")).id for talk in talks]
    assert len(set(ids)) == 3
    assert [((sent := await talk.ask("Thanks")).id, sent.counters) for talk in talks] == [
        (each, (2, 0)) for each in ids
    ]


@pytest.mark.parametrize("reminder", ["Reminder: you have {} steps left.", "Keep going."])
async def test_a_reminder_after_each_tool_result_is_neither_a_fork_nor_a_person(world, reminder):
    talk, sent = world.talk(history=[User("Fix it")]), []
    for number in range(4):
        talk.history += [User("And be quick")] * (number == 3)
        sent.append(await talk.ask(reminder.format(number), calls()))
        del talk.history[-3]
    assert [(each.id, each.counters[0], each.level) for each in sent] == [
        (sent[0].id, number, level) for number, level in enumerate((3, 2, 2, 3), 1)
    ]


async def test_a_prefilled_reply_is_no_part_of_the_history(world):
    talk, sent = world.talk(api="messages"), []
    for number in range(3):
        talk.history += [User(f"Question {number}"), Said("{")]
        sent.append(await talk.call(Said(f'"answer": {number}}}')))
        talk.history[-2:] = [Said(f'{{"answer": {number}}}')]
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (sent[0].id, (n, 0), 3) for n in (1, 2, 3)
    ]


async def test_a_window_under_a_changing_system_prompt_keeps_the_session(world):
    talk, sent = world.talk(tools=()), []
    for number in range(6):
        talk.history, talk.system = talk.history[-4:], f"It is {number} o'clock."
        sent.append(await talk.ask(f"Question {number}"))
    assert [(each.id, each.counters[0]) for each in sent] == [(sent[0].id, n) for n in range(1, 7)]


async def test_rollouts_whose_replies_come_back_with_an_addition_keep_their_ids(world):
    talks = [world.talk(tools=()) for _ in range(3)]
    ids = [
        (await talk.ask("Same task for all", Said(f"I will look at it.\nls {n}"))).id
        for n, talk in enumerate(talks)
    ]
    for talk in talks:
        talk.history[-1] = Said(f"{talk.history[-1].text}\nCalling tools: bash")
    assert [(await talk.ask("Observation: ok")).id for talk in talks] == ids


async def test_a_trimmed_reply_after_a_reworded_question_keeps_the_session(world):
    talk = world.talk(tools=())
    first = await talk.ask(
        "List the files in this project\nTools: bash", Said("I should list the files.\nbash ls")
    )
    talk.history = [User("List the files in this project"), Said("I should list the files.")]
    assert ((sent := await talk.ask("Observation: ok")).id, sent.counters) == (first.id, (2, 0))


async def test_a_call_id_that_gains_its_item_id_is_no_rewrite(world):
    talk = world.talk()
    await talk.work(1)
    [tool] = talk.history[1].tools
    talk.history[1] = Said(tools=(replace(tool, id=f"{tool.id}_fc_1"),))
    assert (await talk.ask("Go on")).counters == (3, 0)


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s-1"}])
async def test_a_handoff_that_filters_the_history_stays_in_its_session(world, headers):
    talk = world.talk(headers=headers, history=[User("List the files in this project")])
    await talk.call(calls())
    first = await talk.call(calls("transfer_to_expert"))
    expert = talk.copy(keep=1, system="You are the expert.", tools=("edit",))
    sent = await expert.ask("For context: the front desk listed them")
    assert (sent.id, sent.counters[0], sent.level) == (first.id, 3, 2)


async def test_in_a_group_chat_another_agents_reply_is_no_persons_input(world):
    writer, critic = world.talk(system="You write."), world.talk(system="You criticise.")
    await writer.ask("Write a poem", Said("Roses are red, violets blue."))
    assert (await critic.ask("Roses are red, violets blue.", Said("That is hardly original."))).level == 2
    assert (await writer.ask("That is hardly original.")).level == 2


async def test_a_background_response_is_continued_by_its_id(world):
    queued = streaming(json.dumps({"id": "resp_1", "status": "queued", "output": []}).encode())
    first = await world.send({"input": "One", "background": True}, queued, "/v1/responses")
    second = await world.send({"input": "Two", "previous_response_id": "resp_1"}, path="/v1/responses")
    assert (second.id, second.counters) == (first.id, (2, 0))
