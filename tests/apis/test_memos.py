"""The memos change how long reading takes, and never what is read."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from agenthint_proxy.apis import api_at, prompt_readers
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.memos import RememberingReader, new_message_memo
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.facts.history import kinds_of
from tests.apis.reading import QUESTION
from tests.support import wire
from tests.support.strategies import ENTRIES, mutated
from tests.support.wire import Said, User

CHAT = api_at(wire.PATHS["chat"])
LAYOUTS = st.fixed_dictionaries(
    {"indent": st.sampled_from([None, 1]), "ensure_ascii": st.booleans(), "sort_keys": st.booleans()}
)
RUNS_OF_USER_TEXT = st.integers(1, 25).map(lambda count: [User(f"Note {at}") for at in range(count)])


def fail(error):
    raise error


def remembering(api, max_messages=1000):
    """It reads as the proxy does: on the event loop if it can."""
    reader = RememberingReader(api, max_messages, fail, new_message_memo())
    return lambda body: reader.read_if_quick(body) or reader.read(body)


def facts(read, body):
    try:
        prompt = read(body)
        text = prompt.source
        return (
            structs.replace(prompt, source=None),
            text.opening(),
            text.latest(),
            text.messages_holding(9),
            [text.reply_without_ids(prompt.history[:8], after) for after in (1, 5, 20)],
            text.has_tokens(128),
        )
    except Unreadable as cause:
        return str(cause)


def assert_alike(api, bodies, max_messages=1000):
    read = remembering(api, max_messages)
    for body in bodies:
        assert facts(read, body) == facts(PromptReader(api, max_messages).read, body)


@settings(max_examples=40)
@given(st.sampled_from(wire.APIS), st.lists(ENTRIES, min_size=18, max_size=40), LAYOUTS, st.data())
def test_whatever_was_read_before_a_request_reads_as_the_plain_reader_has_it(name, history, layout, data):
    history, system, bodies = [User("Start " * 4000), *history], "Be brief.", []
    orders = [{"role": "system", "content": f"Order {at}"} for at in range(data.draw(st.integers(0, 12)))]
    for _ in range(data.draw(st.integers(4, 9))):  # mostly additions; at times a change, or a cut
        at, replaced = data.draw(st.integers(1, 150)), data.draw(st.sampled_from([1, 3, 100]))
        history[at : at + replaced] = data.draw(st.lists(ENTRIES, max_size=9) | RUNS_OF_USER_TEXT)
        system += data.draw(st.sampled_from(["", "", "", "!"]))
        request = wire.request(name, history, system, ["bash"])
        request["input" if name == "responses" else "messages"][:0] = orders
        body = json.dumps(request, **data.draw(st.sampled_from([layout, layout, layout, {}]))).encode()
        bodies += [body, body, data.draw(mutated(body))]
    assert_alike(api_at(wire.PATHS[name]), bodies, data.draw(st.sampled_from([1000, 50])))


def chat_body(*messages):
    return json.dumps({"messages": messages}).encode()


def test_a_bookmark_does_not_hide_what_has_come_since_the_model_last_spoke():
    notes = [{"role": "user", "content": f"{at} " * 600} for at in range(40)]
    said = {"role": "assistant", "content": "Fine."}
    assert_alike(CHAT, [chat_body(said, *notes, said, QUESTION)] * 3 + [chat_body(said, *notes, QUESTION)])


def test_system_messages_that_render_alike_are_not_taken_for_each_other():
    schemas = [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    offers = [{"role": "system", "tools": [{"name": "f", "parameters": each}]} for each in schemas]
    assert_alike(CHAT, [chat_body(offer, QUESTION) for offer in offers])


def test_a_bookmark_is_not_used_where_its_bytes_are_not_the_messages():
    long = json.dumps(wire.request("chat", [User(f"{number} " * 1900) for number in range(30)])["messages"])
    moved = f'{{"examples": {long}, "messages": {json.dumps([QUESTION] * 15)}}}'
    assert_alike(CHAT, [f'{{"messages": {long}}}'.encode()] * 3 + [moved.encode()])


@pytest.mark.parametrize("count", [1, 8, 9, 12])
def test_the_digest_of_system_messages_stays_as_the_history_grows(count):
    orders, read = [{"role": "system", "content": f"Order {at}"} for at in range(count)], remembering(CHAT)
    assert len({read(chat_body(*orders, *[QUESTION] * more)).system for more in range(1, 30)}) == 1


def test_a_follow_up_parses_only_what_is_new(api):
    chosen, parsed = api_at(wire.PATHS[api]), []
    read = remembering(replace(chosen, open=lambda body: parsed.append(len(body)) or chosen.open(body)))
    history = []
    for number in range(200):
        history += [User(f"{number} " * 300), Said("Fine.")]
        read(json.dumps(wire.request(api, history)).encode())
    assert max(parsed[40:]) < 16_000


def test_the_messages_of_many_agents_are_remembered_where_no_bookmark_helps():
    parsed = []
    read = remembering(replace(CHAT, pieces=lambda each: parsed.append(each) or CHAT.pieces(each)))
    histories = [[User(f"{agent} {number}") for number in range(200)] for agent in range(250)]
    for system in ("It is noon.", "It is later."):
        parsed.clear()
        for history in histories:
            read(json.dumps(wire.request("chat", history, system)).encode())
    assert len(parsed) <= 4 * len(histories)


def test_what_one_api_has_read_does_not_stand_for_the_same_bytes_in_another():
    calling = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "bash", "input": {}}]}
    body, readers = chat_body(QUESTION, calling, QUESTION, QUESTION), prompt_readers(1000, fail)
    assert [kinds_of(readers[api].read(body).history) for api in ("chat", "messages")] == [b"hhh", b"hchh"]
