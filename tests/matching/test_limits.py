"""However long a session or a request, and however many sessions, little is kept and little is searched."""

from dataclasses import replace

import pytest

from agenthint_proxy.agents import wording
from agenthint_proxy.facts.history import RESPONSE, TEXT, history_of
from agenthint_proxy.facts.reply import Outcome, Reply, ToolCall
from agenthint_proxy.matching import evidence, identity, quotes
from agenthint_proxy.sessions.fingerprints import Fingerprints
from tests.matching.texts import TASK, paragraphs, transcript
from tests.support import wire
from tests.support.wire import Said, User


def counting(monkeypatch, owner, name):
    seen, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: seen.append(arguments) or function(*arguments))
    return seen


def test_what_is_kept_of_a_session_stops_growing():
    kept = Fingerprints()
    for number in range(300):
        digests = history_of([(TEXT, f"{number} {part}") for part in range(20)])
        tools = [
            ToolCall(f"id{n}", "bash", paragraphs(9, f"{number} {n}")) for n in range(20 * (number > 297))
        ]
        kept = kept.with_response_id(history_of([(RESPONSE, str(number))])).with_summary((number,), number)
        kept = kept.with_reply(Reply(Outcome.COMPLETE, digests, f"The reply number {number}", tools))
    assert (len(kept.reply_digests), len(kept.response_ids), len(kept.each_summary())) == (32_768, 256, 4)
    assert (len(kept.exchanges), len(kept.tool_call_ids), len(kept.arguments)) == (8, 16, 72)


async def test_a_long_session_is_indexed_under_few_keys(world):
    talk = world.talk()
    for number in range(60):
        await talk.ask(paragraphs(8, number), Said(paragraphs(30, f"reply {number}")))
    assert len(world.tracker.sessions.index) < 50


@pytest.mark.parametrize("kept", [slice(2), slice(-2, None)], ids=["head", "tail"])
async def test_a_transcript_of_a_long_session_may_be_cut_at_either_end(world, kept):
    talk = world.talk()
    for number in range(12):
        last = await talk.ask(f"This is question {number}", Said(f"That is answer {number}"))
    assert (
        await world.talk(system="B", tools=()).ask(f"Kürze:\n{transcript(talk.history[kept])}")
    ).id == last.id


async def test_few_sessions_are_compared_however_many_have_said_the_same(world, monkeypatch):
    lines = [f"This is common line {number}" for number in range(20)]
    for number in range(200):
        await world.talk(system=str(number)).ask(lines[number % 20], Said(f"Reply {number % 20}"))
    aligned, quoted = (
        counting(monkeypatch, evidence, "align"),
        counting(monkeypatch, quotes.RequestPhrases, "quote_of"),
    )
    history = [entry for number in range(20) for entry in (User(f"Q{number}"), Said(f"Reply {number}"))]
    await world.talk(history=history).ask("More")
    assert len(aligned) == 24
    await world.talk().ask("\n".join(lines))
    assert len(quoted) == 64


async def test_a_system_prompt_that_shares_a_line_with_a_tools_result_makes_no_candidate(world, monkeypatch):
    notes = "Run the linter before every commit in this project"
    talk = world.talk()
    await talk.ask("Read the notes", wire.calls(), result=notes)
    await talk.call()
    examined = counting(monkeypatch, identity, "_is_written_out")
    assert (await world.talk(system=f"You are an agent.\n{notes}").ask("Fix the parser")).counters == (1, 0)
    assert not examined


async def test_few_keys_are_asked_for_however_long_the_history(world, monkeypatch):
    talk = world.talk()
    await talk.work(100)
    talk.history[2] = replace(talk.history[2], text="[cleared]")
    asked = counting(monkeypatch, world.tracker.sessions.index, "by_keys")
    assert (await talk.ask("More")).counters == (102, 1)
    assert sum(len(keys) for keys, _ in asked) < 100


@pytest.mark.parametrize(
    "texts",
    [
        [paragraphs(20_000)],
        [paragraphs(700, n) for n in range(16)],
        [f"A short part {n} " * 9 for n in range(9000)],
    ],
    ids=["one long", "several long", "many short"],
)
async def test_a_bounded_part_of_a_first_request_is_searched(world, monkeypatch, texts):
    searched = counting(monkeypatch, quotes, "all_phrases")
    asked = counting(monkeypatch, world.tracker.sessions.index, "by_keys")
    await world.send({"messages": [{"role": "user", "content": [{"text": text} for text in texts]}]})
    assert max(len(keys) for keys, _ in asked) < 4000
    assert len(searched) <= 64


async def test_a_bounded_number_of_words_are_tried_as_call_ids(world, monkeypatch):
    asked = counting(monkeypatch, world.tracker.sessions.index, "by_keys")
    await world.talk().ask(" ".join(wire.fresh_id() for _ in range(500)))
    assert max(len(keys) for keys, _ in asked) < 100


FILLER = "la " * 3000
ORDER = "Summarise the chat."


@pytest.mark.parametrize(
    ("system", "text"),
    [(FILLER[:300] + ORDER, ""), ("B", FILLER + ORDER + FILLER)],
    ids=["deep in the system prompt", "in the middle of a document"],
)
async def test_wording_counts_only_where_an_order_would_stand(world, system, text):
    await world.talk().ask(TASK, Said(answer := "The loop stops one token early."))
    assert (await world.talk(system=system, tools=()).ask(f"{answer}\n{text}")).level > 1


async def test_a_bounded_number_of_texts_are_searched_for_speakers(world, monkeypatch):
    talk, searched = world.talk(headers={"X-Agent-Session": "s"}), counting(monkeypatch, wording, "_edges")
    await talk.ask(TASK)
    parts = [{"text": f"Part {number}"} for number in range(200)]
    await world.send({"messages": [{"role": "user", "content": parts}]}, headers=talk.headers)
    assert len(searched) < 30


async def test_a_long_question_is_known_by_two_phrases_from_its_start(world):
    first = await world.talk().ask(paragraphs(8))
    assert len(world.tracker.registry.get(first.id).fingerprints.questions) == 2


async def test_a_command_is_looked_for_only_at_the_end_of_a_reply(world):
    talk = world.talk(tools=())
    await talk.ask("Observation: ok", Said(f"Here is the whole file.\n```python\n{paragraphs(100)}\n```"))
    assert (await talk.ask("Thanks")).level == 3
