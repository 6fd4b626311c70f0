"""Summaries, titles, memory and cache warming, and the compaction that follows a summary."""

import pytest

from tests.support.wire import Result, Said, User, calls

SUMMARY = "The parser dropped the last token.\nA fix is half written in parse.py."
LONG_ORDER = (
    "Create a detailed summary of the conversation so far. " + "Keep every file name and decision. " * 12
)


def transcript(history):
    labels = {User: "User", Said: "Assistant", Result: "Tool result"}
    return "\n\n".join(f"[{labels[type(entry)]}]: {entry.text}" for entry in history)


async def samples(world):
    return (await world.get())["prediction_inputs"]["samples"]


@pytest.mark.parametrize("kept", [0, 3])
@pytest.mark.parametrize("role", [User, Said])
async def test_flattened_compaction_keeps_the_session_and_raises_the_epoch(world, api, kept, role):
    talk = world.talk(api=api)
    last = await talk.work(3)
    await world.talk(api=api).work(2, "An unrelated task")
    side = await world.talk(api=api, system="You condense chats.", tools=()).ask(
        f"Summarise this conversation:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    assert (side.id, side.counters, side.hint["priority"]) == (
        last.id,
        (4, 0),
        {"level": 1, "reason": "background"},
    )
    assert "cache_control" not in side.hint
    assert await world.state(last.id) == ("pause", "human_input")

    talk.history = [role(f"<earlier>\n{SUMMARY}\n</earlier>"), *talk.history[len(talk.history) - kept :]]
    sent = [await talk.ask("Carry on with it", calls()), await talk.call()]
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (last.id, (5, 1), 3),
        (last.id, (6, 1), 2),
    ]


