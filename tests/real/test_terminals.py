"""Agents in their own terminal interfaces. However a turn stops, an idle agent pauses and is suspended."""

import asyncio
import shutil

import pytest

from tests.real.interfaces import APPROVAL, INPUT, INTERFACES, Person, prepare
from tests.real.tmux import terminal_with
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said, Tool
from tests.support.world import until

ENDLESS = "echo > started; tail -f started"


@pytest.fixture
def sit_down(stack, install, world):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")

    async def open_interface(name, hooks=True):
        agent = await install(name, name, world)
        prepare(name, agent, hooks)
        argv = INTERFACES[name].argv
        terminal = await stack.enter_async_context(terminal_with(argv, agent.environment, agent.project))
        person = Person(name, agent, terminal)
        await terminal.shows(person.interface.ready)
        return person

    return open_interface


async def launches(person, hooks):
    if hooks and person.name in ("claude", "pi"):  # the others say nothing before the first prompt

        async def sessions():
            return (await person.world.get())["sessions"]

        [session] = await until(sessions)
        await person.rests(session_id=session["session_id"])


async def approves_a_tool(person, hooks):
    await person.types("Make a file", person.touches(), Said("Made it."))
    if person.interface.approval:
        await person.terminal.shows(person.interface.approval)
        await person.reaches(APPROVAL if hooks else ("tool", "await_tool"))
        await person.terminal.answer(person.interface.approval, "Enter")
    await person.terminal.shows("Made it")
    await person.rests(at_once=True)
    assert [call.level for call in person.main_calls] == [3, 4 if hooks and person.interface.approval else 2]


async def escapes_from_an_approval(person, hooks):
    if person.interface.approval:
        await person.types("Make it again", person.touches())
        await person.terminal.shows(person.interface.approval)
        await person.reaches(APPROVAL if hooks else ("tool", "await_tool"))
        await person.terminal.answer(person.interface.approval, "Escape")
        await person.rests(at_once=hooks)


async def escapes_from_a_stream(person, hooks):
    events = wire.events(person.interface.api, Said("Halfway.\n\nMore to come"))
    first_words = next(number for number, event in enumerate(events) if b"Halfway" in event)
    await person.types("Tell a story", streaming(*events[: first_words + 1], asyncio.Event()))
    await person.terminal.shows("Halfway")
    await person.escapes()
    await person.rests()


async def escapes_from_a_tool(person, hooks):
    await person.types("Watch the file", person.runs(ENDLESS))
    await until((person.agent.project / "started").exists)
    await person.reaches(("tool", "await_tool"))
    await person.escapes()
    await person.rests(at_once=hooks)


async def meets_an_api_error(person, hooks):
    await person.types("Try once more", 400)
    await person.terminal.shows("scripted")
    await person.rests(at_once=hooks and person.name != "codex")  # which has no hook for it


async def compacts(person, hooks):
    await person.types("Leave it", Said("Left it."))
    await person.terminal.shows("Left it")
    await person.reaches(INPUT)
    await person.types("/compact")
    await person.terminal.shows(person.interface.compacted)
    await person.rests()


@pytest.mark.parametrize("hooks", [True, False], ids=["hooks", "no-hooks"])
@pytest.mark.parametrize("name", INTERFACES)
async def test_an_idle_agent_pauses_and_is_suspended(sit_down, name, hooks):
    person = await sit_down(name, hooks)
    for step in (
        launches,
        approves_a_tool,
        escapes_from_an_approval,
        escapes_from_a_stream,
        escapes_from_a_tool,
        meets_an_api_error,
        compacts,
    ):
        await step(person, hooks)
    await person.types("Thanks", Said("Welcome back."))
    await person.terminal.shows("Welcome back")

    first, last = person.main_calls[0], person.main_calls[-1]
    assert {call.id for call in person.main_calls} == {first.id}
    assert (last.level, last.counters[1], (await person.world.get())["session_count"]) == (3, 1, 1)
    assert {(call.id, call.level) for call in person.side_calls if call.hint} == {(first.id, 1)}
    if name == "claude":
        assert first.id == first.headers["X-Claude-Code-Session-Id"]


@pytest.mark.parametrize("name", INTERFACES)
async def test_a_conversation_that_is_left_and_resumed_waits_for_the_person(sit_down, name):
    person = await sit_down(name)
    await person.types("Say hello", Said("Hello there."))
    await person.terminal.shows("Hello there")
    await person.reaches(INPUT)
    await person.types(person.interface.new)
    await person.terminal.hides("Hello there")
    await person.types(person.interface.resume)
    await person.terminal.press_until("Enter", "Hello there")
    if name in ("claude", "pi"):  # these ended the conversation when it was left
        await person.reaches(("running", None))
    await person.rests()
    await person.types("Thanks", Said("Welcome back."))
    await person.terminal.shows("Welcome back")
    assert [(call.id, *call.counters) for call in person.main_calls[1:]] == [(person.main_calls[0].id, 2, 0)]


@pytest.mark.parametrize(
    ("name", "tool", "kind"), [("claude", "Agent", "general-purpose"), ("opencode", "task", "general")]
)
async def test_a_sub_agent_that_has_finished_is_over(sit_down, name, tool, kind):
    person = await sit_down(name)
    task = Tool(tool, {"description": "Look", "prompt": "Inspect the files.", "subagent_type": kind})
    await person.types("Send a scout", Said(tools=(task,)), Said("Inspected."))
    [child] = await until(lambda: [call for call in person.main_calls if call.parent])
    assert child.parent == person.main_calls[0].id
    await person.reaches(("finalize", None), child.id)
    await person.reaches(INPUT)


async def test_the_hooks_of_a_codex_sub_agent_name_its_thread(sit_down):
    person = await sit_down("codex")
    events = wire.events("responses", Said(tools=(Tool("spawn_agent", {"message": "Inspect the files."}),)))
    in_namespace = (event.replace(b'"name":', b'"namespace":"multi_agent_v1","name":') for event in events)
    await person.types("Send a scout", streaming(*in_namespace), Said("Inspected."))
    [child] = await until(lambda: [call for call in person.main_calls if call.parent])
    await person.reaches(INPUT, child.id)
    await person.reaches(INPUT)
    assert (child.parent, (await person.world.get())["session_count"]) == (person.main_calls[0].id, 2)
