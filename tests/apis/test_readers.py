"""What is read depends on neither chunking, nor layout, nor what has been read before."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from agenthint_proxy.apis import api_at, prompt_readers
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.replies import ReplyReader
from agenthint_proxy.apis.sse import EventSplitter
from agenthint_proxy.facts.history import SYSTEM, history_of, kinds_of
from tests.apis.reading import QUESTION, coming_back
from tests.support import wire
from tests.support.strategies import ENTRIES, REPLIES, cut_up, mutated
from tests.support.wire import Said, Tool, User

APIS = st.sampled_from(wire.APIS)
LAYOUTS = st.fixed_dictionaries(
    {"indent": st.sampled_from([None, 1]), "ensure_ascii": st.booleans(), "sort_keys": st.booleans()}
)


def read_reply(api, chunks, coding=""):
    reader = ReplyReader(api_at(wire.PATHS[api]), coding, 1 << 20, 1 << 24)
    try:
        for chunk in chunks:
            if reader.take(chunk):
                reader.parse()
            if reader.assembler.closed:
                break
        return reader.reply()
    except Unreadable as cause:
        return str(cause)


def facts(prompt):
    source = prompt.source
    return (
        structs.replace(prompt, source=None),
        source.opening(),
        source.latest(),
        source.messages_holding(9),
        source.has_tokens(128),
    )


@given(
    APIS,
    st.lists(ENTRIES, min_size=12, max_size=30),
    st.lists(
        st.tuples(st.integers(0, 200), st.lists(ENTRIES, max_size=9), st.booleans()), min_size=4, max_size=9
    ),
    LAYOUTS,
)
def test_the_remembered_routes_agree_with_reading_everything(name, history, edits, layout):
    api, system = api_at(wire.PATHS[name]), "Be brief."
    reader, history = PromptReader(api, 1000), [User("Start " * 4000), *history]
    for at, entries, new_system in edits:  # mostly additions; at times a change, or a cut
        history[at + 1 : at + 4] = entries
        system += "!" * (new_system and at < 50)
        request = wire.request(name, history, system)
        remembered = reader.read(json.dumps(request, **layout).encode())
        pieces = api.pieces(list(map(api.message, api.open(json.dumps(request).encode()).messages)))
        assert remembered.history == history_of(piece for piece in pieces if piece[0] != SYSTEM)
        assert facts(remembered) == facts(
            PromptReader(api, 1000).read(json.dumps(request, **layout).encode())
        )


def test_a_follow_up_parses_only_what_is_new(api):
    chosen, parsed = api_at(wire.PATHS[api]), []
    watched = replace(chosen, open=lambda body: parsed.append(len(body)) or chosen.open(body))
    reader, history = PromptReader(watched, 1000), []
    for number in range(200):
        history += [User(f"{number} " * 300), Said("Fine.")]
        reader.read(json.dumps(wire.request(api, history)).encode())
    assert max(parsed[40:]) < 12_000


def test_the_messages_of_many_agents_are_remembered_where_no_bookmark_helps():
    parsed = []
    chat = api_at(wire.PATHS["chat"])
    reader = PromptReader(replace(chat, pieces=lambda each: parsed.append(each) or chat.pieces(each)), 1000)
    histories = [[User(f"{agent} {number}") for number in range(200)] for agent in range(250)]
    for system in ("It is noon.", "It is later."):
        parsed.clear()
        for history in histories:
            reader.read(json.dumps(wire.request("chat", history, system)).encode())
    assert len(parsed) <= 4 * len(histories)


def test_what_one_api_has_read_does_not_stand_for_the_same_bytes_in_another():
    calling = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "bash", "input": {}}]}
    body = json.dumps({"messages": [QUESTION, calling, QUESTION, QUESTION]}).encode()
    readers = prompt_readers(1000, None)
    assert [kinds_of(readers[api](body).history) for api in ("chat", "messages")] == [b"hhh", b"hchh"]


@pytest.mark.parametrize("call_id", [0, 7, None, False, ["a"]])
def test_a_result_is_read_whatever_stands_for_the_id_of_its_call(call_id):
    result = {"role": "tool", "content": "42"}
    assert coming_back("chat", result | {"tool_call_id": call_id}) == coming_back("chat", result) != b""


def test_a_bookmark_is_not_used_where_its_bytes_are_not_the_messages():
    reader = PromptReader(api_at(wire.PATHS["chat"]), 1000)
    long = json.dumps(wire.request("chat", [User(f"{number} " * 900) for number in range(20)])["messages"])
    for _ in range(3):
        assert reader.read(f'{{"messages": {long}}}'.encode()).messages == 20
    short = json.dumps([{"role": "user", "content": "Hello"}] * 5)
    assert reader.read(f'{{"examples": {long}, "messages": {short}}}'.encode()).messages == 5


@given(APIS, REPLIES, st.booleans())
def test_a_reply_reads_as_it_does_when_it_comes_back(name, said, stream):
    request = json.dumps(wire.request(name, [User("Hello"), said])).encode()
    reply = read_reply(name, wire.reply_chunks(name, said, stream))
    assert reply.digests == PromptReader(api_at(wire.PATHS[name]), 1000).read(request).history[8:]
    assert (reply.usage.output, len(reply.tool_calls)) == (said.output_tokens, len(said.tools))


@given(APIS, REPLIES, st.booleans(), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_observations_do_not_depend_on_chunking(name, said, stream, line_end, data):
    whole = data.draw(mutated(b"".join(wire.reply_chunks(name, said, stream)).replace(b"\n", line_end)))
    assert read_reply(name, data.draw(cut_up(whole))) == read_reply(name, [whole])


@given(REPLIES, st.sampled_from(list(wire.CODINGS)), st.data())
def test_nor_does_inflating(said, coding, data):
    whole = b"".join(wire.events("chat", said))
    assert read_reply("chat", data.draw(cut_up(wire.CODINGS[coding](whole))), coding) == read_reply(
        "chat", [whole]
    )


def test_a_stream_split_at_every_byte(api):
    whole = b"".join(wire.events(api, Said("é😀", (Tool(),)))).replace(b"\n", b"\r\n")
    expected = read_reply(api, [whole])
    assert (expected.text, expected.outcome) == ("é😀", "complete")
    assert all(read_reply(api, [whole[:at], whole[at:]]) == expected for at in range(len(whole)))


def test_nothing_after_the_last_event_is_read(api):
    whole = b"".join(wire.events(api, Said("Hello.")))
    assert read_reply(api, [whole + b'data: {"error":true}\n\nerror: late\n\n']) == read_reply(api, [whole])


def test_an_events_data_lines_are_joined_and_its_other_fields_ignored():
    splitter = EventSplitter(100)
    assert splitter.feed(b": hello\n\nevent: x\nid: 1\ndata: [1,\ndata: 2]\n\ndata: 3") == [b" [1,\n 2]"]
    assert splitter.close() == [b" 3"]
