"""Hosted tools, approvals, references and compaction in the Responses API."""

import pytest
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from agenthint_proxy.facts.history import HUMAN, RESULT, TEXT, UNIQUE_CALL, history_of, kinds_of
from agenthint_proxy.facts.reply import Ending
from tests.apis.reading import QUESTION, coming_back, prompt_of, reader_of, reply_of
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said


def item(kind, **members):
    made = {"type": kind, "id": wire.fresh_id("item"), "status": "completed", **members}
    TypeAdapter(ResponseOutputItem).validate_python(made)
    return made


CALL_ID = wire.fresh_id()
ANSWER = item(
    "message", role="assistant", content=[{"type": "output_text", "text": "Moths.", "annotations": []}]
)
REASONING = item("reasoning", summary=[])
FUNCTION = item("function_call", call_id=wire.fresh_id(), name="ls", arguments="{}")
SUMMARY = item("compaction", encrypted_content="gAAAAB")
SEARCH = item("web_search_call", action={"type": "search", "query": "bats"})
APPROVAL = item("mcp_approval_request", name="ask", arguments="{}", server_label="wiki")
SHELL = item("shell_call", call_id=CALL_ID, action={"commands": ["ls"]})
SHELL_OUTPUT = item("shell_call_output", call_id=CALL_ID, output=[])
TOOL_SEARCH = item("tool_search_call", call_id=CALL_ID, execution="client", arguments={})


def whole(*items, status="completed"):
    return {"id": "resp_1", "status": status, "output": items}


def streamed(*items, status="completed"):
    return [
        {"type": "response.created", "response": whole(status="in_progress")},
        *({"type": "response.output_item.done", "item": each} for each in items),
        {"type": f"response.{status}", "response": {"status": status}},
    ]


either_form = pytest.mark.parametrize("form", [whole, streamed])


@either_form
@pytest.mark.parametrize(
    "items",
    [
        [SHELL | {"environment": {"type": "container_reference", "container_id": "cntr_1"}}],
        [SHELL, SHELL_OUTPUT],
        [item("clock_call", call_id=CALL_ID)],
        [TOOL_SEARCH | {"execution": "server"}],
        [item("video_metadata_call", call_id=CALL_ID, execution="server")],
        [SEARCH],
        [item("image_generation_call", result="AAAA")],
        [item("mcp_call", name="ask", arguments="{}", server_label="wiki", output="Moths.")],
    ],
    ids=lambda items: items[-1]["type"],
)
def test_a_hosted_tool_is_the_models_and_no_tool_call(form, items):
    reply = reply_of("responses", form(*items))
    assert (reply.tool_calls, reply.ending, reply.text) == ([], Ending.HANDS_BACK, "")
    assert (reply.digests, reply.digests[:1]) == (coming_back("responses", *items), UNIQUE_CALL)


@pytest.mark.parametrize(
    ("call", "name"),
    [(SHELL, "shell"), (SHELL | {"environment": {"type": "local"}}, "shell"), (TOOL_SEARCH, "tool_search")],
)
def test_the_same_tools_may_be_the_agents_to_run(call, name):
    assert [call.name for call in reply_of("responses", whole(SEARCH, call)).tool_calls] == [name]


def test_hosted_tools_only_add_to_the_digests_that_were_released():
    history = coming_back("responses", SEARCH, SHELL, SHELL_OUTPUT, SUMMARY, REASONING, ANSWER)
    assert history[8:] == history_of(
        [(UNIQUE_CALL, CALL_ID), (RESULT, ""), (TEXT, '"gAAAAB"'), (TEXT, "Moths.")]
    )


@either_form
def test_an_approval_is_asked_by_the_model_and_given_by_a_person(form):
    reply = reply_of("responses", form(item("mcp_list_tools", server_label="wiki", tools=[]), APPROVAL))
    assert (reply.ending, reply.tool_calls) == (Ending.ASKS_APPROVAL, [])
    given, refused = (
        coming_back(
            "responses",
            APPROVAL,
            {"type": "mcp_approval_response", "approval_request_id": APPROVAL["id"], "approve": approve},
        )
        for approve in (True, False)
    )
    assert (given[:8], kinds_of(given)) == (reply.digests, UNIQUE_CALL + HUMAN)
    assert given != refused


@either_form
@pytest.mark.parametrize("typed", [{"type": "item_reference"}, {"type": None}, {}])
def test_every_item_may_come_back_as_a_reference(form, typed):
    items = REASONING, SEARCH, ANSWER, FUNCTION
    returned = coming_back("responses", *(typed | {"id": each["id"]} for each in items))
    assert (reply_of("responses", form(*items)).references, kinds_of(returned)) == (returned, TEXT * 4)


def test_the_compact_endpoint_adds_only_its_summary():
    assert prompt_of("compact", QUESTION).asks_for_compaction
    reply = reply_of(
        "compact", {"id": "resp_1", "object": "response.compaction", "output": [QUESTION, FUNCTION, SUMMARY]}
    )
    assert (reply.digests, reply.compacts, reply.tool_calls) == (coming_back("responses", SUMMARY), True, [])


async def test_a_call_to_the_compact_endpoint_is_hinted_as_a_side_call(world):
    talk = world.talk(api="responses", headers={"X-Agent-Session": "one"})
    await talk.work()
    sent = await world.send(talk.body(), Said("Summary."), "/v1/responses/compact", talk.headers)
    assert (sent.id, sent.hint["priority"]["reason"]) == ("one", "background")


def test_a_trigger_asks_for_compaction_and_is_no_part_of_the_history():
    prompt = prompt_of("responses", QUESTION, {"type": "compaction_trigger"})
    assert (prompt.asks_for_compaction, prompt.history) == (True, prompt_of("responses", QUESTION).history)
    assert not prompt_of("responses", {"role": "user", "content": "compaction_trigger"}).asks_for_compaction


@either_form
@pytest.mark.parametrize(
    ("items", "ending"), [([SUMMARY, ANSWER], Ending.HANDS_BACK), ([SUMMARY], Ending.GOES_ON)]
)
def test_a_provider_may_compact_within_an_ordinary_reply(form, items, ending):
    reply = reply_of("responses", form(*items))
    assert (reply.digests, reply.compacts, reply.ending) == (coming_back("responses", *items), True, ending)


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("completed", "complete"), ("incomplete", "complete"), ("failed", "failed"), ("done", "complete")],
)
def test_each_last_event_ends_the_stream_as_it_arrives(status, outcome):
    reader = reader_of("responses")
    for event in streamed(ANSWER, status=status):
        assert not reader.assembler.closed
        reader.take(wire.event(event))
        reader.parse()
    assert reader.assembler.closed
    reply = reader.reply()
    assert reply.outcome == outcome
    assert reply.response == prompt_of("responses", previous_response_id="resp_1").previous


@pytest.mark.parametrize("end", [[], ["cut"]])
async def test_a_request_may_name_a_response_whose_stream_stopped_short(world, end):
    answer = streaming(*map(wire.event, streamed(ANSWER)[:-1]), *end)
    first = await world.send({"input": "One", "background": True}, answer, "/v1/responses")
    await world.last_call()
    second = await world.send({"input": "Two", "previous_response_id": "resp_1"}, path="/v1/responses")
    assert (second.id, second.counters) == (first.id, (2, 0))
