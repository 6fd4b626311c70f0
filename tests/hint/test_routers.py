import pytest

from agenthint_proxy.config.loading import validate
from agenthint_proxy.config.warnings import warnings_about
from tests.support.wire import calls

OURS = {"X-Agent-Session": "kid", "X-Agent-Parent-Session": "root"}


def added(sent):
    return {name: value for name, value in sent.headers.items() if name.startswith("x-")}


@pytest.mark.parametrize(
    ("router", "expected"),
    [
        ("vllm-router", {"x-session-id": "kid"}),
        ("vllm", {"x-session-id": "kid"}),
        ("sglang", {"x-smg-routing-key": "kid"}),
        ("dynamo", {"x-dynamo-session-id": "kid", "x-dynamo-parent-session-id": "root"}),
        ("llm-d", {"x-session-id": "kid"}),
        ("aibrix", {"x-aibrix-session-key": "kid"}),
        ("openrouter", {"x-session-id": "kid"}),
        ("fireworks", {"x-session-affinity": "kid"}),
        ("litellm", {"x-litellm-session-id": "kid"}),
    ],
)
async def test_a_preset_sends_the_session_and_no_priority_unless_asked(start, router, expected):
    sent = await (await start(router=router)).send(headers=OURS)
    assert (added(sent), sent.id) == (expected, "kid")


@pytest.mark.parametrize(
    ("config", "header", "values"),
    [
        ({"router": "vllm", "routerPriority": True}, "x-vllm-priority", ["-1", "0", "1"]),
        ({"router": "vllm-router", "routerPriority": True}, "x-vllm-priority", ["-1", "0", "1"]),
        ({"router": "dynamo", "routerPriority": True}, "x-dynamo-request-priority", ["1", "0", "-1"]),
        (
            {"routerHeaders": {"priority": "x-rank", "priorityOrder": "lowerFirst"}},
            "x-rank",
            ["-1", "0", "1"],
        ),
    ],
)
async def test_priority_runs_in_each_routers_own_direction(start, config, header, values):
    talk = (await start(**config)).talk()
    sent = [await talk.ask("Fix it", calls()), await talk.call()]
    sent.append(await talk.copy(headers={"X-Agent-Call-Kind": "side"}).ask("A title, please"))
    assert [each.headers[header] for each in sent] == values


async def test_an_unattended_call_ranks_below_every_attended_one(start, provider):
    batch = {"url": f"{provider.url}/v1", "attended": False}
    world = await start(router="dynamo", routerPriority=True, upstreams={"batch": batch})
    side = {"X-Agent-Session": "s", "X-Agent-Call-Kind": "side"}
    sent = [
        await world.send(headers=side),
        await world.send(headers={"X-Agent-Attended": "false"}),
        await world.send(path="/u/batch/v1/chat/completions"),
        await world.send(path="/u/batch/v1/chat/completions", headers=side),
    ]
    assert [each.headers["x-dynamo-request-priority"] for each in sent] == ["-1", "-2", "-2", "-2"]
    assert [each.hint["priority"] for each in sent] == [{"level": 1, "reason": "background"}] * 4


@pytest.mark.parametrize(
    "why", [{"X-Agent-Call-Kind": "side"}, {"X-Agent-Hint": "own"}, {"Content-Encoding": "odd"}]
)
async def test_batch_work_that_gets_no_hint_still_ranks_last(start, why):
    world = await start(router="vllm", routerPriority=True)
    sent = [await world.send(headers=why | {"X-Agent-Attended": said}) for said in ("false", "true")]
    assert [each.headers.get("x-vllm-priority") for each in sent] == ["2", None]


async def test_a_header_that_the_client_set_is_never_overwritten(start):
    world = await start(routerHeaders={"session": "x-route", "parent": "x-route-parent"})
    sent = await world.send(headers=OURS | {"X-Route": "theirs"})
    assert (sent.headers.getall("x-route"), sent.headers["x-route-parent"]) == (["theirs"], "root")


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"routerPriority": True}, "no router is set"),
        ({"routerPriority": True, "router": "llm-d"}, "llm-d has no priority header"),
        ({"routerPriority": True, "router": "vllm", "priority": False}, "while priority is false"),
        ({"routerHeaders": {"priority": "x-rank"}, "priority": False}, "while priority is false"),
        ({"routerHeaders": {"priorityOrder": "lowerFirst"}}, "priorityOrder has no effect"),
        ({"router": "vllm-router", "attended": False}, "unless routerPriority is true"),
        ({"lineage": {"relation": "spawn", "parent_session_id": "p"}}, "lineage has no effect"),
        ({"lineage": None, "attended": False}, None),
        ({"router": "vllm-router", "routerPriority": True, "attended": False}, None),
        ({"router": "llm-d", "routerPriority": True, "routerHeaders": {"priority": "x-rank"}}, None),
    ],
)
def test_a_setting_that_has_no_effect_is_warned_of(config, warning):
    said = list(warnings_about(validate({"upstream": "http://localhost:1", **config})))
    assert [warning in each for each in said] == [True] * bool(warning)