async def test_compaction_in_mid_turn_opens_no_turn(world):
    talk = world.talk()
    first = await talk.ask("Find the bug in the parser", calls(), result="A long listing of files")
    await world.talk(system=None, tools=()).ask(
        f"Summarise the chat:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    talk.history = [User(f"So far:\n{SUMMARY}")]
    assert ((sent := await talk.call()).id, sent.counters, sent.level) == (first.id, (2, 1), 2)


async def test_a_summary_in_the_system_prompt_links_too(world):
    talk = world.talk()
    last = await talk.work(2)
    await world.talk(system=None, tools=()).ask(
        f"Summarise the chat:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    talk.history, talk.system = [], f"{talk.system}\nEarlier:\n{SUMMARY}"
    assert ((sent := await talk.ask("Carry on")).id, sent.counters, sent.level) == (last.id, (4, 1), 3)


@pytest.mark.parametrize(
    ("order", "tools"),
    [(LONG_ORDER, ("bash",)), ("Summarize the conversation.", ())],
    ids=["long", "no tools"],
)
async def test_compaction_that_extends_the_history_is_a_side_call(world, api, order, tools):
    talk = world.talk(api=api)
    last = await talk.work(2)
    side = await talk.copy(tools=tools).ask(order, Said(SUMMARY))
    assert (side.id, side.counters, side.level, await samples(world)) == (last.id, (3, 0), 1, 3)
    talk.history = [talk.history[0], User(f"Summary:\n{SUMMARY}")]
    assert ((sent := await talk.call()).id, sent.counters, sent.level) == (last.id, (4, 1), 2)


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s-1"}])
async def test_a_summary_call_that_only_shows_afterwards_is_taken_back(world, api, headers):
    talk = world.talk(api=api, headers=headers)
    last = await talk.work(2)
    await talk.copy().ask("Schreibe alles Wichtige auf.", Said(SUMMARY))
    talk.history = [User(f"Bisher:\n{SUMMARY}")]
    sent = await talk.call(500)
    assert (sent.id, sent.counters, await samples(world)) == (last.id, (4, 1), 3)
    assert [call["kind"] for call in (await world.session(last.id))["calls"]][-2:] == ["side", "main"]


async def test_a_flattened_summary_in_unknown_words_still_links(world):
    talk = world.talk()
    last = await talk.work(2)
    lines = "\n".join(f"- {entry.text}" for entry in talk.history)
    side = await world.talk(system="Fasse zusammen.", tools=()).ask(lines.replace("- ", "> "), Said(SUMMARY))
    talk.history = [User(f"Bisher:\n{SUMMARY}")]
    assert ((sent := await talk.call()).id, sent.counters) == (last.id, (4, 1))
    assert (side.id, side.level) == (last.id, 1)


async def test_a_person_who_asks_for_a_summary_is_having_a_turn(world):
    talk = world.talk()
    await talk.work(1)
    sent = [
        await talk.ask("Summarize the conversation so far.", Said(SUMMARY)),
        await talk.ask(f"You said:\n{SUMMARY}"),
    ]
    assert [(each.counters, each.level) for each in sent] == [((3, 0), 3), ((4, 0), 3)]


@pytest.mark.parametrize(
    "text", ["Summarize this article: the sky is blue.", "Write a title for my essay on bees."]
)
async def test_a_first_message_that_asks_for_a_summary_or_title_is_a_conversation(world, text):
    assert (await world.talk(tools=()).ask(text)).level == 3


async def test_memory_extraction_and_its_tool_loop_are_side_calls(world):
    talk = world.talk()
    last = await talk.work(1)
    memory = talk.copy(system="You keep notes.", tools=("write",))
    sent = [await memory.ask("Extract any memories worth keeping.", calls("write")), await memory.call()]
    assert [(each.id, each.counters, each.level) for each in sent] == [(last.id, (2, 0), 1)] * 2
    assert (await talk.ask("Next")).counters == (3, 0)


async def test_a_detour_under_other_instructions_is_taken_back_when_the_session_goes_on(world):
    talk = world.talk()
    last = await talk.work(1)
    detour = talk.copy(system="Du führst Notizen.", tools=("write",))
    await detour.ask("Notiere das Wichtigste.", calls("write"))
    await detour.call()
    sent = await talk.ask("Next", 500)
    assert (sent.id, sent.counters, sent.parent, await samples(world)) == (last.id, (3, 0), None, 2)


async def test_a_title_with_no_known_owner_gets_no_hint(world):
    title = await world.talk(system="Generate a short title for this conversation.", tools=()).ask(
        "Fix the parser"
    )
    status = await world.get()
    assert (title.hint, status["last_skip"], status["session_count"]) == (None, "side_call", 0)


async def test_a_title_before_the_first_call_leaves_the_counters_alone(world):
    headers = {"x-opencode-session-id": "ses_1"}
    title = await world.talk(system="You are a title generator.", tools=(), headers=headers).ask("Fix it")
    first = await world.talk(headers=headers).ask("Fix it")
    assert [(each.id, each.counters, each.level) for each in (title, first)] == [
        ("ses_1", (1, 0), 1),
        ("ses_1", (1, 0), 3),
    ]


async def test_a_commit_message_that_comes_back_is_no_summary(world):
    talk = world.talk(tools=())
    await talk.ask("Fix the bug in the parser", Said("Here is the corrected function."))
    committer = world.talk(system="Write a commit message.", tools=())
    assert (await committer.ask(transcript(talk.history), Said("keep the last token of a line"))).level == 1
    talk.history[0] = User("Fix the bug in the parser\n(edited)")
    talk.history += [User("I committed it: keep the last token of a line"), Said("Ok.")]
    assert (await talk.ask("Is that all?")).counters == (2, 0)


@pytest.mark.parametrize("steps", [0, 2])
async def test_cache_warming_changes_nothing(world, api, steps):
    talk = world.talk(api=api, history=[User("Fix it")])
    for _ in range(steps):
        await talk.call(calls())
    repeat = talk.copy()
    last = await talk.call(calls())
    limit = {"max_output_tokens": 16} if api == "responses" else {"max_tokens": 1}
    warming = await repeat.call(Said("I"), **limit)
    assert (warming.id, warming.counters, warming.level) == (last.id, last.counters, 1)
    assert (await world.state(last.id), await samples(world)) == (("tool", "await_tool"), steps + 1)
    assert (await talk.call()).counters == (steps + 2, 0)


async def test_a_new_chat_that_holds_an_extracted_memory_is_a_new_session(world):
    talk, memory = world.talk(), "The user keeps bees in Lisbon."
    last = await talk.work(1)
    await talk.copy(system="You keep notes.", tools=()).ask(
        "Extract any memories worth keeping.", Said(memory)
    )
    fresh = await world.talk(system=f"{talk.system}\n{memory}").ask("Hello again")
    assert (fresh.id != last.id, fresh.counters) == (True, (1, 0))


async def test_runs_of_one_task_are_told_apart_by_the_call_ids_in_their_summary_calls(world):
    talks, ids = [world.talk() for _ in range(3)], []
    for talk in talks:
        await talk.ask("Find the bug in the parser", calls())
        ids.append((await talk.call(Said("Done."))).id)
    for talk, expected in zip(talks, ids, strict=True):
        side = await world.talk(system=None, tools=()).ask(f"Kürze das: {talk.history}", Said(SUMMARY))
        talk.history = [User(f"Bisher:\n{SUMMARY}"), Said("Done.")]
        sent = await talk.ask("Go on with it", calls())
        assert (side.id, side.level, sent.id, sent.counters) == (expected, 1, expected, (3, 1))


async def test_a_system_prompt_alone_may_make_a_summary_call(world):
    talk = world.talk()
    await talk.work(1)
    assert (await talk.copy(system="You summarize chat history.", tools=()).ask("Begin.")).level == 1


async def test_a_question_about_a_session_between_its_tools_is_a_side_call(world):
    first = await world.talk().ask("Find the bug in the parser", calls())
    selector = await world.talk(system="Pick the tools.", tools=()).ask("Find the bug in the parser")
    assert (selector.id, selector.level) == (first.id, 1)


@pytest.mark.parametrize(
    ("system", "text"),
    [
        ("You are a conference guide. Always give the session title.", "Where now?"),
        (None, "Write a blog title about our chat app"),
    ],
)
async def test_titles_of_other_things_are_conversations(world, system, text):
    assert (await world.talk(system=system, tools=()).ask(text)).level == 3
