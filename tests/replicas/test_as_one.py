"""Any replica takes any call, event or query."""

import asyncio
import json
from collections import Counter

import pytest

from tests.support import wire
from tests.support.provider import Provider, streaming
from tests.support.wire import Result, Said, Tool, User, calls
from tests.support.world import JSON, run_command, until

pytestmark = pytest.mark.usefixtures("patient")

SUMMARY = "The parser dropped the last token.\nA fix is half written in parse.py."


@pytest.mark.parametrize("server", ["valkey", "redis"], indirect=True)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_keeps_its_id_and_counters(fleet, api, stream):
    talk = fleet.talk(api=api, stream=stream)
    sent = [
        await talk.ask("Fix it", calls()),
        await talk.call(500),
        await talk.call(),
        await talk.ask("Thanks"),
    ]
    assert [(each.id, each.counters, each.level) for each in sent] == [
        (sent[0].id, (index, 0), level) for index, level in ((1, 3), (2, 2), (2, 2), (3, 3))
    ]


async def test_forks_side_calls_summaries_and_sub_agents(fleet):
    talk = fleet.talk()
    first = await talk.work(2)
    fork = await talk.copy(keep=3).ask("Another way")
    await talk.ask("Send a scout", Said(tools=(Tool("task", {"prompt": "Inspect the lexer module"}),)))
    child = await fleet.talk(system="You are a scout.").ask("Inspect the lexer module")
    transcript = "\n".join(f"[User]: {entry.text}" for entry in talk.history)
    side = await fleet.talk(system="Fasse zusammen.", tools=()).ask(transcript, Said(SUMMARY))
    talk.history = [User(f"Bisher:\n{SUMMARY}")]
    after = await talk.call()
    assert (fork.parent, child.parent, side.id, side.level) == (first.id, first.id, first.id, 1)
    assert (after.id, after.counters) == (first.id, (5, 1))
    assert {each["session_id"] for each in (await fleet.session(first.id))["children"]} == {fork.id, child.id}


@pytest.mark.parametrize("equal_replies", [False, True])
async def test_agents_that_never_pause_have_one_id_each_and_no_wrong_index(fleet, provider, equal_replies):
    """Each sends its next request on the last event, while the stream is still open."""
    never = asyncio.Event()

    def answer(received):
        said = Said("Next step.") if equal_replies else Said(f"Step {wire.fresh_id()}")
        return streaming(*wire.events("chat", said), never)

    async def agent():
        talk, ids = fleet.talk(history=[User("The same task for all")], stream=True), []
        for _ in range(6):
            response = await fleet.post(talk.body())
            events = (await response.content.readuntil(b"[DONE]")).split(b"data: ")[1:-1]
            choices = [choice for event in events for choice in json.loads(event)["choices"]]
            talk.history += [
                Said("".join(each["delta"].get("content", "") for each in choices)),
                User("Go on"),
            ]
            ids.append(response.headers["X-Agent-Session"])
            responses.append(response)
        return ids

    provider.default, responses = answer, []
    ids = await asyncio.gather(*[agent() for _ in range(40)])
    for response in responses:
        response.close()
    assert [each.counters[0] for each in provider.received] == [
        len(json.loads(each.body)["messages"]) // 2 for each in provider.received
    ]
    assert Counter(each for own in ids for each in own) == dict.fromkeys([own[0] for own in ids], 6)
    assert equal_replies or all(len(set(own)) == 1 for own in ids)
    assert [store["failures"] for store in await fleet.stores()] == [0, 0, 0]


async def test_agents_that_differ_only_in_their_system_prompts_keep_their_own(fleet):
    talks = [fleet.talk(system=f"You are agent {number}.") for number in range(40)]
    ids = [(await talk.ask("Report in", Said("Here."))).id for talk in talks]
    assert [(await talk.ask("Go on")).id for talk in talks] == ids


async def test_events_and_hooks_reach_their_session_through_any_replica(fleet):
    talk = fleet.talk()
    sent = await talk.ask("Fix it", Said(tools=(Tool(id="a"),)))
    assert (await fleet.event("tool_start", call_id="a"))["session_id"] == sent.id
    assert (await fleet.event("human_wait_start", kind="approval"))["state"] == "pause"
    for hook in ({"hook_event_name": "PostToolUse", "tool_call_id": "a"}, {"hook_event_name": "SessionEnd"}):
        async with fleet.post(hook | {"session_id": "its own"}, "/agenthint/hooks/qwen-code", JSON):
            level = hook.get("tool_call_id") and (await talk.call()).level
        assert level in (4, None)
    assert await fleet.state(sent.id) == ("finalize", None)


