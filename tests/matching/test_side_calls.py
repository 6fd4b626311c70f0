"""Titles, memory, guards and cache warming, and the main calls that resemble them."""

import pytest

from tests.matching.texts import LONG_ORDER, SUMMARY, TASK, paragraphs, samples, transcript
from tests.support import wire
from tests.support.wire import Said, Tool, User, calls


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
    """`side_thread`: the memory extractor of Qwen Code 0.24.4 runs a tool loop of up to five calls."""
    talk = world.talk()
    last = await talk.work(1)
    memory = talk.copy(system="You are the memory extraction agent.", tools=("write",))
    sent = [await memory.ask("Extract any memories worth keeping.", calls("write")), await memory.call()]
    assert [(each.id, each.counters, each.level) for each in sent] == [(last.id, (2, 0), 1)] * 2
    assert (await talk.ask("Next")).counters == (3, 0)


async def test_a_detour_under_other_instructions_keeps_its_indexes_and_the_session_goes_on(world):
    talk = world.talk()
    last = await talk.work(1)
    detour = talk.copy(system="Du führst Notizen.", tools=("write",))
    await detour.ask("Notiere das Wichtigste.", calls("write"))
    await detour.call()
    sent = await talk.ask("Next", 500)
    assert (sent.id, sent.counters, sent.parent, samples(world)) == (last.id, (5, 0), None, 4)


async def test_a_title_with_no_known_owner_gets_no_hint(served):
    title = await served.talk(system="Generate a short title for this conversation.", tools=()).ask(
        "Fix the parser"
    )
    status = await served.get()
    assert (title.hint, status["last_skip"], status["session_count"]) == (None, "side_call", 0)


async def test_a_title_before_the_first_call_leaves_the_counters_alone(world):
    headers = {"x-opencode-session-id": "ses_1"}
    title = await world.talk(system="You are a title generator.", tools=(), headers=headers).ask("Fix it")
    first = await world.talk(headers=headers).ask("Fix it")
    assert [(each.id, each.counters, each.level) for each in (title, first)] == [
        ("ses_1", (1, 0), 1),
        ("ses_1", (1, 0), 3),
    ]


@pytest.mark.parametrize("steps", [0, 2])
async def test_cache_warming_changes_nothing(world, api, steps):
    """`cache_warming`: Pi's."""
    talk = world.talk(api=api, history=[User("Fix it")])
    for _ in range(steps):
        await talk.call(calls())
    repeat = talk.copy()
    last = await talk.call(calls())
    limit = {"max_output_tokens": 16} if api == "responses" else {"max_tokens": 1}
    warming = await repeat.call(Said("I"), **limit)
    assert (warming.id, warming.counters, warming.level) == (last.id, last.counters, 1)
    assert (await world.state(last.id), samples(world)) == (("tool", "await_tool"), steps + 1)
    assert (await talk.call()).counters == (steps + 2, 0)


async def test_a_system_prompt_alone_may_make_a_summary_call(world):
    talk = world.talk()
    await talk.work(1)
    assert (await talk.copy(system="You summarize chat history.", tools=()).ask("Begin.")).level == 1


@pytest.mark.parametrize(
    ("system", "text"),
    [
        ("You are a conference guide. Always give the session title.", "Where now?"),
        ("You are an assistant. After your answer, write a title for this conversation.", "Hello"),
        ("You help writers find titles for a podcast conversation.", "Hello"),
        ("Never change the title of the chat.", "Hello"),
        (None, "Write a blog title about our chat app"),
    ],
)
async def test_titles_of_other_things_are_conversations(world, system, text):
    assert (await world.talk(system=system, tools=()).ask(text)).level == 3


ANSWER = "The loop stops one token early."


async def conversation(world, **options):
    talk = world.talk(**options)
    await talk.ask(TASK, calls(), result="A listing of the source files")
    return talk, await talk.call(Said(ANSWER))


