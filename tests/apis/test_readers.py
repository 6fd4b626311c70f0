"""What is read of a reply depends on neither chunking nor coding."""

import json

from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.apis import api_at
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.replies import ReplyReader
from agenthint_proxy.apis.sse import EventSplitter
from tests.support import wire
from tests.support.strategies import REPLIES, cut_up, mutated
from tests.support.wire import Said, Tool, User

APIS = st.sampled_from(wire.APIS)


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


def test_a_look_at_a_streams_tool_calls_changes_nothing(api):
    events = wire.events(api, Said("Let me see.", (Tool(),)))
    reader, looks = ReplyReader(api_at(wire.PATHS[api]), "", 1 << 20, 1 << 24), []
    for event in events:
        reader.take(event)
        looks.append(reader.new_tool_calls())
        assert reader.new_tool_calls() == []
    reply = reader.reply()
    assert (reply, looks[0], looks[-2]) == (read_reply(api, events), [], reply.tool_calls)
