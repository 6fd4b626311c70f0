"""Anthropic's threads, compaction, pauses and server tools."""

import json

import pytest
from anthropic.types.beta import BetaContentBlock
from pydantic import TypeAdapter

from agenthint_proxy.facts.history import TEXT, UNIQUE_CALL, history_of, kinds_of
from agenthint_proxy.facts.reply import Ending, Usage
from agenthint_proxy.facts.request import ReplyForm
from tests.apis.reading import QUESTION, coming_back, prompt_of, reply_of
from tests.support import wire
from tests.support.wire import Result, Said, User, calls

SUMMARY = {"type": "compaction", "content": "The bats' diet is being looked up."}
ANSWER = {"type": "text", "text": "Moths."}
USE = {"type": "tool_use", "id": wire.fresh_id("toolu"), "name": "ls", "input": {"a": 1}}
SEARCH = {
    "type": "server_tool_use",
    "id": wire.fresh_id("srvtoolu"),
    "name": "web_search",
    "input": {"q": "bats"},
}
FOUND = {"type": "web_search_tool_result", "tool_use_id": SEARCH["id"], "content": []}
MCP = {
    "type": "mcp_tool_use",
    "id": wire.fresh_id("mcptoolu"),
    "name": "ask",
    "server_name": "wiki",
    "input": {},
}
MCP_RESULT = {"type": "mcp_tool_result", "tool_use_id": MCP["id"], "is_error": False, "content": [ANSWER]}


def assistant(*blocks):
    return {"role": "assistant", "content": blocks}


def whole(blocks, stop_reason="end_turn"):
    TypeAdapter(list[BetaContentBlock]).validate_python(blocks)
    return {"id": "msg_1", "role": "assistant", "content": blocks, "stop_reason": stop_reason}


def block_events(index, block, incomplete=False):
    if block["type"] == "compaction":
        start, delta = {"content": None}, {"type": "compaction_delta", "content": block["content"]}
    elif block["type"] == "text":
        start, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    elif "input" in block:
        start, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, delta = {}, None
    yield {"type": "content_block_start", "index": index, "content_block": block | start}
    if delta:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index, "incomplete": incomplete}


def streamed(blocks, stop_reason="end_turn"):
    return [
        {"type": "message_start", "message": whole([], None)},
        *(event for index, block in enumerate(blocks) for event in block_events(index, block)),
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
        {"type": "message_stop"},
    ]


either_form = pytest.mark.parametrize("form", [whole, streamed])


@either_form
@pytest.mark.parametrize(
    ("blocks", "stop_reason", "kinds", "ending", "compacts"),
    [
        ([SEARCH, FOUND], "pause_turn", b"C", Ending.GOES_ON, False),
        ([MCP, MCP_RESULT], "pause_turn", b"C", Ending.GOES_ON, False),
        ([SEARCH, FOUND, ANSWER], "end_turn", b"Ct", Ending.HANDS_BACK, False),
        ([SUMMARY], "compaction", b"t", Ending.GOES_ON, True),
        ([SUMMARY, ANSWER], "end_turn", b"tt", Ending.HANDS_BACK, True),
        ([SUMMARY | {"content": None}, ANSWER], "end_turn", b"t", Ending.HANDS_BACK, False),
        ([ANSWER], "max_tokens", b"t", Ending.HANDS_BACK, False),
    ],
)
def test_what_the_provider_does_itself_is_the_models_and_no_tool_call(
    form, blocks, stop_reason, kinds, ending, compacts
):
    reply = reply_of("messages", form(blocks, stop_reason))
    assert reply.digests == coming_back("messages", assistant(*blocks))
    assert (kinds_of(reply.digests), reply.ending, reply.compacts) == (kinds, ending, compacts)
    assert reply.tool_calls == []


@pytest.mark.parametrize(
    ("token", "ending"), [("available", Ending.GOES_ON), ("unavailable", Ending.HANDS_BACK)]
)
def test_a_stop_at_a_limit_is_a_pause_when_it_can_be_resumed(token, ending):
    details = {"stop_details": {"type": "max_tokens", "resumption": {"type": token}}}
    events = streamed([ANSWER], "max_tokens")
    events[-2]["delta"] |= details
    assert reply_of("messages", events).ending == ending
    assert reply_of("messages", whole([ANSWER], "max_tokens") | details).ending == ending


