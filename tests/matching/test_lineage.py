"""Forks and sub-agents, and the parents that must not be named."""

import asyncio
import re
from dataclasses import replace

import pytest

from tests.matching.texts import TASK, paragraphs
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Result, Said, Tool, User, calls


async def test_shared_examples_are_no_evidence_of_a_fork(world):
    examples = [User("What is 1+1?"), Said("It is 2.")]
    sent = [await world.talk(history=examples).ask(f"What is {n}+{n}?") for n in (2, 3)]
    assert sent[0].id != sent[1].id
    assert sent[1].parent is None


async def test_asking_again_after_a_good_reply_is_a_new_call_and_the_old_reply_a_fork(world):
    talk = world.talk()
    first = await talk.work(1)
    again = talk.copy(keep=-1)
    assert ((second := await again.call()).id, second.counters) == (first.id, (3, 0))
    assert (await talk.ask("From the first reply")).parent == first.id
    assert (await again.ask("From the second reply")).id == first.id


async def test_a_fork_names_its_parent_and_fork_point(world, api):
    """`forked_history`: Pi's fork."""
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


async def test_two_continuations_at_once_are_a_session_and_its_fork(served):
    talk, release = served.talk(), asyncio.Event()
    parent = await talk.work(1)
    served.provider.arrived.clear()
    slow = asyncio.create_task(talk.copy().ask("One way", streaming(release)))
    await served.provider.arrived.wait()
    other = await talk.ask("Another way")
    release.set()
    assert ((await slow).id, other.parent, other.counters) == (parent.id, parent.id, (1, 0))


async def test_a_sub_agent_is_a_session_of_its_own_that_no_person_waits_on(world):
    """`sub_agent`: those of Pi, Cline and Deep Agents."""
    talk = world.talk()
    parent = await talk.ask("Survey it", Said(tools=(Tool("task", {"prompt": "Inspect the lexer module"}),)))
    child = await world.talk(system="You are a scout.").ask("Task: Inspect the lexer module")
    assert (child.id != parent.id, child.parent, child.level) == (True, parent.id, 2)
    assert ((back := await talk.call()).id, back.counters) == (parent.id, (2, 0))


ERRAND = "Inspect the lexer module"


def delegates(task=ERRAND):
    return Said(tools=(Tool("task", {"prompt": task}),))


async def test_a_sub_agent_in_the_background_has_its_parent_and_opens_no_turn(world):
    talk = world.talk()
    parent = await talk.ask(TASK, delegates())
    await talk.call(calls())
    child = world.talk(system="You are a scout.")
    sent = [await child.ask(ERRAND), await child.ask("Now look at the printer")]
    assert [(each.parent, each.level) for each in sent] == [(parent.id, 2)] * 2
    assert sent[0].hint["session"]["derivation"] == {"relation": "spawn"}


async def test_a_task_that_two_sessions_have_given_names_no_parent_and_opens_no_turn(world):
    for _ in range(2):
        await world.talk().ask(TASK, delegates())
    assert ((child := await world.talk(system="You are a scout.").ask(ERRAND)).parent, child.level) == (
        None,
        2,
    )


async def test_the_session_whose_task_is_repeated_most_is_the_parent(world):
    task = f"{ERRAND}.\nReport what it does with tabs."
    parent = await world.talk().ask(TASK, delegates(task))
    await world.talk().ask("Another job entirely", delegates(f"{ERRAND}."))
    assert (await world.talk(system="You are a scout.").ask(task)).parent == parent.id


@pytest.mark.parametrize(("task", "is_child"), [(ERRAND, False), (paragraphs(2), True)])
async def test_one_phrase_does_not_make_a_sub_agent_of_the_same_agent(world, task, is_child):
    parent = await world.talk().ask(TASK, delegates(task))
    assert (await world.talk().ask(task)).parent == (parent.id if is_child else None)


@pytest.mark.parametrize(("tools", "is_child"), [(("bash",), False), (("search",), True)])
async def test_a_model_that_repeats_its_own_task_is_no_parent_of_another_run(world, tools, is_child):
    parent = await world.talk().ask(paragraphs(2), delegates(paragraphs(2)))
    sent = await world.talk(system="It is Tuesday.", tools=tools).ask(paragraphs(2))
    assert sent.parent == (parent.id if is_child else None)


