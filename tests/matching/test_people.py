"""A person's call that looks like a program's. It keeps its own id, its priority and the others' epochs."""

import pytest

from tests.matching.texts import SUMMARY, TASK, paragraphs, transcript
from tests.support.wire import Said, Tool, User, calls

A_WHILE = 30_000
ANSWER = "The lexer skips the final newline. Add a sentinel token at the end."
FILES = ("Parser is a small library for reading logs.", "Traceback (most recent call last):")
COMMAND = "python -m pytest -x tests"
CHAT = {"system": "You are a helpful assistant.", "tools": ()}


async def finished_task(world, **options):
    talk = world.talk(**options)
    await talk.ask(TASK, calls(), result=FILES[0])
    await talk.call(Said(tools=(Tool(arguments={"command": COMMAND}),)), result=FILES[1])
    return talk, await talk.call(Said(ANSWER))


def is_new(sent, other):
    return sent.id != other.id and (sent.parent, sent.counters, sent.level) == (None, (1, 0), 3)


@pytest.mark.parametrize("wait", [0, A_WHILE])
async def test_files_that_an_agent_has_read_too_are_nobodys(world, wait):
    """aider puts whole files into a message, and has no tools."""
    _, last = await finished_task(world)
    world.wait(wait)
    assert is_new(await world.talk(**CHAT).ask("\n".join([*FILES, "Add a flag."])), last)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (CHAT, f"I asked my agent: {TASK}\nIt said: {ANSWER}\nIs that right?"),
        (CHAT, f"Write a commit message for this file:\n{FILES[0]}"),
        (CHAT | {"system": f"You recall:\nUser: {TASK}\nAssistant: {ANSWER}"}, "What shall I cook?"),
        (CHAT | {"history": [User(TASK), Said(ANSWER)]}, "And which token is that?"),
        ({"system": "You are another agent.", "tools": ("shell",)}, f"This fails:\n{COMMAND}"),
    ],
)
async def test_a_part_of_a_session_that_comes_later_makes_no_helper_and_no_sub_agent(world, options, text):
    _, last = await finished_task(world)
    world.wait(A_WHILE)
    assert is_new(await world.talk(**options).ask(text), last)


@pytest.mark.parametrize(
    ("system", "text"),
    [
        ("Fasse zusammen.", "\n".join(["Hier ist der Verlauf.", TASK, *FILES, ANSWER])),
        ("Fasse zusammen.", transcript([User(TASK), Said(ANSWER)])),
        ("You write commit messages.", FILES[0]),
        (None, f"Summarise this conversation.\n{TASK}\n{ANSWER}"),
    ],
)
async def test_a_helper_that_comes_later_is_known_by_its_layout_or_its_job(world, system, text):
    _, last = await finished_task(world)
    world.wait(A_WHILE)
    assert ((sent := await world.talk(system=system, tools=()).ask(text)).id, sent.level) == (last.id, 1)


async def test_an_answer_pasted_into_a_new_chat_is_no_summary_though_the_system_prompt_has_the_time(world):
    talk, last = await finished_task(world, system="You code. It is 10:01.")
    await talk.ask("What is the plan?", Said(SUMMARY))
    world.wait(A_WHILE)
    assert is_new(await world.talk(system="You code. It is 10:09.").ask(f"Check this:\n{SUMMARY}"), last)
    assert (await talk.ask("Go on")).counters == (5, 0)


async def test_an_answer_pasted_into_an_earlier_message_is_no_summary(world):
    talk, _ = await finished_task(world, headers={"X-Agent-Session": "s"})
    await talk.ask("Is there more to it?")
    await talk.ask("What is the plan?", Said(SUMMARY))
    world.wait(A_WHILE)
    assert ((sent := await talk.copy(keep=-4).ask(f"Do this:\n{SUMMARY}")).counters, sent.level) == (
        (6, 0),
        3,
    )


async def test_a_new_chat_that_recalls_a_summary_in_its_system_prompt_is_no_compaction(world):
    talk, last = await finished_task(world)
    await talk.copy(system="You summarise conversations.", tools=()).ask("Sum it up.", Said(SUMMARY))
    world.wait(A_WHILE)
    assert is_new(await world.talk(system=f"You code. Earlier:\n{SUMMARY}").ask("Fix the CSS."), last)
    assert (await talk.ask("Go on")).counters == (4, 0)


@pytest.mark.parametrize(
    ("tool", "tools"), [("transfer_to_billing", ("bash",)), ("transfer_to_human_agents", ("book",))]
)
async def test_another_customer_with_the_same_wish_is_no_handoff(world, tool, tools):
    """tau-bench's agents end with `transfer_to_human_agents`, which no call follows."""
    wish = "I want to talk to a person."
    first = await world.talk(system="You serve Ann.").ask(wish, calls(tool))
    assert is_new(await world.talk(system="You serve Bob.", tools=tools).ask(wish), first)


