"""What the plain reader makes of a request."""

import pytest

from agenthint_proxy.facts.history import HUMAN
from tests.apis.reading import QUESTION, coming_back, prompt_of
from tests.support import wire
from tests.support.direct import Direct
from tests.support.wire import Said, Tool, User


@pytest.mark.parametrize("call_id", [0, 7, None, False, ["a"]])
def test_a_result_is_read_whatever_stands_for_the_id_of_its_call(call_id):
    result = {"role": "tool", "content": "42"}
    assert coming_back("chat", result | {"tool_call_id": call_id}) == coming_back("chat", result) != b""


@pytest.mark.parametrize(
    ("members", "expected"),
    [({}, False), ({"stream": True}, True), ({"stream": False}, False), ({"stream": None}, False)],
)
def test_whether_it_asks_for_a_stream(api, members, expected):
    assert prompt_of(api, QUESTION, **members).asks_for_stream is expected


@pytest.mark.parametrize("compaction", [0, 1, True, "auto", {"enabled": False}, {"type": "off"}, [1]])
async def test_only_a_request_for_a_summary_is_a_compaction(compaction):
    talk = Direct().talk(api="messages")
    first = await talk.ask("What do bats eat?", Said("Moths."))
    talk.options = {"compaction": compaction}
    second = await talk.ask("And owls?")
    assert (second.id, second.counters, second.level) == (first.id, (2, 0), first.level)


@pytest.mark.parametrize(("since_reply", "kept"), [(1, 10), (9, 10), (30, 31), (100, 64)])
def test_the_latest_messages_reach_back_to_the_models_last_words(since_reply, kept):
    for earlier in range(70, 80):
        messages = [
            *[QUESTION] * earlier,
            {"role": "assistant", "content": "Moths."},
            *[QUESTION] * since_reply,
        ]
        latest = prompt_of("chat", *messages).latest
        assert (len(latest), latest[-1][0]) == (kept, HUMAN)


@pytest.mark.parametrize("notes", [4, 12])
async def test_a_tool_loop_has_one_priority_however_many_messages_it_has(api, notes):
    talk, levels = Direct().talk(api=api, system="", history=[User("Find the bug in the parser")]), []
    for step in range(14):
        levels.append((await talk.call(Said(tools=(Tool(id=wire.fresh_id()),)), result="42")).level)
        talk.history += [
            User(f"<environment_context>{step} {at}</environment_context>") for at in range(notes)
        ]
    assert levels[1:] == [2] * 13


@pytest.mark.parametrize("member", ["image_url", "video_url", "audio_url", "file_url", "file_id", "data"])
def test_requests_that_differ_only_in_their_media_are_told_apart(member):
    parts = [{"type": member, member: f"https://example.com/{name}"} for name in ("one", "two")]
    one, two = [prompt_of("chat", {"role": "user", "content": [part]}) for part in parts]
    assert one.history != two.history and one.outline.messages != two.outline.messages


@pytest.mark.parametrize(
    "tool",
    [
        lambda name: {"type": "custom", "custom": {"name": name}},
        lambda name: {"type": "mcp", "server_label": name},
    ],
)
def test_the_signature_has_the_name_of_every_kind_of_tool(tool):
    one, two = [prompt_of("chat", QUESTION, tools=[tool(name)]) for name in ("one", "two")]
    assert one.signature != two.signature