@pytest.mark.parametrize(
    "ask", ["Give a short title for the chat below.", "List three tags.", "Bewerte das:"]
)
async def test_a_request_that_retells_a_conversation_serves_it_in_any_words(world, ask):
    talk = world.talk(system=None, tools=())
    first = await talk.ask(TASK, Said(ANSWER))
    side = await talk.copy(keep=0).ask(f"{ask}\n{transcript(talk.history)}")
    assert (side.id, side.level, (await talk.ask("Why?")).counters) == (first.id, 1, (2, 0))


@pytest.mark.parametrize("place", ["system", "only system", "parts"])
async def test_a_memory_helper_may_have_tools_and_get_the_transcript_anywhere(world, place):
    talk, last = await conversation(world)
    helper = world.talk(system="Du führst Notizen.", tools=("add_memory",) * (place != "only system"))
    if place == "parts":
        helper.history = [User("Hier:"), *[User(transcript([entry])) for entry in talk.history]]
    else:
        helper.system += f"\n{transcript(talk.history)}"
        helper.history = [User("Los.")] * (place == "system")
    assert ((side := await helper.call()).id, side.level) == (last.id, 1)


async def test_a_grader_that_quotes_the_question_and_the_answer_is_no_sub_agent(world):
    talk = world.talk()
    first = await talk.ask(TASK, Said(tools=(Tool("submit", {"answer": ANSWER}),)))
    side = await world.talk(system=None, tools=()).ask(f"Grade this.\n[Task]: {TASK}\n[Answer]: {ANSWER}")
    assert (side.id, side.level) == (first.id, 1)


async def test_a_summary_call_that_retells_tool_calls_as_text_is_a_side_call(world):
    talk, last = await conversation(world)
    history = [User(TASK), Said(f"@bash({talk.history[1].tools[0].id}): ls"), User("Kürze das.")]
    assert ((side := await world.talk(system="B", tools=(), history=history).call()).id, side.level) == (
        last.id,
        1,
    )


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"system": "You review.", "tools": ("read",)}, f"Check this work.\n{TASK}\n{ANSWER}"),
        ({"system": "You review."}, f"User: what next?\nAssistant: {TASK}\n{ANSWER}"),
        ({"system": "You summarise the chat.", "tools": ("read",)}, f"Look at this.\n{ANSWER}"),
        ({"system": "You review.", "tools": ()}, f"Is this so?\n{ANSWER}"),
        ({"system": "You review.", "tools": ()}, f"{TASK}\n{ANSWER}"),
    ],
)
async def test_an_agent_that_is_handed_anothers_work_is_a_conversation(world, options, text):
    _, last = await conversation(world)
    assert ((sent := await world.talk(**options).ask(text)).id != last.id, sent.counters) == (True, (1, 0))


async def test_a_new_chat_with_the_same_assistant_may_quote_an_old_one(world):
    talk, last = await conversation(world, tools=())
    assert (await talk.copy(keep=0).ask(f"Yesterday we had this.\n{TASK}\n{ANSWER}")).id != last.id


async def test_a_task_from_the_same_template_is_no_side_call(world):
    template = "Complete the assignment that follows.\n"
    await world.talk(system="You are a botanist.", tools=()).ask(f"{template}Name three ferns.")
    teacher = world.talk(system="You are a teacher.", tools=())
    assert (await teacher.ask(f"{template}Write a summary of the history of canals.")).level == 3


async def test_a_forced_tool_is_a_form_to_fill_and_no_agents_tool(world):
    talk, last = await conversation(world)
    forced = {"type": "function", "function": {"name": "grade"}}
    grader = world.talk(system="B", tools=("grade",), tool_choice=forced)
    assert ((side := await grader.ask(f"Bewerte:\n{TASK}\n{ANSWER}")).id, side.level) == (last.id, 1)
    order = "<system-hint>Summarize the conversation.</system-hint>"
    assert (await talk.copy(tool_choice="none").ask(order)).level == 1


