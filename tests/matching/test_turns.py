"""Which calls a person waits on."""

import pytest

from tests.matching.texts import TASK, paragraphs
from tests.support.provider import streaming
from tests.support.wire import Said, User, calls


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
    """`no_new_text` and `written_by_agent`: mini-swe-agent's outputs and its complaints."""
    talk = world.talk()
    await talk.ask("Fix the parser")
    assert (await talk.ask(text)).level == level


async def test_a_person_may_speak_after_a_tool_result_or_an_aborted_reply(served):
    talk = served.talk()
    first = await talk.ask("Fix it", calls())
    steered = await talk.ask("Keep it short", streaming(b": working\n\n", "cut"))
    again = await talk.ask("Never mind")
    assert [(each.id, each.counters[0], each.level) for each in (steered, again)] == [
        (first.id, n, 3) for n in (2, 3)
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


async def test_in_a_group_chat_another_agents_reply_is_no_persons_input(world):
    """`relayed_reply`: AutoGen's group chats."""
    writer, critic = world.talk(system="You write."), world.talk(system="You criticise.")
    await writer.ask("Write a poem", Said("Roses are red, violets blue."))
    assert (await critic.ask("Roses are red, violets blue.", Said("That is hardly original."))).level == 2
    assert (await writer.ask("That is hardly original.")).level == 2


CLAUDE = {"headers": {"X-Claude-Code-Session-Id": "s"}}
QWEN = {"headers": {"User-Agent": "QwenCode/0.9 (linux)"}}
AIDER = {"system": "Act as an expert software developer."}


@pytest.mark.parametrize(
    ("agent", "text", "level"),
    [
        (QWEN, "Please continue.", 2),
        (CLAUDE, "Please continue. Also add tests.", 3),
        (CLAUDE, "Stop hook feedback: run the tests", 2),
        ({}, "Stop hook feedback: run the tests", 3),
        (AIDER, "I ran this command: pytest", 2),
        ({}, "I ran this command: pytest", 3),
        (CLAUDE, "[SUGGESTION MODE: guess what comes next]", 1),
        ({}, "[SUGGESTION MODE: guess what comes next]", 3),
    ],
)
async def test_an_agents_wording_applies_only_to_it(world, agent, text, level):
    talk = world.talk(**agent)
    await talk.ask(TASK)
    assert (await talk.ask(text)).level == level


@pytest.mark.parametrize(
    ("text", "after_tool", "level"),
    [
        ("<budget>3 steps left</budget>", True, 2),
        ("<budget>3 steps left</budget>", False, 3),
        ("<b>Stop</b> and look at <i>this</i>", True, 3),
        ("<context>x</context> Now the lexer", False, 3),
        ("<context>x</context><user_query>Now the lexer</user_query>", False, 3),
    ],
)
async def test_markup_is_the_agents_when_it_is_the_whole_message(world, text, after_tool, level):
    talk = world.talk()
    await talk.ask(TASK, calls() if after_tool else None)
    assert (await talk.ask(text)).level == level


async def test_whatever_opens_a_conversation_was_asked_for(world):
    """`first_request`: that of every agent."""
    assert (await world.talk().ask("Exit code: 137\nKilled")).level == 3
    assert (await world.talk().ask("Parse error on line 3, why?")).level == 3
    assert (await world.talk(history=[User(TASK), Said("ls")]).ask("Parse error: no action")).level == 2


async def test_the_agents_own_word_on_who_caused_a_call_is_taken(world):
    talk = world.talk(headers={"X-Claude-Code-Session-Id": "s"})
    copilot = world.talk(headers={"x-initiator": "agent", "x-interaction-type": "conversation-agent"})
    assert [(await each.ask(f"Task for {id(each)}")).level for each in (talk, copilot)] == [3, 2]


async def test_a_picture_alone_is_a_persons_once_the_agent_has_handed_back(world):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,1"}}]}
    assert (await world.send({"messages": [picture]})).level == 3
    for answer, level in ((Said("Show me."), 3), (calls("screenshot"), 2)):
        talk = world.talk()
        await talk.ask(TASK, answer)
        body = talk.copy(keep=2).body()
        assert (await world.send(body | {"messages": [*body["messages"], picture]})).level == level


async def test_going_back_or_asking_again_is_a_persons_doing(world):
    talk = world.talk(headers={"X-Agent-Session": "s"})
    for number in range(3):
        await talk.ask(f"Question {number}")
    assert (await talk.copy(keep=3).call()).level == 3


@pytest.mark.parametrize(("padding", "added", "level"), [(3, "", 2), (3, "Stop that. ", 3), (1, "", 3)])
async def test_instructions_that_the_agent_repeats_after_each_tool_open_no_turn(world, padding, added, level):
    """`repeated_text`: CrewAI 1.15.56 says `post_tool_reasoning` after each tool."""
    talk, instructions = world.talk(), paragraphs(padding, "the format of the answer")
    await talk.ask(TASK, calls())
    await talk.ask(instructions, calls())
    assert (await talk.ask(added + instructions)).level == level
    assert (await talk.ask(instructions)).level == 3


async def test_a_person_may_send_a_long_first_message_again_after_a_tool(world):
    talk = world.talk()
    await talk.ask(paragraphs(5), calls())
    assert (await talk.ask(paragraphs(5))).level == 3


POEM = "Roses are red, violets blue.\nSugar is sweet, and so on."


@pytest.mark.parametrize(
    ("text", "system", "waited", "level"),
    [
        (f"writer: {POEM}", "You criticise.", 0, 2),
        (f"{POEM}\n{paragraphs(3)}", "You criticise.", 0, 3),
        ("Roses are red, violets blue.\nIs that the start of a real poem?", "You criticise.", 0, 3),
        (POEM, "You write.", 0, 3),
        (POEM, "You criticise.", 600_000, 3),
    ],
)
async def test_only_the_whole_fresh_reply_of_another_agent_is_a_relayed_one(
    world, text, system, waited, level
):
    other = world.talk(system=system)
    await other.ask("Stand by")
    await world.talk(system="You write.").ask("Write a poem", Said(POEM))
    world.wait(waited)
    assert (await other.ask(text)).level == level


async def test_a_person_who_begins_as_another_conversations_reply_did_opens_a_turn(world):
    await world.talk(system="A").ask("Is the cafe open?", Said("I am afraid that I cannot say. No."))
    talk = world.talk(system="B")
    await talk.ask("Renew my loans")
    assert (await talk.ask("I am afraid that I cannot say.")).level == 3


async def test_tool_output_in_a_group_chat_opens_no_turn(world):
    code = "Run this to get the total.\n```\nprint(4 + 5)\n```"
    await world.talk(system="You write code.", tools=()).ask("Add up the invoices", Said(code))
    reviewer = world.talk(system="You review.", tools=(), history=[User("Add up the invoices"), User(code)])
    assert ((sent := await reviewer.ask("exitcode: 0\nCode output: 9")).counters, sent.level) == ((1, 0), 2)


COMMAND = "I will wait.\n```bash\nsleep 900\n```"


@pytest.mark.parametrize(
    ("before", "reply", "text", "tools", "level"),
    [
        (TASK, COMMAND, "The command <command>sleep 900</command> timed out.", (), 2),
        ("Observation: ok", COMMAND, "Nothing was printed.", (), 2),
        ("Observation: ok", "<execute>ls</execute>", "a.py", (), 2),
        (f"{TASK}\nbash-$", COMMAND, "a.py\nbash-$", (), 2),
        ("continue", COMMAND, "continue", (), 3),
        ("Mend:\n```\na\n```", COMMAND, "And:\n```\nb\n```", (), 3),
        (TASK, COMMAND, "Why so long?", (), 3),
        ("Observation: ok", "It is done.", "Thanks", (), 3),
        ("Observation: ok", COMMAND, "Thanks", ("bash",), 3),
    ],
)
async def test_what_follows_a_command_in_plain_text_may_be_its_output(
    world, before, reply, text, tools, level
):
    """`command_output`: SWE-agent and mini-swe-agent."""
    talk = world.talk(tools=tools)
    await talk.ask(before, Said(reply))
    assert (await talk.ask(text)).level == level


async def test_a_person_answers_after_a_handoff_to_the_user(world):
    talk = world.talk()
    await talk.ask("Refund my booking", calls("transfer_to_user"))
    assert (await talk.ask("Yes, please")).level == 3


async def test_a_handoff_that_retells_a_longer_history_opens_no_turn(world):
    talk = world.talk()
    await talk.ask(TASK)
    first = await talk.ask("Will my premium go up?", calls("transfer_to_reception"))
    history = [User(TASK), Said("In short: a claim."), User("Will my premium go up?")]
    sent = await world.talk(system="You are the reception.", history=history).ask("For context: a transfer")
    assert (sent.id, sent.level) == (first.id, 2)


async def test_a_persons_next_message_in_a_held_history_may_equal_the_last(world):
    talk = world.talk(api="responses", conversation="c")
    assert [(await talk.copy().ask(text)).level for text in ("One", "Go on", "Go on")] == [3, 3, 3]


async def test_a_turn_id_counts_only_when_both_calls_have_one(world):
    talk, numbered = world.talk(), {"thread-id": "t", "x-codex-turn-metadata": '{"turn_id": "1"}'}
    sent = []
    for talk.headers in (numbered, {"X-Agent-Session": "t"}, numbered):
        sent.append(await talk.call(calls()) if sent else await talk.ask(TASK, calls()))
    assert [each.level for each in sent] == [3, 2, 2]


async def test_a_person_may_interrupt_a_command_that_was_not_the_last_reply(world):
    talk = world.talk(tools=())
    await talk.ask(TASK)
    talk.history += [User("Observation: ok"), User(COMMAND)]
    assert (await talk.ask("Stop")).level == 3


async def test_a_question_after_steps_that_were_merged_into_one_reply_opens_a_turn(world):
    talk = world.talk(tools=(), headers={"X-Agent-Session": "s"})
    for text in (TASK, "Observation: one", "Observation: two"):
        await talk.ask(text)
    talk.history[1:] = [Said("All of those steps, and the answer")]
    assert (await talk.ask("And the lexer?")).level == 3


@pytest.mark.parametrize(
    "reply", ['{{"plan": "Sehen", "keys": "{}\\n"}}', "Gut.\n```sh\n{}\n```", "Aktion: {}"]
)
@pytest.mark.parametrize(
    "frame",
    ["Ergebnis:\n$ {}\n{}", "Ausgabe von `{}`: {}", "Résultat de {}:\n{}", "输出\uff1a\nme@box:~# {}\n{}"],
)
async def test_output_echoes_its_command_or_has_the_frame_of_one_that_did(world, reply, frame):
    """Terminus 2 sends its terminal's screen."""
    talk = world.talk(tools=())
    sent = [await talk.ask(TASK, Said(reply.format("ls -a")))]
    sent.append(await talk.ask(frame.format("ls -a", "a.py"), Said("Ich warte.")))
    sent.append(await talk.ask(frame.format("…", "b.py"), Said("Fertig.")))
    sent.append(await talk.ask("Danke. Jetzt der Lexer"))
    assert [each.level for each in sent] == [3, 2, 2, 3]


@pytest.mark.parametrize(("text", "level"), [("Ergebnis: 3 Dateien", 2), ("Frage: und jetzt", 3)])
async def test_the_instructions_may_name_the_label_of_output(world, text, level):
    talk = world.talk(system="Schreibe so.\nFrage: …\nAktion: …\nErgebnis: …", tools=())
    await talk.ask("Frage: was liegt hier", Said("Aktion: zeige alles"))
    assert (await talk.ask(text)).level == level


@pytest.mark.parametrize(
    "text",
    [
        "Exit code: 137 when I run it. Why?",
        "$ make test\nKilled\nWhat now?",
        "I ran make test and got this:\nKilled",
        "`make test` is too slow for me.",
        "Error: no rule for that target",
    ],
)
async def test_a_person_may_speak_of_a_command(world, text):
    talk = world.talk(tools=())
    assert (await talk.ask(text, Said("Try this.\n```sh\nmake test\n```"))).level == 3
    assert (await talk.ask(text)).level == 3


async def test_a_question_among_outputs_is_output(world):
    talk = world.talk(tools=())
    for text in (TASK, "Observation: a door"):
        await talk.ask(text)
    assert (await talk.ask("Observation: which door do you mean?")).level == 2


async def test_a_closing_block_may_be_empty(world):
    talk = world.talk(tools=())
    await talk.ask(TASK, Said("Nothing to run.\n```sh\n\n```"))
    assert (await talk.ask("Here is more:\nthe lexer")).level == 3


async def test_a_person_may_say_the_word_that_another_agent_has_just_said(world):
    talk = world.talk()
    await talk.ask(TASK)
    await world.talk(system="You judge.").ask("Is the sky blue?", Said("yes"))
    assert (await talk.ask("yes")).level == 3


@pytest.mark.parametrize("steps", [1, 3])
async def test_a_question_opens_a_turn_when_the_last_turns_tool_calls_have_been_dropped(world, steps):
    """Griptape and PraisonAI keep only each turn's question and answer."""
    talk = world.talk()
    first = await talk.work(steps)
    del talk.history[1:-1]
    sent = await talk.ask("Now the lexer")
    assert (sent.id, sent.counters, sent.level) == (first.id, (steps + 2, 1), 3)


async def test_a_note_that_counts_the_steps_opens_no_turn(world):
    """`repeated_text`: DSPy's ReAct sends one after each result, and below each question."""
    note = "This is step {} of 9.\n" + "Think first, and then pick one of the tools. " * 3 + "Be brief."
    talk = world.talk()
    texts = [f"Fix it.\n{note.format(1)}", note.format(2), note.format(3), f"Test it.\n{note.format(1)}"]
    assert [(await talk.ask(text, calls())).level for text in texts] == [3, 2, 2, 3]