async def test_each_timer_and_report_fires_once_also_when_the_last_replica_has_gone(start_fleet, stack):
    collector = await stack.enter_async_context(Provider().serving())
    collector.default = lambda _: 200
    fleet = await start_fleet(reporting={"enabled": True, "endpoint": collector.url}, suspendAfterMs=80)
    for number in range(30):
        await fleet.replicas[2].send(headers={"X-Agent-Session": f"s{number}"})
    await fleet.replicas.pop().stop()
    fleet.wait(3 * 3_600_000)
    await until(lambda: len(collector.received) >= 120)
    fleet.wait(14 * 24 * 3_600_000)

    async def all_are_forgotten():
        return (await fleet.get())["session_count"] == 0

    await until(all_are_forgotten)
    states = Counter(json.loads(each.body)["agent_status"]["state"] for each in collector.received)
    assert states == dict.fromkeys(("running", "pause", "suspend", "finalize"), 30)


async def test_the_status_and_the_log_cover_the_fleet(fleet, server):
    talk = fleet.talk(headers={"X-Agent-Session": "Run-1"})
    await talk.ask("Fix it", calls())
    for said in (calls(), Said("Done.")):
        fleet.wait(10)
        await talk.call(said)
    fleet.wait(1500)
    talk.system = "You are another agent."
    await talk.ask("Go on")
    await fleet.send()

    async def logged():
        return len(found := (await fleet.get("/calls"))["calls"]) == 5 and found

    await until(logged)
    status, shown = await fleet.get("?id=run"), await fleet.session("Run-1")
    assert (status["session_count"], status["states"]["pause"], status["found_count"]) == (2, 2, 1)
    assert [(call["call_index"], call["gap_before_ms"]) for call in shown["calls"]] == [
        (1, None),
        (2, 10),
        (3, 10),
        (4, 1500),
    ]
    assert [call["cache"]["cause"] for call in shown["calls"]][::3] == ["first_call", "system_changed"]

    pages, cursor = [], ""
    while (page := await fleet.get(f"/calls?session=Run-1&limit=3&after={cursor}"))["calls"]:
        pages, cursor = [*pages, len(page["calls"])], page["next"]
    assert pages == [3, 1]
    report = json.loads((await run_command("report", "--json", "--state-url", server.url)).stdout)
    assert (report["calls"], [cause["cause"] for cause in report["causes"]][:1]) == (5, ["system_changed"])
    assert (await run_command("export", env={"AGENTHINT_STATE_URL": server.url})).stdout.count("\n") == 5


async def test_what_one_replica_learns_reaches_the_others_and_newcomers(start_fleet):
    fleet = await start_fleet(2)
    await fleet.replicas[0].talk().work(4)

    async def predicts(replica):
        return "prediction" in (await replica.send(answer=500)).hint

    assert await until(lambda: predicts(fleet.replicas[1]))
    assert await predicts((await start_fleet(1)).replicas[0])


async def test_every_key_expires_carries_its_format_and_holds_no_text(start_fleet, server):
    fleet = await start_fleet(limits={"maxSessions": 5, "maxCalls": 8})
    for number in range(12):
        talk = fleet.talk(system="The canary rules", headers={"Authorization": "Bearer canary"})
        await talk.ask(
            f"A canary question, number {number}",
            Said("A canary reply", (Tool(arguments={"k": "a canary value"}),)),
        )
        await talk.call()
        fleet.wait(1)

    async def is_bounded():
        logs = [(await replica.get())["call_log"]["written"] for replica in fleet.replicas]
        return (await fleet.get())["session_count"] == 5 and sum(logs) == 24

    await until(is_bounded)
    server.client.config_set("rdbcompression", "no")
    keys = server.client.keys()
    assert all(key.startswith(b"agenthint:1:") and server.client.pttl(key) > 0 for key in keys)
    assert not any(b"canary" in key + server.client.dump(key) for key in keys)
    assert len((await fleet.get("/calls"))["calls"]) == 8
    assert Counter(key.split(b":")[2] for key in keys)[b"session"] == 5
    entries = {entry[28:] for key in keys if b":index:" in key for entry in server.client.zrange(key, 0, -1)}
    assert len(entries) == 5


async def test_a_chain_of_response_ids_crosses_replicas(fleet):
    said, sent = calls(), []
    for entry, options in (
        (User("Fix it"), {}),
        (Result(said.tools[0].id), {"previous_response_id": said.id}),
    ):
        sent.append(await fleet.send(wire.request("responses", [entry], **options), said, "/v1/responses"))
    assert (sent[1].id, sent[1].counters) == (sent[0].id, (2, 0))
