"""What providers' APIs do beside answering: held history, pauses, approvals and compaction."""

import json

import pytest

from tests.matching.texts import SUMMARY, TASK
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Result, Said, Tool, User, calls


async def test_previous_response_id_chains_retries_and_forks(world):
    """`previous_response_id`: the OpenAI Agents SDK and Microsoft Agent Framework."""

    async def send(entry, previous, answer):
        body = wire.request("responses", [entry], previous_response_id=previous and previous.id)
        return await world.send(body, answer, "/v1/responses")

    asked, done = calls(), Said("Done.")
    first = await send(User("Fix it"), None, asked)
    sent = [await send(Result(asked.tools[0].id), asked, answer) for answer in (500, done)]
    sent.append(await send(User("More"), done, Said("More.")))
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (first.id, (2, 0), 2),
        (first.id, (2, 0), 2),
        (first.id, (3, 0), 3),
    ]
    assert "range" not in sent[0].hint["cache_control"][0]
    fork = await send(User("Instead"), done, Said("Fine."))
    assert (fork.parent, fork.counters) == (first.id, (1, 0))


@pytest.mark.parametrize("conversation", ["conv_1", {"id": "conv_1"}])
async def test_a_responses_conversation_is_a_session(world, conversation):
    bodies = [{"input": text, "conversation": conversation} for text in ("One", "Two")]
    sent = [await world.send(body, path="/v1/responses") for body in bodies]
    assert [(each.id, each.counters, each.level) for each in sent] == [("conv_1", (n, 0), 3) for n in (1, 2)]