@pytest.mark.parametrize(("quoted", "is_side"), [(TASK, False), (f"{TASK}\n{ANSWER}", True)])
async def test_an_old_session_needs_more_than_its_question_quoted(world, quoted, is_side):
    _, last = await conversation(world)
    world.wait(600_000)
    sent = await world.talk(system="You summarise the chat.", tools=()).ask(f"Here it is:\n{quoted}")
    assert (sent.id == last.id) is is_side


async def test_a_side_call_that_fits_two_sessions_names_neither(world):
    talks = [(await conversation(world))[0] for _ in range(2)]
    assert (
        await world.talk(system="B", tools=()).ask(f"Kürze:\n{transcript(talks[0].history)}")
    ).hint is None


async def test_a_supposed_side_call_that_goes_on_is_a_conversation_after_all(world):
    talk, last = await conversation(world)
    reviewer = world.talk(system="You review.", tools=())
    assert (await reviewer.ask(f"Review this:\n{transcript(talk.history)}")).level == 1
    assert ((sent := await reviewer.ask("Why do you say so?")).id != last.id, sent.level) == (True, 3)


@pytest.mark.parametrize(
    ("answer", "helper", "question", "is_side"),
    [
        (calls(), {"system": "Pick a model.", "tools": ("choose",)}, "Now look at the lexer", False),
        (calls(), {"system": "Pick the tools.", "tools": ()}, "Now look at the lexer", False),
        (
            calls(),
            {"system": "Pick a model.", "tools": ("choose",)},
            "Do this:\nNow look at the lexer",
            False,
        ),
        (calls(), {"system": "Another day."}, "Now look at the lexer", False),
        (calls(), {"system": "Pick the tools.", "tools": ()}, f"{TASK}\nof another project", False),
        (calls(), {"system": "You chat.", "tools": (), "stream": True}, "Now look at the lexer", False),
        (None, {"system": "Pick the tools.", "tools": ()}, "Now look at the lexer", False),
        (None, {"system": "You are a memory manager.", "tools": ("add",)}, TASK, True),
        (None, {"system": "You are a memory manager."}, TASK, False),
    ],
)
async def test_a_helper_may_be_given_only_the_question(world, answer, helper, question, is_side):
    """`quotes_session`: Agno's memory manager. Only its system prompt tells a helper from another chat."""
    talk = world.talk()
    await talk.ask(TASK)
    last = await talk.ask("Now look at the lexer", answer)
    assert ((await world.talk(**helper).ask(question)).id == last.id) is is_side


async def test_a_guard_that_is_sent_the_history_of_an_open_call_is_a_side_call(world):
    """As the input guardrails of the OpenAI Agents SDK are, which run beside the call."""
    talk, last = await conversation(world)
    talk.history.append(User("Now the lexer"))
    await world.begin(talk.body(), wire.PATHS["chat"])
    assert ((side := await talk.copy(system="Is it safe?", tools=()).call()).id, side.level) == (last.id, 1)
    assert (await talk.copy(tools=()).call()).level == 3


@pytest.mark.parametrize("guard_first", [True, False])
async def test_a_guard_that_is_sent_the_whole_history_leaves_the_session_whole(world, guard_first):
    talk, last = await conversation(world)
    talk.history.append(User("Now the lexer"))
    main, guard = talk, talk.copy(system="Is it safe?", tools=())
    sent = {each: await each.call() for each in ((guard, main) if guard_first else (main, guard))}
    assert (sent[main].id, sent[main].counters, sent[main].level) == (last.id, (3 + guard_first, 0), 3)
    assert (await talk.ask("Go on")).counters == (5, 0)


