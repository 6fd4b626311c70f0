"""An upstream's verdict follows its answers, and the status, the check and the metrics give the same one."""

import asyncio

import pytest
from aiohttp import web

from tests.control.test_operating import EVENTS, samples
from tests.support.provider import streaming
from tests.support.world import until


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


async def leave_after(world, ms, *events):
    async def has_ended():
        return not (await upstream(world))["in_flight"]

    world.provider.answers.append(streaming(*events, asyncio.Event()))
    async with world.post() as response:
        await response.content.readexactly(len(b"".join(events)))
        world.wait(ms)
        response.close()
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
    for _ in range(2):
        await leave_after(world, waited_ms, *events)
    assert await condition(world) == expected


async def test_calls_that_hang_count_before_they_end_unless_others_are_being_answered(world):
    world.provider.answers.extend([streaming(asyncio.Event())] * 2)
    async with world.post(), world.post():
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
