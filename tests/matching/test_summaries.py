"""Compaction: the call for a summary, and the summary's return in place of the history."""

import pytest

from tests.matching.texts import LONG_ORDER, SUMMARY, TASK, paragraphs, samples, transcript
from tests.support import wire
from tests.support.wire import Said, Tool, User, calls


@pytest.mark.parametrize("kept", [0, 3])
@pytest.mark.parametrize("role", [User, Said])
async def test_flattened_compaction_keeps_the_session_and_raises_the_epoch(world, api, kept, role):
    """`summary_returned` and `quotes_session`: Pi's compaction."""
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
    ("order", "changes"),
    [(LONG_ORDER, {}), ("Please begin.", {"system": "You summarise a conversation.", "tools": ()})],
    ids=["long", "no tools"],
)
async def test_compaction_that_extends_the_history_is_a_side_call(world, api, order, changes):
    """`side_wording`: Kimi Code's compaction. `other_instructions`: that of Strands, which has no tools."""
    talk = world.talk(api=api)
    last = await talk.work(2)
    side = await talk.copy(**changes).ask(order, Said(SUMMARY))
    assert (side.id, side.counters, side.level, samples(world)) == (last.id, (3, 0), 1, 3)
    talk.history = [talk.history[0], User(f"Summary:\n{SUMMARY}")]
    assert ((sent := await talk.call()).id, sent.counters, sent.level) == (last.id, (4, 1), 2)


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s-1"}])
async def test_a_summary_call_that_only_shows_afterwards_keeps_its_index(served, api, headers):
    talk = served.talk(api=api, headers=headers)
    last = await talk.work(2)
    await talk.copy().ask("Schreibe alles Wichtige auf.", Said(SUMMARY))
    talk.history = [User(f"Bisher:\n{SUMMARY}")]
    sent = await talk.call(500)
    assert (sent.id, sent.counters, samples(served.proxy)) == (last.id, (5, 1), 4)


async def test_a_flattened_summary_in_unknown_words_still_links(world):
    talk = world.talk()
    last = await talk.work(2)
    lines = "\n".join(f"- {entry.text}" for entry in talk.history)
    side = await world.talk(system="Fasse zusammen.", tools=()).ask(lines.replace("- ", "> "), Said(SUMMARY))
    talk.history = [User(f"Bisher:\n{SUMMARY}")]
    assert ((sent := await talk.call()).id, sent.counters) == (last.id, (4, 1))
    assert (side.id, side.level) == (last.id, 1)


async def test_a_commit_message_that_comes_back_is_no_summary(world):
    talk = world.talk(tools=())
    await talk.ask("Fix the bug in the parser", Said("Here is the corrected function."))
    committer = world.talk(system="Write a commit message.", tools=())
    assert (await committer.ask(transcript(talk.history), Said("keep the last token of a line"))).level == 1
    talk.history[0] = User("Fix the bug in the parser\n(edited)")
    talk.history += [User("I committed it: keep the last token of a line"), Said("Ok.")]
    assert (await talk.ask("Is that all?")).counters == (2, 0)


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


async def summarised(world, reply=None, order="Summarise the chat:", **options):
    talk = world.talk(**options)
    last = await talk.work(2)
    await world.talk(system=None, tools=()).ask(
        f"{order}\n{transcript(talk.history)}", reply or Said(SUMMARY)
    )
    return talk, last