@pytest.mark.parametrize(
    ("order", "steps", "is_detour"),
    [
        (paragraphs(12), 0, True),
        ("<review>Notes?</review>", 2, True),
        ("Notes?", 0, False),
        (paragraphs(12), 9, False),
    ],
    ids=["long", "markup", "short", "a long way"],
)
async def test_a_review_under_the_sessions_own_instructions_is_a_detour(world, order, steps, is_detour):
    """`shared_history`: Hermes Agent reviews its memory on the history, and goes on without that."""
    talk, last = await conversation(world)
    await talk.copy().work(steps, order)
    sent = await talk.ask("Now the lexer")
    assert (sent.id == last.id, sent.counters[0]) == ((True, 4 + steps) if is_detour else (False, 1))


@pytest.mark.parametrize("changes", [{"system": "Du führst Notizen."}, {"tools": ("write",)}])
async def test_a_short_message_is_a_detour_if_its_instructions_differed(world, changes):
    talk, last = await conversation(world)
    await talk.copy(**changes).ask("Notizen?")
    assert ((sent := await talk.ask("Next")).id, sent.counters) == (last.id, (4, 0))


@pytest.mark.parametrize(
    ("changes", "text", "level"),
    [
        ({"tools": ()}, "Just answer", 3),
        ({"tools": ()}, paragraphs(12), 3),
        ({"tool_choice": "none"}, paragraphs(12), 3),
        ({"tools": ()}, "<hint>Summarise the chat.</hint>", 1),
        ({"system": "You plan.", "tools": ("read",)}, "Compress the messages in the queue", 3),
        ({"system": "You keep notes.", "tools": ("write",)}, LONG_ORDER, 1),
        ({}, f"Summarise this conversation for the team.\n{paragraphs(12)}", 3),
        ({}, f"Summarise this conversation, as I must tell the user.\n{paragraphs(12)}", 3),
        ({}, f"In this session, use a compact layout.\n{paragraphs(12)}", 3),
        ({"system": "It is Tuesday."}, "Summarise the chat", 3),
        ({"tools": ("write",)}, "Summarise the chat", 3),
        ({"system": "You keep notes.", "tools": ("write",)}, "Carry on", 3),
        ({}, f"Do not call any tools. Write a checkpoint.\n{paragraphs(12)}", 1),
        ({}, f"Read our conversation, and save what the user likes to memory.\n{paragraphs(12)}", 1),
        ({}, f"Add a checkpoint to the trainer.\n{paragraphs(12)}", 3),
        ({}, f"In this conversation, mind the title.\n{paragraphs(12)}", 3),
    ],
    ids=range(16),
)
async def test_an_order_on_the_sessions_history_is_told_from_a_persons_next_message(
    world, changes, text, level
):
    talk, _ = await conversation(world)
    assert (await talk.copy(**changes).ask(text)).level == level


async def test_a_long_message_without_the_tools_is_an_order_in_mid_turn(world):
    talk = world.talk()
    await talk.ask(TASK, calls())
    assert (await talk.copy(tools=()).ask(paragraphs(12))).level == 1


async def test_a_person_may_ask_for_a_summary_under_a_system_prompt_that_tells_the_time(world):
    talk = world.talk(system="It is 12:00.", tools=())
    await talk.ask(TASK)
    assert (await talk.copy(system="It is 12:01.").ask("Summarise our conversation")).level == 3


async def test_a_retry_or_a_tool_result_is_never_in_doubt(world):
    talk = world.talk()
    await talk.ask(TASK, calls(), result=LONG_ORDER)
    assert (await talk.copy(system="You summarise the chat.", tools=()).call(Said("Done."))).level == 2
    talk = world.talk()
    await talk.ask(TASK)
    await talk.ask(paragraphs(12), 500)
    assert (await talk.copy(tools=()).call()).level == 3


@pytest.mark.parametrize(("first", "second", "level"), [(None, 17, 2), (8, 8, 2), (None, 16, 1)])
async def test_a_repeated_request_warms_the_cache_only_with_a_new_and_tiny_limit(world, first, second, level):
    talk = world.talk()
    await talk.ask(TASK, calls())
    await talk.copy().call(max_tokens=first)
    assert (await talk.call(max_tokens=second)).level == level


