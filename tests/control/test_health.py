"""An upstream's verdict follows its answers, and the status, the check and the metrics give the same one."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from tests.control.test_operating import EVENTS, samples
from tests.support import wire
from tests.support.provider import streaming
from tests.support.world import until

STREAMED = wire.request("chat", [wire.User("Hello")], stream=True)


async def upstream(world):
    return (await world.get())["upstreams"][0]


async def condition(world):
    shown = await upstream(world)
    is_ok = shown["condition"] != "failing"
    async with world.http.get(f"{world.url}/agenthint/healthz?upstreams") as check:
        assert shown["ok"] == check.ok == bool(await samples(world, "upstream_ok")) == is_ok
    assert [set(each) for each in await samples(world, "upstream_condition")] == [
        {"default", shown["condition"]}
    ]
    return shown["condition"]


async def leave_after(world, ms, *events, together=1):
    async def has_ended():
        return not (await upstream(world))["in_flight"]

    async with contextlib.AsyncExitStack() as stack:
        for _ in range(together):
            world.provider.answers.append(streaming(*events, asyncio.Event()))
            response = await stack.enter_async_context(world.post(STREAMED))
            stack.callback(response.close)
            await response.content.readexactly(len(b"".join(events)))
        world.wait(ms)
    await until(has_ended)


def replying(text, content_type):
    async def answer(request):
        return web.Response(text=text, content_type=content_type)

    return answer


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("", "unknown"),
        ("x", "degraded"),
        ("..x", "answering"),
        ("x.x.x.", "failing"),
        (".x.x.x.x.x.x.x.x.x.x.x.x", "failing"),
        ("xxxxxxxxx.xxxxxxxxx.", "failing"),
        ("..................xx", "failing"),
        ("x....x....x....x....", "degraded"),
        ("xxxxxxxxxx.", "degraded"),
        ("xxxxxxxxxx..................", "answering"),
        ("r.r.r.", "refusing"),
    ],
)
async def test_the_condition_follows_the_share_of_answers(world, calls, expected):
    for each in calls:
        await world.send(answer={".": None, "x": 500, "r": 429}[each])
    assert await condition(world) == expected


async def test_old_failures_are_forgotten_at_the_next_call_and_not_before(world):
    for answer in (500, None, 500):
        await world.send(answer=answer)
    world.wait(301_000)
    assert await condition(world) == "failing"
    await world.send()
    assert await condition(world) == "answering"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (replying("<!doctype html><title>Sign in</title>", "text/html"), "failing"),
        (replying("", "text/plain"), "failing"),
        (streaming(b": ping\n\n"), "failing"),
        (streaming(b'data: {"error": {"message": "overloaded"}}\n\n'), "failing"),
        (replying('{"error": {"message": "overloaded"}}', "application/json"), "failing"),
        (replying('{"in": "a form of its own"}', "application/json"), "unknown"),
        (replying(b"".join(EVENTS).decode(), "text/html"), "answering"),
    ],
)
async def test_status_200_is_not_yet_an_answer(world, answer, expected):
    for _ in range(2):
        await world.send(answer=answer)
    assert await condition(world) == expected
    if expected == "failing":
        assert [set(each) for each in await samples(world, "upstream_calls_total")] == [
            {"default", "bad_reply"}
        ]
        assert (await world.get())["unanswered"] == 2


@pytest.mark.parametrize(
    ("events", "waited_ms", "expected"),
    [
        ([], 5000, "failing"),
        ([b": ping\n\n"], 5000, "failing"),
        ([], 1000, "answering"),
        (EVENTS[:2], 5000, "answering"),
        (EVENTS[:2], 30_000, "failing"),
    ],
)
async def test_a_client_that_leaves_counts_if_its_answer_was_overdue(world, events, waited_ms, expected):
    await world.send(takes_ms=2000)
    for _ in range(3):
        await leave_after(world, waited_ms, *events)
    assert await condition(world) == expected


async def test_with_no_answer_to_go_by_only_clients_that_keep_leaving_count(world):
    await leave_after(world, 3000, together=4)
    assert await condition(world) == "unknown"
    await leave_after(world, 3000)
    assert await condition(world) == "degraded"
    await leave_after(world, 3000)
    assert await condition(world) == "failing"


@pytest.mark.parametrize(
    ("together", "waited_ms", "expected"),
    [(2, 5000, "unknown"), (3, 5000, "failing"), (2, 61_000, "failing")],
)
async def test_clients_that_leave_together_must_be_many_or_have_waited_long(
    world, together, waited_ms, expected
):
    await world.send(takes_ms=2000)
    await leave_after(world, waited_ms, together=together)
    assert await condition(world) == expected
    await world.send()
    assert await condition(world) == ("answering" if expected == "unknown" else "degraded")


@pytest.mark.parametrize(("body", "attended"), [(None, True), (STREAMED, False)])
async def test_a_minute_is_not_long_for_a_whole_reply_or_for_batch_work(start, body, attended):
    world = await start(attended=attended)
    await world.send()
    world.provider.answers.extend([streaming(asyncio.Event())] * 2)
    async with world.post(body), world.post(body):
        world.wait(61_000)
        assert await condition(world) == "unknown"
        world.wait(540_000)
        assert await condition(world) == "failing"


async def test_calls_that_hang_count_before_they_end_unless_others_are_being_answered(world):
    world.provider.answers.extend([streaming(asyncio.Event())] * 2)
    async with world.post(STREAMED), world.post(STREAMED):
        world.wait(59_000)
        assert await condition(world) == "unknown"
        world.wait(2000)
        assert await condition(world) == "failing"
        assert await samples(world, "calls_hanging") == {("default",): 2}
        await world.send()
        assert await condition(world) == "answering"
        world.wait(600_000)
        await world.send()
        assert await condition(world) == "failing"