async def test_custom_tool_calls_open_a_tool_wait_and_come_back(served):
    item = {"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "print(1)"}
    done = wire.event({"type": "response.completed", "response": {"id": "r", "output": [item]}})
    asked = [{"role": "user", "content": "Go"}]
    first = await served.send({"input": asked}, streaming(done), "/v1/responses")
    assert (await served.session(first.id))["tools"] == [{"name": "exec", "call_id": "c1"}]
    answered = [
        *asked,
        item | {"id": "new"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "1"},
    ]
    assert (await served.send({"input": answered}, path="/v1/responses")).id == first.id


async def test_a_background_response_is_continued_by_its_id(served):
    queued = streaming(json.dumps({"id": "resp_1", "status": "queued", "output": []}).encode())
    first = await served.send({"input": "One", "background": True}, queued, "/v1/responses")
    second = await served.send({"input": "Two", "previous_response_id": "resp_1"}, path="/v1/responses")
    assert (second.id, second.counters) == (first.id, (2, 0))


RESPONSES, MESSAGES = wire.PATHS["responses"], wire.PATHS["messages"]
QUESTION = {"role": "user", "content": TASK}


def response(*items):
    return {"id": wire.fresh_id("resp"), "status": "completed", "output": list(items)}


def message(stop_reason, *blocks):
    return {"id": wire.fresh_id("msg"), "content": list(blocks), "stop_reason": stop_reason}


async def test_a_held_history_may_be_retried_much_later_or_asked_again_but_not_twice_at_once(world):
    def body(text):
        return wire.request("responses", [User(text)], previous_response_id=done.id)

    first = await world.talk(api="responses").ask(TASK, done := Said("Done."))
    await world.send(body("One"), 500, RESPONSES)
    world.wait(3_600_000)
    sent = [await world.send(body(text), answer, RESPONSES) for text, answer in (("One", 500), ("Two", None))]
    sent.append((await world.begin(body("Two"), RESPONSES))[0])
    assert [(each.id, each.counters[0]) for each in sent] == [(first.id, n) for n in (2, 3, 4)]
    assert (await world.send(body("Two"), None, RESPONSES)).parent == first.id


async def test_a_client_may_go_from_a_held_history_back_to_a_whole_one(world):
    talk = world.talk(api="responses")
    first = await talk.ask("Go", asked := Said("Which file?"))
    await talk.copy(keep=0, previous_response_id=asked.id).ask("a.py", done := Said("Done."))
    talk.history += [User("a.py"), done]
    assert ((sent := await talk.ask("Thanks")).id, sent.counters) == (first.id, (3, 0))


async def test_a_thread_is_one_session(world):
    asked = calls()
    first = await world.talk(api="messages", thread={"type": "create"}).ask(TASK, asked)
    thread = {"type": "continue", "previous_message_id": asked.id}
    sent = await world.talk(api="messages", history=[Result(asked.tools[0].id)], thread=thread).call()
    assert (sent.id, sent.counters, sent.level) == (first.id, (2, 0), 2)


async def test_a_paused_turn_is_still_running_and_its_next_call_opens_none(world):
    search = {"type": "server_tool_use", "id": wire.fresh_id("srvtoolu"), "name": "web_search", "input": {}}
    first = await world.send({"messages": [QUESTION]}, message("pause_turn", search), MESSAGES)
    assert await world.state(first.id) == ("running", None)
    sent = await world.send(
        {"messages": [QUESTION, {"role": "assistant", "content": [search]}]}, None, MESSAGES
    )
    assert (sent.id, sent.counters, sent.level) == (first.id, (2, 0), 2)
    assert await world.state(first.id) == ("pause", "human_input")


async def test_an_mcp_approval_is_a_wait_for_a_person(world):
    asking = {"type": "mcp_approval_request", "id": wire.fresh_id("mcpr"), "name": "ask", "arguments": "{}"}
    first = await world.send({"input": [QUESTION]}, response(asking), RESPONSES)
    assert await world.state(first.id) == ("pause", "human_approval")
    approval = {"type": "mcp_approval_response", "approval_request_id": asking["id"], "approve": True}
    sent = await world.send({"input": [QUESTION, asking, approval]}, None, RESPONSES)
    assert (sent.id, sent.counters, sent.hint["priority"]["reason"]) == (first.id, (2, 0), "user_waiting")


async def test_a_hosted_tool_opens_no_tool_wait(world):
    searched = {"type": "web_search_call", "id": wire.fresh_id("ws"), "status": "completed"}
    said = {"type": "message", "role": "assistant", "content": "Bats are mammals."}
    first = await world.send({"input": [QUESTION]}, response(searched, said), RESPONSES)
    assert await world.state(first.id) == ("pause", "human_input")


@pytest.mark.parametrize("keeps_history", [True, False])
async def test_a_compaction_within_a_reply_raises_the_epoch_once(world, keeps_history):
    talk = world.talk(api="messages")
    await talk.work(1)
    talk.history.append(User("More"))
    body, blocks = (
        talk.body(),
        [{"type": "compaction", "content": SUMMARY}, {"type": "text", "text": "On it."}],
    )
    first = await world.send(body, message("end_turn", *blocks), MESSAGES)
    kept = body["messages"] * keeps_history
    body["messages"] = [*kept, {"role": "assistant", "content": blocks}, {"role": "user", "content": "Go on"}]
    sent = await world.send(body, None, MESSAGES)
    assert (first.counters, sent.id, sent.counters, sent.level) == ((3, 0), first.id, (4, 1), 3)


async def test_a_request_for_the_providers_summary_is_a_side_call(world):
    talk, block = world.talk(api="messages"), {"type": "compaction", "content": SUMMARY}
    first = await talk.ask(TASK, calls())
    side = await world.send(
        talk.body(compaction={"type": "summarize"}), message("compaction", block), MESSAGES
    )
    messages = [{"role": "assistant", "content": [block]}, {"role": "user", "content": "Now add tests"}]
    sent = await world.send(talk.body() | {"messages": messages}, None, MESSAGES)
    assert [(each.id, each.counters, each.level) for each in (side, sent)] == [
        (first.id, (1, 0), 1),
        (first.id, (2, 1), 3),
    ]


async def test_an_encrypted_summary_from_the_compact_endpoint_links_the_next_call(world):
    talk, item = (
        world.talk(api="responses"),
        {"type": "compaction", "encrypted_content": "gAAAAB" + "x7" * 20},
    )
    await talk.ask(TASK, calls())
    first = await talk.call(calls())
    compacted = {"id": "resp_c", "object": "response.compaction", "output": [QUESTION, item]}
    side = await world.send(talk.body(), compacted, f"{RESPONSES}/compact")
    sent = await world.send(talk.body() | {"input": [QUESTION, item]}, None, RESPONSES)
    assert [(each.id, each.counters, each.level) for each in (side, sent)] == [
        (first.id, (2, 0), 1),
        (first.id, (3, 1), 2),
    ]


async def test_replies_that_come_back_as_references_keep_rollouts_apart(world):
    inputs, ids = [[QUESTION], [QUESTION]], []
    for index in (1, 2, 3):
        for at, items in enumerate(inputs):
            sent = await world.send({"input": items}, said := calls(), RESPONSES)
            ids += [sent.id] * (index == 1)
            assert (sent.id, sent.counters) == (ids[at], (index, 0))
            output = {"type": "function_call_output", "call_id": said.tools[0].id, "output": "ok"}
            items += [{"type": "item_reference", "id": f"fc_{said.tools[0].id}"}, output]


async def test_each_further_choice_that_goes_on_is_a_fork(world):
    talk, replies = world.talk(history=[User(TASK)]), [calls() for _ in range(3)]
    choices = [
        wire.whole_reply("chat", each)["choices"][0] | {"index": at} for at, each in enumerate(replies)
    ]
    first = await world.send(talk.body(n=3), {"choices": choices})
    sent = [
        await talk.copy(history=[User(TASK), each, Result(each.tools[0].id)]).call() for each in replies[::-1]
    ]
    assert [(each.id == first.id, each.parent) for each in sent] == [(True, None), *[(False, first.id)] * 2]


@pytest.mark.parametrize("kept", [0, 1, 3])
async def test_a_pause_after_compaction_goes_on_from_the_summary(world, kept):
    talk, block = world.talk(api="messages"), {"type": "compaction", "content": SUMMARY}
    await talk.work(1)
    await talk.ask("Now the lexer")
    talk.history.append(User("More"))
    body = talk.body()
    first = await world.send(body, message("compaction", block), MESSAGES)
    body["messages"] = [{"role": "assistant", "content": [block]}, *body["messages"][::-1][:kept][::-1]]
    sent = await world.send(body, None, MESSAGES)
    assert (first.counters, sent.id, sent.counters) == ((4, 0), first.id, (5, 1))


async def test_a_held_history_is_retried_under_another_system_prompt(world):
    first = await world.talk(api="responses").ask(TASK, done := Said("Done."))
    held = world.talk(api="responses", previous_response_id=done.id)
    await held.copy().ask("More", 500)
    assert ((sent := await held.copy(system="It is later.").ask("More")).id, sent.counters) == (
        first.id,
        (2, 0),
    )


async def test_an_old_response_id_is_a_fork_even_after_a_failed_call(world):
    first = await world.talk(api="responses").ask(TASK, one := Said("One."))
    await world.talk(api="responses", previous_response_id=one.id).ask("More", two := Said("Two."))
    await world.talk(api="responses", previous_response_id=two.id).ask("More", 500)
    assert (await world.talk(api="responses", previous_response_id=one.id).ask("More")).parent == first.id


async def test_the_same_words_after_another_response_are_no_retry(world):
    talk = world.talk(api="responses", headers={"X-Agent-Session": "s"})
    await talk.copy(previous_response_id="resp_a").ask("Go on", 500)
    assert (await talk.copy(previous_response_id="resp_b").ask("Go on")).counters == (2, 0)


async def test_a_held_history_that_is_not_known_is_no_sub_agent_and_no_side_call(world):
    await world.talk().ask(
        TASK, Said("The loop stops early.", (Tool("task", {"prompt": "Inspect the lexer"}),))
    )
    held = world.talk(api="responses", system="B", tools=(), previous_response_id="resp_from_elsewhere")
    sent = await held.ask(f"Inspect the lexer\n{TASK}\nThe loop stops early.")
    assert (sent.parent, sent.counters, sent.level) == (None, (1, 0), 3)


@pytest.mark.parametrize("referred", [("reasoning",), ("reasoning", "message"), ("function_call",)])
async def test_a_reply_may_come_back_partly_as_references(world, referred):
    """The AI SDK refers to reasoning and messages, and sends tool calls in full."""
    inputs, sent = [[QUESTION] for _ in range(3)], []
    for _ in range(3):
        for items in inputs:
            said = wire.whole_reply("responses", Said("Looking.", (Tool(),)))["output"]
            said.insert(0, {"type": "reasoning", "id": wire.fresh_id("rs")})
            sent.append(await world.send({"input": items}, response(*said), RESPONSES))
            items += [{"type": "item_reference", "id": i["id"]} if i["type"] in referred else i for i in said]
            items.append({"type": "function_call_output", "call_id": said[-1]["call_id"], "output": "ok"})
    assert [(each.id, each.counters, each.parent) for each in sent] == [
        (first.id, (index, 0), None) for index in (1, 2, 3) for first in sent[:3]
    ]