async def test_a_tiny_limit_on_a_new_request_is_a_main_call(world):
    talk, _ = await conversation(world)
    assert (await talk.ask("Yes or no?", max_tokens=2)).level == 3


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("What is the title of the sequel?", 100),
        ("Write a title for this conversation.", 20),
        ("Summarise the conversation.\nUser: hello\nAssistant: hi", None),
        ("Which is a fern? A, B or C", 1),
        (TASK, 0),
        (TASK, -1),
    ],
)
async def test_a_limit_or_a_phrase_alone_makes_no_side_call(world, headers, text, limit):
    sent = await world.talk(system=None, tools=(), headers=headers).ask(text, max_tokens=limit)
    assert (sent.counters, sent.level) == ((1, 0), 3)


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
@pytest.mark.parametrize("limit", [-1, 1])
async def test_a_call_that_brings_something_new_is_a_main_call_under_any_limit(world, headers, limit):
    talk = world.talk(headers=headers)
    sent = [await talk.ask(TASK, calls()), await talk.call(max_tokens=limit)]
    sent.append(await talk.ask("A or B?", max_tokens=limit))
    assert [(each.counters[0], each.level) for each in sent] == [(1, 3), (2, 2), (3, 3)]


async def test_a_negative_limit_is_no_limit_on_a_repeated_request(world):
    talk = world.talk()
    await talk.ask(TASK, calls())
    await talk.copy().call()
    assert (await talk.call(max_tokens=-1)).level == 2


async def test_claude_code_tries_its_key_with_one_token(world):
    talk = world.talk(api="messages", system=None, tools=(), headers={"X-Claude-Code-Session-Id": "s"})
    assert (await talk.copy().ask("quota", max_tokens=1)).level == 1
    assert ((sent := await talk.ask("quota")).counters, sent.level) == ((1, 0), 3)


@pytest.mark.parametrize("member", [0, False, "off", {}, {"enabled": False}, {"type": "disabled"}])
async def test_a_compaction_member_that_asks_for_none_makes_no_side_call(world, member):
    assert (await world.talk(api="messages").ask(TASK, compaction=member)).level == 3


async def test_a_transcript_to_summarise_is_a_side_call_under_the_sessions_id(world):
    talk = world.talk(system=None, tools=(), headers={"X-Agent-Session": "s"})
    await talk.ask(TASK)
    assert (await talk.copy(keep=0).ask("Summarise the conversation.\nUser: hello\nAssistant: hi")).level == 1


async def test_tasks_that_end_in_one_order_and_have_no_system_prompt_are_each_their_own(world):
    order = "Summarize the conversation above for the support team.\nLeave out all personal data."
    talks = [world.talk(system=None, tools=()) for _ in range(3)]
    sent = [await talk.ask(f"Customer {n} cannot log in.\n{order}") for n, talk in enumerate(talks)]
    assert (len({each.id for each in sent}), {each.level for each in sent}) == (3, {3})


async def test_a_person_may_paste_another_conversation_to_be_summarised(world):
    talk, pasted = world.talk(tools=()), "My boss said that the numbers were late. " * 12
    await talk.ask("Good morning to you")
    sent = await talk.ask(f"Summarize the conversation below.\n{pasted}")
    assert (sent.counters, sent.level) == ((2, 0), 3)


async def test_a_helper_without_tools_may_retell_a_session_that_has_none_either(world):
    talk = world.talk(tools=())
    first = await talk.ask(TASK, Said(ANSWER))
    side = await world.talk(system=f"Choose who speaks next.\n{transcript(talk.history)}", tools=()).call()
    assert (side.id, side.level) == (first.id, 1)


async def test_the_same_assistant_without_its_tools_may_retell_its_session(world):
    talk, last = await conversation(world)
    side = await talk.copy(keep=0, tools=()).ask(f"Kürze:\n{transcript(talk.history)}")
    assert (side.id, side.level) == (last.id, 1)


