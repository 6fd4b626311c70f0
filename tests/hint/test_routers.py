import pytest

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


async def test_a_header_that_the_client_set_is_never_overwritten(start):
    world = await start(routerHeaders={"session": "x-route", "parent": "x-route-parent"})
    sent = await world.send(headers=OURS | {"X-Route": "theirs"})
    assert (sent.headers.getall("x-route"), sent.headers["x-route-parent"]) == (["theirs"], "root")
