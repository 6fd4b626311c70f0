"""Calls that frameworks make around an agent: graders, planners, summarisers and other members of a team."""

import pytest

from tests.matching.texts import SUMMARY, TASK
from tests.support.wire import Said, User, calls

QUESTION, ANSWER = "When does the night ferry leave?", "It leaves at ten past eleven."


@pytest.mark.parametrize(
    "text",
    [
        f'Noten vergeben.\n{{"frage": {QUESTION}, "antwort": {ANSWER}}}',
        f"Noten vergeben, zur Frage `{QUESTION}` und zur Antwort `{ANSWER}`",
    ],
)
async def test_a_grader_serves_the_session_whose_answer_it_is_shown(world, text):
    last = await world.talk().ask(QUESTION, Said(ANSWER))
    sent = await world.talk(system=None, tools=()).ask(text)
    assert (sent.id, sent.counters, sent.level) == (last.id, (1, 0), 1)


async def test_the_next_step_of_a_pipeline_is_a_session_of_its_own(world):
    last = await world.talk().ask(QUESTION, Said(ANSWER))
    sent = await world.talk(system="You write notices.", tools=()).ask(f"Make a poster of this.\n{ANSWER}")
    assert (sent.id != last.id, sent.parent, sent.counters) == (True, None, (1, 0))


async def test_an_order_in_a_closing_system_message_makes_a_side_call_in_any_language(world):
    talk = world.talk()
    await talk.ask(QUESTION, Said(ANSWER))
    last = await talk.ask("And the one after that?")
    body = talk.copy(keep=2, system=None, tools=()).body()
    body["messages"].append({"role": "system", "content": "Fasse das Gespräch zusammen."})
    sent = await world.send(body)
    assert (sent.id, sent.counters, sent.level) == (last.id, (2, 0), 1)


async def test_the_next_member_of_a_group_chat_neither_continues_nor_forks_the_last(world):
    shared = [Said("The team is to write a timetable."), Said("Look the ferries up first.")]
    clerk = world.talk(system="You look things up.", history=shared)
    await clerk.call(calls())
    last = await clerk.call(Said(ANSWER))
    history = [*shared, Said(ANSWER), Said("Now write it out.")]
    sent = await world.talk(system="You write.", tools=(), history=history).call()
    assert (sent.id != last.id, sent.parent, sent.counters) == (True, None, (1, 0))


@pytest.mark.parametrize(("reply", "level"), [(calls(), 2), (Said("Found it."), 3)])
async def test_a_question_restated_after_a_summary_opens_a_turn_only_if_the_last_had_ended(
    world, reply, level
):
    """`question_restated`: Crush queues the request again after a summary (internal/agent/agent.go)."""
    talk = world.talk()
    await talk.ask(TASK, calls())
    first = await talk.call(reply)
    await talk.copy(system="You condense a conversation.", tools=()).ask("Sum it up.", Said(SUMMARY))
    talk.history = [User(SUMMARY)]
    sent = await talk.ask(f"We ran out of room. What was wanted: `{TASK}`")
    assert (sent.id, sent.counters, sent.level) == (first.id, (3, 1), level)


async def test_a_planner_that_comes_before_its_agent_takes_nothing_from_it(world):
    """Nothing shows yet that it is a helper, so it passes for a session."""
    planner = await world.talk(system=None, tools=()).ask(f"Reword this as two searches: {QUESTION}")
    sent = await world.talk().ask(QUESTION)
    assert (sent.id != planner.id, sent.parent, sent.counters, sent.level) == (True, None, (1, 0), 3)


async def test_a_bare_continue_is_taken_for_a_persons_word(world):
    """Some agents send it themselves, but so do people."""
    talk = world.talk()
    await talk.work(1)
    assert (await talk.ask("continue")).level == 3