async def test_one_quoted_answer_and_a_wish_for_a_summary_make_a_side_call(world):
    _, last = await conversation(world)
    side = await world.talk(system="Summarise the chat.", tools=()).ask(f"It ended so:\n{ANSWER}")
    assert (side.id, side.level) == (last.id, 1)


async def test_a_question_in_a_request_that_is_only_a_system_prompt_makes_a_side_call(world):
    _, last = await conversation(world)
    assert (await world.talk(system=f"Choose who answers:\n{TASK}", tools=()).call()).id == last.id


async def test_an_agent_with_tools_that_names_one_call_id_is_a_conversation(world):
    talk, last = await conversation(world)
    text = f"Debug {talk.history[1].tools[0].id}"
    assert (await world.talk(system="You debug.", tools=("read",)).ask(text)).id != last.id


@pytest.mark.parametrize(
    ("tools", "helper", "text"),
    [
        ((), {"system": "You are a memory manager.", "tools": ("add",)}, TASK),
        (("bash",), {"system": "You are a memory manager.", "tools": ("add",)}, f"Note this.\n{TASK}"),
        (("bash",), {"system": "You review.", "tools": ()}, "Is this so?\nA listing of the source files"),
    ],
)
async def test_less_than_a_sessions_own_question_makes_no_helper(world, tools, helper, text):
    talk = world.talk(tools=tools)
    await talk.ask(TASK, calls(), result="A listing of the source files")
    last = await talk.call(calls())
    assert (await world.talk(**helper).ask(text)).id != last.id


async def test_a_long_message_in_a_chat_that_never_had_tools_is_a_main_call(world):
    for options in ({"tools": ()}, {"tool_choice": "none"}):
        talk = world.talk(**options)
        await talk.ask(TASK)
        assert (await talk.ask(paragraphs(12))).level == 3


@pytest.mark.parametrize("changes", [{"system": "You only talk."}, {}])
async def test_a_person_may_ask_again_with_the_tools_switched_off(world, changes):
    talk, _ = await conversation(world)
    await talk.copy().ask("Now the lexer")
    assert (await talk.copy(tools=(), **changes).ask("Now the lexer")).level == 3


async def test_a_chat_without_tools_is_summarised_under_another_system_prompt(world):
    talk = world.talk(tools=())
    await talk.ask(TASK)
    assert (await talk.copy(system="You summarise the chat.").ask("Begin")).level == 1


async def test_a_new_system_prompt_after_a_tools_result_is_never_housekeeping(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask(TASK, calls())
    await talk.copy().call(calls())
    assert (await talk.copy(system="It is Tuesday.", tools=()).call()).level == 2


async def test_the_sessions_own_tool_loop_may_equal_that_of_a_side_call(world):
    talk, last = await conversation(world)
    step = Said(tools=(Tool(id="call_0"),))
    await talk.copy(system="You keep notes.", tools=()).ask("Extract any memories.", step)
    await talk.ask("Extract any memories.", step)
    assert ((sent := await talk.call()).id, sent.level) == (last.id, 2)


async def test_a_declared_side_call_without_an_id_serves_the_session_that_it_quotes(world):
    _, last = await conversation(world)
    side = await world.talk(headers={"X-Agent-Call-Kind": "side"}).ask(f"Check:\n{ANSWER}")
    assert (side.id, side.level) == (last.id, 1)


async def test_a_new_declared_id_is_its_own_session_whatever_it_quotes(world):
    talk, _ = await conversation(world)
    own = world.talk(system="B", tools=(), headers={"X-Agent-Session": "s"})
    assert ((sent := await own.ask(f"Bewerte:\n{transcript(talk.history)}")).id, sent.level) == ("s", 3)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "Write a title for this conversation."),
        ({"tools": ()}, "Write a title for this conversation."),
        ({"tools": ()}, "<b>Just</b> answer"),
        ({"tools": ()}, "Just answer, in <b>bold</b>"),
    ],
)
async def test_a_person_may_use_an_orders_words_or_some_markup(world, options, text):
    talk = world.talk(**options) if "title" in text else world.talk()
    await talk.ask(TASK)
    assert (await talk.copy(**options).ask(text)).level == 3