async def test_a_task_from_the_same_template_is_no_sub_agent(world):
    await world.talk().ask(f"Do the task below.\n{TASK}", delegates())
    assert (await world.talk(system="B", tools=("edit",)).ask(f"Do the task below.\n{ERRAND}")).parent is None


async def test_an_old_tool_call_or_a_conversation_under_way_has_no_such_link(world):
    await world.talk().ask(TASK, delegates())
    under_way = world.talk(system="You are a scout.", history=[User("Hello"), Said("Hi")])
    assert (await under_way.ask(ERRAND)).parent is None
    world.wait(600_000)
    assert (await world.talk(system="You are a scout.").ask(ERRAND)).parent is None


async def test_a_sub_agent_without_tools_is_no_side_call(world):
    parent = await world.talk().ask(TASK, delegates("Summarise the chat history of the team"))
    child = await world.talk(system="You read.", tools=()).ask("Summarise the chat history of the team")
    assert (child.parent, child.level) == (parent.id, 2)


async def test_a_sub_agent_that_is_also_given_the_question_is_no_side_call(world):
    parent = await world.talk().ask(TASK, delegates())
    child = await world.talk(system="You summarise the conversation.", tools=("read",)).ask(
        f"{ERRAND}\n{TASK}"
    )
    assert (child.parent, child.level) == (parent.id, 2)


async def test_a_fork_that_begins_with_a_window_has_a_parent_and_no_fork_point(world):
    talk = world.talk()
    parent = await talk.work(1)
    await talk.work(3, "Now the lexer")
    fork = await talk.copy(history=talk.history[4:7]).ask("Another way")
    assert (fork.parent, fork.hint["session"]["derivation"]) == (parent.id, {"relation": "fork"})


async def test_a_fork_of_a_compacted_session_is_found_by_the_replies_that_open_it(world):
    talk = world.talk()
    await talk.work(5)
    talk.history = talk.history[-5:]
    parent = await talk.work(20, "A long job")
    assert (await talk.copy(keep=2).ask("Another way")).parent == parent.id


async def test_a_fork_from_before_a_compaction_is_found_by_the_first_replies(world):
    talk = world.talk()
    await talk.work(5)
    fork, talk.history = talk.copy(keep=5), talk.history[-5:]
    parent = await talk.work(20, "A long job")
    assert (await fork.ask("Another way")).parent == parent.id


async def test_a_declared_parent_outweighs_the_history_and_is_never_the_session_itself(world):
    talk = world.talk()
    await talk.work(2)
    fork = await talk.copy(keep=3, headers={"X-Agent-Session": "a", "X-Agent-Parent-Session": "b"}).call()
    assert (fork.parent, fork.hint["session"]["derivation"]) == ("b", {"relation": "fork"})
    assert (await world.send(headers={"X-Agent-Session": "c", "X-Agent-Parent-Session": "c"})).parent is None


async def test_a_parent_from_an_event_outweighs_what_traffic_suggests(served):
    talk = served.talk()
    await talk.work(1)
    await talk.ask("Delegate", delegates())
    for name, history in (("fork", talk.history[:3]), ("child", [])):
        await served.event("session_start", session_id=name, parent_session_id="root")
        other = served.talk(system="You are a scout.", history=history, headers={"X-Agent-Session": name})
        assert (await other.ask(ERRAND)).parent == "root"


@pytest.mark.parametrize("goes_on", [False, True])
async def test_examples_are_no_fork_when_the_model_answers_as_one_of_them_does(world, goes_on):
    examples = [User("A great film"), Said("positive"), User("A dull film"), Said("negative")]
    sent = []
    for n in range(3):
        talk = world.talk(history=examples)
        sent.append(await talk.ask(f"Film {n}", Said("positive")))
        sent += [await talk.ask("Why?")] if goes_on else []
    assert (len({each.id for each in sent}), {each.parent for each in sent}) == (3, {None})


async def test_a_template_that_the_model_copies_into_its_plan_makes_no_parent(world):
    steps = "Run the whole test suite first.\nThen reproduce the fault in a script."
    await world.talk().ask(f"Fix issue 1 of the parser.\n{steps}", delegates(steps))
    sent = await world.talk().ask(f"Fix issue 2 of the lexer.\n{steps}")
    assert (sent.parent, sent.level) == (None, 3)