async def test_a_resumed_chat_does_not_take_the_id_of_an_old_one_with_its_greeting(world):
    first = await world.talk().ask("hi", Said("Hello! What can I do for you?"))
    world.wait(900_000)
    assert is_new(await world.talk(history=[User("hi"), Said("Hey, how can I help?")]).ask(TASK), first)


async def test_a_window_that_keeps_only_what_two_chats_share_takes_neithers_id(world):
    talks = [world.talk(tools=()) for _ in range(2)]
    for number, talk in enumerate(talks):
        await talk.ask(f"Tell me about the number {number}.")
        last = await talk.ask("thanks", Said("You are welcome!"))
    assert is_new(await talks[0].copy(history=talks[0].history[-2:]).ask(TASK), last)


async def test_a_person_who_stops_a_tool_and_writes_at_length_without_tools_is_waiting(world):
    talk = world.talk()
    await talk.ask(TASK, calls())
    world.wait(A_WHILE)
    assert (await talk.copy(tools=()).ask(paragraphs(12))).level == 3


async def test_a_chat_beside_a_busy_agent_under_one_id_is_a_persons_and_raises_no_epoch(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask(TASK, calls())
    await talk.call(calls())
    world.wait(A_WHILE)
    chat = world.talk(headers=talk.headers, **CHAT)
    sent = [await chat.ask("What shall I cook?"), await talk.call(calls()), await chat.ask("Quicker")]
    sent.append(await talk.call())
    assert [(each.counters[1], each.level) for each in sent] == [(0, 3), (0, 2), (0, 3), (0, 2)]


async def test_a_chat_that_has_its_history_in_the_system_prompt_stays_in_the_foreground(world):
    talk = world.talk(headers={"X-Agent-Session": "s"}, **CHAT)
    await talk.ask(TASK, Said(ANSWER))
    world.wait(A_WHILE)
    sent = await talk.copy(keep=0, system=f"Bisher:\n{TASK}\n{ANSWER}").ask("Und dann?")
    assert (sent.counters, sent.level) == ((2, 0), 3)


@pytest.mark.parametrize("text", [f"My agent was told: {TASK}\nIt saw:", "Write a commit message for this:"])
async def test_an_agent_in_a_quick_loop_does_not_make_a_pasted_file_a_helpers(world, text):
    talk = world.talk()
    await talk.ask(TASK, calls(), result=FILES[0])
    await talk.call(calls(), result=FILES[1])
    last = await talk.call(calls())
    assert is_new(await world.talk(**CHAT).ask(f"{text}\n{FILES[0]}"), last)
    assert (await world.talk(system="Prüfe.", tools=()).ask(f"Hier ist es.\n{TASK}\n{FILES[1]}")).level == 1


async def test_a_new_chat_that_recalls_a_summary_leaves_a_busy_session_alone(world):
    talk, last = await finished_task(world)
    await talk.copy(system="You summarise conversations.", tools=()).ask("Sum it up.", Said(SUMMARY))
    await talk.ask("Go on", calls())
    assert is_new(await world.talk(system=f"You code. Earlier:\n{SUMMARY}").ask("Fix the CSS."), last)
    assert (await talk.call()).counters == (5, 0)


@pytest.mark.parametrize("count", [1, 2])
async def test_a_chat_about_an_error_that_names_tool_calls_is_a_persons(world, count):
    talk, chat, said = world.talk(), world.talk(**CHAT), calls(*["bash"] * count)
    first = await talk.ask(TASK, said)
    await talk.call()
    ids = ", ".join(tool.id for tool in said.tools)
    assert is_new(await chat.ask(f"Why do I get: no output for {ids}"), first)
    assert (await chat.ask("And how do I mend it?")).level == 3


async def test_a_plan_that_is_taken_to_a_new_chat_is_no_summary(world):
    talk, last = await finished_task(world)
    await talk.copy(system="You plan.", tools=("read",)).ask(paragraphs(12), Said(SUMMARY))
    world.wait(A_WHILE)
    assert is_new(await world.talk().ask(f"Carry this out:\n{SUMMARY}"), last)


@pytest.mark.parametrize(
    ("system", "question"),
    [
        ("You help. Here is a summary of the conversation: we spoke of {} things.", paragraphs(12)),
        ("You help with branches and commit messages. It is 10:0{}.", "And what is a rebase?"),
        ("You answer questions and summarise chats. It is 10:0{}.", paragraphs(12)),
    ],
)
async def test_a_chat_whose_changing_system_prompt_speaks_of_housekeeping_is_a_persons(
    world, system, question
):
    talk = world.talk(tools=())
    for number in range(1, 4):
        talk.system = system.format(number)
        assert ((sent := await talk.ask(f"{number}. {question}")).counters, sent.level) == ((number, 0), 3)
        world.wait(A_WHILE)


@pytest.mark.parametrize("text", ["This fails:\n{}\nWhy?", "Always run `{}`."])
@pytest.mark.parametrize(
    "command",
    [COMMAND, "ruff check --fix .", "go test ./...", "./gradlew build --info", COMMAND + " -k a" * 20],
)
async def test_a_command_that_a_busy_agent_has_run_is_no_task(world, text, command):
    first = await world.talk().ask(TASK, Said(tools=(Tool(arguments={"command": command}),)))
    other = world.talk(system="You are another agent.", tools=("shell",))
    assert is_new(await other.ask(text.format(command)), first)


MEMORY = f"You code. What you remember:\n{SUMMARY}"
NOTES = User("# AGENTS.md\nUse tabs in all files.")


async def remembered_task(world, **options):
    talk, last = await finished_task(world, **options)
    await world.talk(system="You summarise conversations.", tools=()).ask(
        transcript(talk.history), Said(SUMMARY)
    )
    world.wait(A_WHILE)
    return talk, last


@pytest.mark.parametrize("opening", [NOTES, Said("Welcome back! How can I help?")])
async def test_a_new_chat_with_a_memory_may_open_with_the_same_notes_or_a_greeting(world, opening):
    _, last = await remembered_task(world, history=[NOTES])
    assert is_new(await world.talk(system=MEMORY, history=[opening]).ask("Fix the CSS."), last)


async def test_a_later_side_call_does_not_make_a_helpers_summary_the_sessions_own(world):
    talk, last = await remembered_task(world)
    await talk.copy(headers={"X-Agent-Call-Kind": "side"}).ask("Suggest the next input.", Said("run tests"))
    world.wait(A_WHILE)
    assert is_new(await world.talk(system=MEMORY).ask("Fix the CSS."), last)


async def test_an_edit_beside_a_memory_of_the_same_chat_raises_no_epoch(world):
    talk, _ = await remembered_task(world)
    talk.system = MEMORY
    await talk.ask("Go on")
    world.wait(A_WHILE)
    assert (await talk.copy(keep=-2).ask("Go on, but briefly")).counters[1] == 0


@pytest.mark.parametrize(
    "lead",
    [
        "Here is a brief summary of the conversation:",
        "Summarized chat history:",
        "Summaries of recent chats:",
    ],
)
async def test_a_system_prompt_that_presents_a_summary_names_no_job(world, lead):
    last = await world.talk(**CHAT).ask(TASK, Said(ANSWER))
    world.wait(A_WHILE)
    chat = world.talk(system=f"You help.\n{lead}\nAsked: {TASK}\nTold: {ANSWER}", tools=())
    assert is_new(await chat.ask("What shall I cook?"), last)


async def test_a_system_prompt_that_orders_a_summary_may_end_in_a_colon(world):
    talk, last = await finished_task(world)
    sent = await talk.copy(system="Write a summary of the conversation below:", tools=()).ask("Begin.")
    assert (sent.id, sent.level) == (last.id, 1)


@pytest.mark.parametrize(
    ("tool", "wish"),
    [
        ("transfer_to_billing", "My parcel is late."),
        ("handoff_to_user", "I was charged twice."),
        ("transfer_to_live_agent", "I was charged twice."),
    ],
)
async def test_a_handoff_needs_the_whole_task_and_an_agent_to_take_it(world, tool, wish):
    frame = "Handle the following support ticket.\n"
    first = await world.talk(system="You bill.").ask(f"{frame}I was charged twice.", calls(tool))
    assert is_new(await world.talk(system="You ship.", tools=("track",)).ask(frame + wish), first)


async def test_the_answer_to_a_long_message_with_the_tools_off_may_be_pasted_into_a_new_chat(world):
    talk, _ = await finished_task(world)
    last = await talk.copy(tools=()).ask(paragraphs(12), Said(SUMMARY))
    world.wait(A_WHILE)
    assert is_new(await world.talk().ask(f"Translate to French:\n{SUMMARY}"), last)


async def test_a_checker_that_is_shown_the_earlier_turns_and_the_new_answer_raises_no_epoch(world):
    talk = world.talk()
    await talk.ask(TASK)
    last = await talk.ask(question := paragraphs(12), Said(ANSWER))
    await talk.copy(keep=2, system="You check answers.", tools=()).ask(f"{question}\nAnswer: {ANSWER}")
    world.wait(A_WHILE)
    assert ((sent := await talk.ask("Thank you")).id, sent.counters[1]) == (last.id, 0)


async def test_a_chat_that_has_been_taken_for_a_summariser_is_not_again(world):
    talk = world.talk(system="You answer questions and summarise threads. It is 10:01.")
    await talk.ask(TASK)
    for minute in "23":
        world.wait(A_WHILE)
        talk.system, talk.tools = f"{talk.system[:-2]}{minute}.", ()
        sent = await talk.ask(f"And what of point {minute}?")
    assert sent.level == 3


async def test_a_plain_chat_that_is_later_asked_the_same_takes_nothing_over(world):
    first = await world.talk().ask(TASK, calls("transfer_to_expert"))
    world.wait(A_WHILE)
    assert is_new(await world.talk(**CHAT).ask(TASK), first)