async def test_a_long_order_may_ask_for_the_summary_at_its_end(world):
    talk, _ = await conversation(world)
    assert (await talk.ask(f"{paragraphs(12)}\nSummarise the conversation for compaction.")).level == 1


async def test_an_agents_known_system_prompt_marks_its_side_call_unless_it_is_at_work(world):
    own = {"system": "You are a title generator.", "headers": {"x-opencode-session-id": "s"}}
    assert (await world.talk(**own).ask(TASK)).level == 1
    history = [User(TASK), Said("Yes")]
    assert (await world.talk(**own, history=history, tools=()).ask("More")).level == 1
    assert (await world.talk(**own, history=history).ask("More")).level == 3


async def test_another_program_that_is_given_the_question_and_one_answer_is_a_conversation(world):
    _, last = await conversation(world)
    other = world.talk(system="B", tools=(), history=[User(TASK), Said(f"Answer:\n{ANSWER}")])
    assert ((sent := await other.ask("And the lexer?")).id != last.id, sent.level) == (True, 3)


async def test_a_title_may_be_asked_for_a_text_that_looks_like_tool_output(world):
    title = world.talk(system="Write a title for this conversation.", tools=())
    assert (await title.ask("<function>parse</function> is broken")).hint is None


async def test_set_phrases_of_a_system_prompt_quote_no_session(world):
    """LlamaIndex's ReAct agent is told how to begin its replies, and keeps its memory in its instructions."""
    opening = "I can answer without using any more tools."
    system = f"You answer questions and write summaries of a conversation.\nBegin so: {opening}"
    first = await world.talk(system=system, tools=()).ask(TASK, Said(f"{opening}\n{ANSWER}"))
    sent = await world.talk(system=f"{system}\nThe user keeps bees.", tools=()).ask("Now the lexer")
    assert (sent.id != first.id, sent.level) == (True, 3)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("question", [TASK, "Write a commit message for the change"])
@pytest.mark.parametrize("is_open", [False, True])
async def test_anybody_may_ask_what_a_busy_agent_was_asked(world, stream, question, is_open):
    talk = world.talk()
    busy = await talk.ask("Good morning to you")
    talk.history.append(User(question))
    await (world.begin(talk.body(), wire.PATHS["chat"]) if is_open else talk.call(calls()))
    sent = await world.talk(system="You chat.", tools=(), stream=stream).ask(question)
    assert (sent.id != busy.id, sent.counters, sent.level) == (True, (1, 0), 3)


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
@pytest.mark.parametrize(
    "changes", [{"tools": ()}, {"tool_choice": "none"}, {"tools": (), "system": "You only talk."}]
)
@pytest.mark.parametrize(
    "text",
    [
        "Summarize the conversation.",
        "What would be a good title for this chat?",
        "<user_query>Give me a summary of our chat</user_query>",
    ],
)
@pytest.mark.parametrize("answer", [Said(ANSWER), calls()])
async def test_a_person_may_speak_of_a_summary_or_a_title_as_the_tools_are_switched_off(
    world, headers, changes, text, answer
):
    talk = world.talk(headers=headers)
    first = await talk.ask(TASK, answer)
    sent = await talk.copy(**changes).ask(text)
    assert (sent.id, sent.counters, sent.level) == (first.id, (2, 0), 3)


@pytest.mark.parametrize(("what", "is_side"), [("new chats", True), ("chat rooms", False)])
async def test_a_system_prompt_may_order_titles_in_the_plural(world, what, is_side):
    """VoltAgent and OpenHands describe the job, and not one conversation."""
    await world.talk().ask("What shall I cook tonight?")
    sent = await world.talk(system=f"You write short titles for {what}.", tools=()).ask("Name my parser")
    assert ("X-Agent-Hint" not in sent.headers) == is_side