def test_a_paused_reply_that_is_joined_to_the_next_reads_as_the_two_do():
    apart = coming_back("messages", assistant(SEARCH), assistant(FOUND, ANSWER, USE))
    assert coming_back("messages", assistant(SEARCH, FOUND, ANSWER, USE)) == apart


def test_server_blocks_leave_the_digests_of_text_and_tool_calls_as_they_were_released():
    history = coming_back("messages", assistant(SUMMARY, ANSWER, SEARCH, FOUND, ANSWER, USE))
    assert history.endswith(history_of([(TEXT, "Moths.Moths."), (UNIQUE_CALL, USE["id"])]))


@pytest.mark.parametrize("role", ["assistant", "user"])
def test_a_summary_opens_the_next_history(role):
    summary = reply_of("messages", whole([SUMMARY], "compaction")).digests
    assert summary
    assert prompt_of("messages", {"role": role, "content": [SUMMARY]}, QUESTION).history[:8] == summary


def test_only_the_compaction_parameter_asks_for_nothing_but_a_summary():
    automatic = {"edits": [{"type": "compact_20260112"}]}
    assert prompt_of("messages", QUESTION, compaction={"type": "summarize"}).asks_for_compaction
    assert not prompt_of(
        "messages", QUESTION, compaction=None, context_management=automatic
    ).asks_for_compaction


@either_form
def test_a_messages_id_is_kept_only_in_a_thread(form):
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    first = prompt_of("messages", QUESTION, thread={"type": "create"})
    second = prompt_of("messages", QUESTION, thread=thread)
    assert (first.in_thread, first.partial, second.in_thread, second.partial) == (True, False, True, True)
    assert (
        reply_of("messages", form([ANSWER]), form=ReplyForm(in_thread=True)).response
        == second.previous
        != b""
    )
    assert not prompt_of("messages", QUESTION).in_thread
    assert not reply_of("messages", form([ANSWER])).response


@pytest.mark.parametrize("stream", [False, True])
async def test_a_thread_is_one_session(world, stream):
    async def send(entry, thread, answer):
        body = wire.request("messages", [entry], stream=stream, thread=thread)
        return await world.send(body, answer, "/v1/messages")

    asked, done = calls(), Said("Done.")
    sent = [
        await send(User("Fix it"), {"type": "create"}, asked),
        await send(Result(asked.tools[0].id), {"type": "continue", "previous_message_id": asked.id}, done),
        await send(User("More"), {"type": "continue", "previous_message_id": done.id}, Said("More.")),
    ]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (n, 0)) for n in (1, 2, 3)]


def test_a_block_that_is_left_out_of_the_message_is_no_tool_call():
    events = streamed([ANSWER], "max_tokens")
    events[-2:-2] = block_events(1, USE, incomplete=True)
    reply = reply_of("messages", events)
    assert (reply.digests, reply.tool_calls) == (coming_back("messages", assistant(ANSWER)), [])


def test_a_tool_call_may_come_whole_in_a_streams_first_event():
    events = [{"type": "message_start", "message": whole([USE], "tool_use")}, {"type": "message_stop"}]
    assert [call.name for call in reply_of("messages", events).tool_calls] == ["ls"]


@either_form
def test_a_stop_reason_may_be_a_failure(form):
    assert reply_of("messages", form([ANSWER], "abort")).outcome == "failed"


def test_zeros_in_the_last_event_do_not_undo_the_input_counts():
    events = streamed([ANSWER])
    events[0]["message"]["usage"] = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
    events[-2]["usage"] = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 7}
    assert reply_of("messages", events).usage == Usage(100, 7, 60, cache_apart=True)


def test_a_summarys_tokens_are_read_from_its_iteration():
    step = {"type": "compaction", "input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}
    usage = {"input_tokens": 0, "output_tokens": 0, "iterations": [step]}
    assert reply_of("messages", whole([SUMMARY], "compaction") | {"usage": usage}).usage == Usage(
        100, 7, 60, cache_apart=True
    )