async def test_a_fork_from_far_back_is_found_after_a_long_opening_of_examples(world):
    examples = [entry for number in range(6) for entry in (User(f"Example {number}"), Said("Ok."))]
    talk = world.talk(history=examples)
    parent = await talk.work(30)
    assert (await talk.copy(keep=15).ask("Another way")).parent == parent.id


async def test_a_fork_with_a_long_history_from_elsewhere_is_found_by_its_beginning(world):
    talk = world.talk()
    await talk.work(1)
    parent = await talk.work(1, "Now the lexer")
    unseen = [entry for number in range(40) for entry in (User(f"Q{number}"), Said(f"A{number}"))]
    assert (await talk.copy(history=talk.history[:4] + unseen).ask("More")).parent == parent.id


async def test_a_shared_question_and_an_edited_opening_make_no_fork(world):
    talk = world.talk(tools=())
    await talk.ask(TASK, Said("OK"))
    await talk.ask("More")
    other = world.talk(tools=(), history=[User("Hi"), Said("OK"), User("Hm"), Said("Well")])
    assert (await other.ask(TASK)).parent is None


@pytest.mark.parametrize(
    "template",
    [
        "Review the file {{item}} for spelling mistakes of any kind.",
        "Count the lines of code in the file {item}",
    ],
)
async def test_a_sub_agent_may_be_made_from_a_template(world, template):
    """As those of Kimi Code's swarm are."""
    parent = await world.talk().ask(TASK, delegates(template))
    task = re.sub("{+item}+", "a.py", template)
    child = await world.talk(system="You are a scout.").ask(f"<git>main</git>\n{task}")
    assert (child.parent, child.level) == (parent.id, 2)
    assert (await world.talk(system="You are a scout.").ask("Review the file b.py for me")).parent is None


@pytest.mark.parametrize("parent_goes_first", [True, False])
async def test_a_sub_agent_may_start_from_a_copy_of_its_parent(world, parent_goes_first):
    """As those of Letta Code do."""
    talk, task = world.talk(), f"{ERRAND}. Report what it does with tabs."
    parent = await talk.ask(TASK, delegates(task))
    copy = talk.copy()
    copy.history[-1] = replace(copy.history[-1], text="You are the copy.")
    if parent_goes_first:
        await talk.call(calls())
    child = await copy.ask(task, calls())
    assert (child.parent, child.level, child.hint["session"]["derivation"]["relation"]) == (
        parent.id,
        2,
        "spawn",
    )
    assert [(await each.call()).id for each in (talk, copy)] == [parent.id, child.id]


@pytest.mark.parametrize("text", ["Started:\nThe skill was given this.\n{}", f"{ERRAND}."])
async def test_a_message_that_only_echoes_a_tools_arguments_stays_in_its_session(world, text):
    talk, task = world.talk(), f"{ERRAND}. Report what it does with tabs."
    first = await talk.ask(TASK, delegates(task))
    assert (await talk.ask(text.format(task))).id == first.id


async def test_a_person_who_goes_back_to_a_question_that_the_model_passed_to_a_tool_makes_a_fork(world):
    talk, question = world.talk(), f"{ERRAND}. What does it do with tabs?"
    await talk.ask(TASK)
    await talk.ask(question, delegates(question))
    await talk.call()
    again = await talk.copy(keep=3).call()
    assert (again.hint["session"]["derivation"]["relation"], again.level) == ("fork", 3)


async def test_a_sub_agent_may_start_while_its_parents_reply_still_streams(served, api):
    """As those of Crush do."""
    reply = Said(tools=(*delegates().tools, Tool("task", {"prompt": "Count the lines of the printer"})))
    events, release = wire.events(api, reply), asyncio.Event()
    cut = next(at for at, event in enumerate(events) if reply.tools[1].id.encode() in event)
    served.provider.answers.append(streaming(*events[:cut], release, *events[cut:]))
    talk = served.talk(api=api, stream=True, history=[User(TASK)])
    async with served.post(talk.body(), wire.PATHS[api]) as response:
        await response.content.readexactly(len(b"".join(events[:cut])))
        child = await served.talk(api=api, system="You are a scout.").ask(ERRAND)
        release.set()
        await response.read()
    talk.history += [reply, *(Result(tool.id) for tool in reply.tools)]
    back = await talk.call()
    assert (child.parent, child.level, back.counters) == (back.id, 2, (2, 0))