async def test_a_summary_may_be_given_as_a_tools_arguments(world):
    talk, last = await summarised(world, Said(tools=(Tool("save", {"summary": SUMMARY}),)))
    assert ((sent := await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (4, 1),
    )


@pytest.mark.parametrize(
    ("order", "summary", "returned", "same"),
    [
        ("Summarise the chat:", SUMMARY, SUMMARY.split("\n")[0], False),
        ("Summarise the chat:", "It was one short bug.", "It was one short bug.", True),
        ("Kürze:", "It was one short bug.", "It was one short bug.", False),
        ("Write a title, not a summary, of the chat:", SUMMARY, SUMMARY, False),
    ],
)
async def test_one_phrase_is_a_summary_only_when_one_was_asked_for_and_it_had_no_more(
    world, order, summary, returned, same
):
    talk, last = await summarised(world, Said(summary), order)
    assert ((await talk.copy(keep=0).ask(f"So far:\n{returned}")).id == last.id) is same


async def test_another_agent_that_is_handed_the_summary_is_another_session(world):
    _, last = await summarised(world)
    assert (await world.talk(system="B", tools=("edit",)).ask(f"So far:\n{SUMMARY}")).id != last.id


@pytest.mark.parametrize(("steps", "same"), [(3, True), (9, False)])
async def test_a_summary_made_in_the_background_is_awaited_for_a_few_calls(world, steps, same):
    talk, last = await summarised(world)
    await talk.work(steps, "Now the lexer")
    assert ((await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id == last.id) is same


async def test_a_summary_links_only_once(world):
    talk, last = await summarised(world)
    sent = [await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}\n{text}", Said("OK")) for text in ("One", "Two")]
    assert [each.id == last.id for each in sent] == [True, False]


async def test_a_summary_that_comes_back_beside_a_lone_reply_links(world):
    talk, last = await summarised(world)
    talk.history = [User("What follows is a summary."), User(SUMMARY), talk.history[-1]]
    assert ((sent := await talk.call()).id, sent.counters, sent.level) == (last.id, (4, 1), 2)


@pytest.mark.parametrize("question", [paragraphs(12), "What was wrong?"], ids=["long", "short"])
async def test_a_new_chat_may_have_the_last_ones_answer_in_its_system_prompt(world, question):
    talk = world.talk()
    await talk.work(1)
    last = await talk.ask(question, Said(SUMMARY))
    assert (await world.talk(system=f"{talk.system}\n{SUMMARY}").ask("Go on")).id != last.id


@pytest.mark.parametrize(("kept", "same"), [(12, False), (24, True)])
@pytest.mark.parametrize("order", ["Summarise the chat:", None])
async def test_most_of_a_long_summary_must_come_back(world, order, kept, same):
    if order:
        talk, last = await summarised(world, Said(paragraphs(30)))
    else:
        await (talk := world.talk()).work(1)
        last = await talk.ask("Schreibe alles auf.", Said(paragraphs(30)))
    assert ((await talk.copy(keep=0).ask(f"Bisher:\n{paragraphs(kept)}")).id == last.id) is same


async def test_a_wish_for_a_summary_with_the_tools_off_proves_to_be_the_agents_when_it_comes_back(world):
    talk = world.talk()
    last = await talk.work(1)
    await talk.copy(tools=()).ask("Summarize the conversation.", Said(SUMMARY))
    assert ((sent := await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (4, 1),
    )


async def test_a_summary_call_under_other_instructions_that_only_shows_afterwards_keeps_its_index(world):
    talk = world.talk()
    last = await talk.work(1)
    await talk.copy(system="Du kürzt.", tools=("write",)).ask("Los.", Said(SUMMARY))
    assert ((sent := await talk.copy(keep=0).ask(f"Bisher:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (4, 1),
    )


async def test_a_person_who_quotes_the_last_reply_under_a_sliding_window_returns_no_summary(world):
    talk = world.talk()
    await talk.work(1)
    await talk.ask("What was wrong?", Said(SUMMARY))
    talk.history = talk.history[-3:]
    assert (await talk.ask(f"You said:\n{SUMMARY}")).counters == (4, 1)


@pytest.mark.parametrize(
    ("tools", "question", "after_ms"),
    [
        ((), "Why?", 0),
        (("bash",), "Why?", 20_000),
        ((), paragraphs(12), 20_000),
        (("bash",), paragraphs(12), 20_000),
    ],
    ids=["chat", "agent", "long question", "long question to an agent"],
)
async def test_an_answer_that_is_pasted_into_a_new_chat_is_no_summary(world, tools, question, after_ms):
    talk = world.talk(tools=tools)
    await talk.ask("Good morning to you")
    last = await talk.ask(question, Said(SUMMARY))
    world.wait(after_ms)
    pasted = await talk.copy(keep=0).ask(f"Put this into German:\n{SUMMARY}")
    assert (pasted.id != last.id, pasted.counters, pasted.level) == (True, (1, 0), 3)
    assert ((sent := await talk.ask("Thank you")).id, sent.counters) == (last.id, (3, 0))


async def test_a_summary_comes_back_to_the_agent_that_a_handoff_has_left_in_charge(world):
    talk = world.talk()
    await talk.ask(TASK, calls("transfer_to_expert"))
    talk.system, talk.tools = "You are the expert.", ("edit",)
    last = await talk.call(Said("The loop stops one token early."))
    await world.talk(system=None, tools=()).ask(
        f"Summarise the chat:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    talk.tools = ("edit", "read")
    assert ((sent := await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (3, 1),
    )


async def test_a_summary_does_not_take_a_session_whose_call_is_open(world):
    talk, last = await summarised(world)
    talk.history.append(User("More"))
    await world.begin(talk.body(), wire.PATHS["chat"])
    assert (await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id != last.id


async def test_a_plan_that_is_added_to_the_whole_history_is_no_summary(world):
    talk = world.talk()
    await talk.ask(TASK, calls(), result="A long listing of files")
    await talk.call(500)
    await world.talk(system=None, tools=()).ask(
        f"Summarise the chat:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    assert (await talk.ask(f"The plan:\n{SUMMARY}")).counters == (3, 0)


async def test_a_reply_that_the_agent_quotes_back_after_the_whole_history_is_no_summary(world):
    talk = world.talk(tools=())
    await talk.ask(TASK)
    await talk.ask(paragraphs(12), Said(SUMMARY))
    talk.history[-1] = Said("Calling tools")
    assert (await talk.ask(f"You concluded:\n{SUMMARY}")).counters == (3, 0)


async def test_a_summary_that_comes_back_with_an_order_and_no_tools_is_still_the_next_call(world):
    talk, last = await summarised(world)
    sent = await talk.copy(keep=0, tools=()).ask(f"A summary of the conversation:\n{SUMMARY}")
    assert (sent.id, sent.counters, sent.level > 1) == (last.id, (4, 1), True)


async def test_a_summary_ends_a_declared_compaction_and_keeps_a_shared_id(world):
    talk = world.talk(headers={"x-session-id": "s"})
    await talk.work(1)
    await world.declare("compaction_start", "s")
    await talk.copy().ask("Write it down", Said(SUMMARY))
    sent = await talk.copy(keep=0, system="It is Tuesday.", tools=("edit",)).ask(f"So far:\n{SUMMARY}")
    assert (sent.id, sent.counters) == ("s", (3, 1))


async def test_the_reply_to_cache_warming_is_never_a_summary(world):
    talk = world.talk()
    await talk.ask(TASK, calls())
    last = await talk.copy().call()
    await talk.call(Said(SUMMARY), max_tokens=16)
    assert (await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id != last.id


async def test_an_answer_that_opens_an_agents_next_request_within_a_second_is_a_summary(world):
    talk = world.talk()
    await talk.ask("Good morning to you")
    last = await talk.ask("Schreibe alles auf.", Said(SUMMARY))
    world.wait(1000)
    assert ((sent := await talk.copy(keep=0).ask(f"Bisher:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (3, 1),
    )


async def test_a_summary_comes_back_to_an_agent_that_has_only_just_taken_over(world):
    talk = world.talk()
    await talk.ask(TASK, Said("The loop stops one token early."))
    talk.system, talk.tools = "You are the expert.", ("edit",)
    last = await talk.ask("Then mend it")
    await world.talk(system=None, tools=()).ask(
        f"Summarise the chat:\n{transcript(talk.history)}", Said(SUMMARY)
    )
    assert ((sent := await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id, sent.counters) == (
        last.id,
        (3, 1),
    )


async def test_an_agent_that_replaces_every_reply_may_quote_the_last_one(world):
    talk = world.talk(tools=())
    for text in (TASK, "Go on"):
        last = await talk.ask(text, Said(SUMMARY))
        talk.history[-1] = Said(f"Calling tools, {text}")
    assert ((sent := await talk.ask(f"You concluded:\n{SUMMARY}")).id, sent.counters) == (last.id, (3, 0))


@pytest.mark.parametrize(
    "heading", ["**{}**", "1. {} of the work so far:", "{} And Open Questions", "{} here"]
)
@pytest.mark.parametrize("order", ["Summarise the chat:", None])
async def test_a_forms_headings_are_nobodys_identity(world, heading, order):
    def form(about):
        headings = [heading.format(name) for name in ("Current state", "Next steps", "Open issues")]
        return "\n".join([*headings, paragraphs(2, about)])

    if order:
        talk, last = await summarised(world, Said(form("the parser")))
    else:
        await (talk := world.talk()).work(1)
        last = await talk.ask("Schreibe alles auf.", Said(form("the parser")))
    assert (await talk.copy(keep=0).ask(form("the invoices"))).id != last.id
    assert (await talk.copy(keep=0).ask(form("the parser"))).id == last.id


async def test_a_summary_comes_back_without_the_models_notes_to_itself(world):
    talk, last = await summarised(world, Said(f"<analysis>{paragraphs(30)}</analysis>\n{SUMMARY}"))
    assert (await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")).id == last.id


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
@pytest.mark.parametrize(
    ("order", "levels"),
    [("Provide a summary of your work, from the history.", [1, 1, 1]), ("Fasse zusammen.", [3, 1, 3])],
)
async def test_a_compaction_of_several_calls_raises_the_epoch_once(world, headers, order, levels):
    """Terminus 2 has a summary written, questions asked of that, and the questions answered."""
    talk = world.talk(system=None, tools=(), headers=headers)
    first = await talk.ask(f"Answer with commands in JSON.\n{TASK}", Said('{"keys": "ls"}'))
    await talk.ask("$ ls\na.py", Said('{"keys": "cat a.py"}'))
    questions, answers = paragraphs(3, "what is unclear"), paragraphs(3, "what was meant")
    author, heir = talk.copy(), talk.copy(keep=0)
    sent = [
        await author.ask(f"{order}\n{paragraphs(12, 'the form')}", Said(SUMMARY)),
        await heir.ask(f"You take over from another.\n{SUMMARY}", Said(questions)),
        await author.ask(f"Answer these.\n{questions}", Said(answers)),
    ]
    assert [(each.id, each.counters[1], each.level) for each in sent] == [(first.id, 0, n) for n in levels]
    heir.history.insert(0, talk.history[0])
    sent = [await heir.ask(f"The answers:\n{answers}", Said('{"keys": "ls"}')), await heir.ask("$ ls\na.py")]
    assert [(each.id, each.counters[1], each.level) for each in sent] == [(first.id, 1, 2)] * 2


@pytest.mark.parametrize(("answer", "level"), [(calls(), 1), (None, 3)])
async def test_a_looser_order_for_a_summary_is_the_agents_only_in_mid_turn(world, answer, level):
    talk = world.talk()
    await talk.ask(TASK, answer)
    assert (await talk.ask(f"Write a summary of what the history shows.\n{paragraphs(12)}")).level == level


async def test_a_commands_output_that_reads_like_an_order_is_none(world):
    talk = world.talk(tools=())
    await talk.ask(TASK, Said("```sh\nls\n```"))
    await talk.ask("$ ls\ntodo", Said("```sh\ncat todo\n```"))
    assert (await talk.ask(f"$ cat todo\nSummarise old messages.\n{paragraphs(12)}")).level == 2


STOCK = "No files have been modified so far.\nThere are no open questions.\nAll tests are still to be run."


@pytest.mark.parametrize("own", ["The goal is to mend {}.", "Goal: mend {} soon"])
async def test_a_short_summary_of_stock_sentences_is_known_only_as_a_whole(world, own):
    talk, last = await summarised(world, Said(f"{own.format('the parser')}\n{STOCK}"))
    assert (await talk.copy(keep=0).ask(f"{own.format('the invoices')}\n{STOCK}")).id != last.id
    assert (await talk.copy(keep=0).ask(f"{own.format('the parser')}\n{STOCK}")).id == last.id


async def test_so_is_one_that_only_shows_afterwards(world):
    await (talk := world.talk()).work(1)
    last = await talk.ask("Schreibe alles auf.", Said(f"The goal is to mend the parser.\n{STOCK}"))
    assert (await talk.copy(keep=0).ask(f"The goal is to send the invoices.\n{STOCK}")).id != last.id


async def test_a_summary_that_two_tasks_were_given_is_neithers(world):
    ids = []
    for task in (TASK, "Send out the invoices for March"):
        talk = world.talk()
        ids.append((await talk.work(1, task)).id)
        await talk.copy(system="You summarise the chat.", tools=()).ask("Begin.", Said(STOCK))
    assert (await world.talk().ask(f"So far:\n{STOCK}")).id not in ids


async def test_summaries_of_parts_that_are_then_merged_raise_the_epoch_once(world):
    """`side_thread`: a history that is too long for one call is summarised in stages."""
    talk = world.talk()
    last = await talk.work(2)
    helper, parts = world.talk(system="Fasse zusammen.", tools=()), [paragraphs(2, each) for each in "ab"]
    for part in parts:
        await helper.copy().ask(transcript(talk.history), Said(part))
    merging = await helper.ask("\n".join(["Verbinde sie.", *parts]), Said(SUMMARY))
    sent = await talk.copy(keep=0).ask(f"So far:\n{SUMMARY}")
    assert (merging.id, merging.level, sent.id, sent.counters) == (last.id, 1, last.id, (4, 1))
