"""The call log, as the control API gives it."""

import asyncio
import contextlib
import shutil
import sqlite3

import pytest
from aiohttp import web

from agenthint_proxy.store import call_log
from agenthint_proxy.store.call_log import CallLog
from agenthint_proxy.store.sqlite import database
from agenthint_proxy.store.sqlite.calls import SqliteCalls
from benchmarks.processes import free_port
from tests.support import wire
from tests.support.call_logs import storage_in
from tests.support.direct import Direct
from tests.support.provider import streaming
from tests.support.wire import Said
from tests.support.world import until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
CANARY = "the private words"
DAY_MS = 86_400_000


def named(world, session_id, **options):
    return world.talk(headers={"X-Agent-Session": session_id}, **options)


async def logged(world, query=""):
    return (await world.get(f"/calls?{query}"))["calls"]


async def test_calls_and_their_gaps_outlive_a_restart(start, api):
    world = await start()
    talk = named(world, "s-1", api=api)
    await talk.ask("Find the bug", wire.calls(), takes_ms=300)
    [first] = await logged(world)
    world.wait(2000)
    await talk.call()
    await world.stop()

    talk.world = world = await start()
    world.wait(7000)
    await talk.ask("And now fix it")
    calls = await logged(world)
    assert calls[0] == first  # a record is final
    assert [(call["gap_before_ms"], call["human_wait_before_ms"]) for call in calls] == [
        (None, None),
        (2000, 0),
        (7000, 7000),
    ]
    assert {(call["session_id"], call["api"], call["failure"]) for call in calls} == {("s-1", api, None)}
    assert calls[0]["latency_ms"] == 300
    assert (await world.session("s-1"))["calls"] == calls
    report = await world.get("/report")
    assert (report["calls"], sum(bucket["calls"] for bucket in report["series"])) == (3, 3)


async def test_an_open_call_is_in_its_session_and_not_yet_in_the_log(world):
    talk, release = named(world, "s-1"), asyncio.Event()
    await talk.ask("Hello")
    second = asyncio.create_task(talk.ask("Go on", streaming(release, *wire.events("chat", Said("Done.")))))
    await until(lambda: len(world.provider.received) == 2)
    assert [call["outcome"] for call in (await world.session("s-1"))["calls"]] == ["complete", "open"]
    page = await world.get("/calls")
    release.set()
    await second
    assert [call["call_index"] for call in page["calls"] + await logged(world, f"after={page['next']}")] == [
        1,
        2,
    ]


async def test_a_cursor_skips_and_repeats_nothing_with_two_proxies(start):
    worlds, seen, cursor = [await start(), await start()], [], ""

    async def read_on(world):
        nonlocal cursor
        while (page := await world.get(f"/calls?limit=7&after={cursor}"))["calls"]:
            seen.extend(call["session_id"] for call in page["calls"])
            cursor = page["next"]
        assert page["next"] == (cursor or "0")

    for number in range(60):
        await named(worlds[number % 2], f"s-{number}").ask(f"Task {number}")
        if number % 13 == 0:
            await read_on(worlds[number % 3 % 2])
    await worlds[0].stop()
    await read_on(worlds[1])
    assert sorted(seen) == sorted(f"s-{number}" for number in range(60))
    assert [call["session_id"] for call in await logged(worlds[1], "session=s-8")] == ["s-8"]


async def test_a_cursor_goes_on_in_a_store_that_was_deleted(world, tmp_path):
    await named(world, "before").ask("Hello")
    cursor = (await world.get("/calls"))["next"]
    shutil.rmtree(tmp_path / "state")
    await named(world, "after").ask("Hello")
    calls = await until(lambda: logged(world, f"after={cursor}"))
    assert [call["session_id"] for call in calls] == ["after"]


async def test_the_log_is_bounded_by_count_and_age(start):
    world = await start(forgetAfterMs=600_000, limits={"maxCalls": 5})
    for number in range(12):
        await named(world, f"s-{number}").ask("Hello")
        world.wait(60_000)
    assert [call["session_id"] for call in await logged(world)] == [f"s-{number}" for number in range(7, 12)]
    assert len(await logged(world, "since=2m")) == (await world.get("/report?since=2m"))["calls"] == 2
    world.wait(450_000)
    await world.stop()
    assert [call["session_id"] for call in await logged(await start())] == ["s-10", "s-11"]


async def test_choosing_one_limit_leaves_the_others_that_were_chosen_for_the_folder(start):
    world = await start(forgetAfterMs=90 * DAY_MS)
    await named(world, "old").ask("Hello")
    await world.stop()
    world.clock.now += 30 * DAY_MS
    await (await start(limits={"maxCalls": 100})).stop()
    assert len((await (await start(forgetAfterMs=90 * DAY_MS)).session("old"))["calls"]) == 1


async def test_calls_without_a_session_are_logged_too(world):
    await world.send(headers={"X-Agent-Hint": "e30"})
    await world.send(b"not JSON", 400)
    await world.talk(system="Generate a short title for this conversation.", tools=()).ask("Some chat")
    calls = await logged(world)
    assert [(call["kind"], call["session_id"], call["status"]) for call in calls] == [
        ("unplaced", None, 200),
        ("unplaced", None, 400),
        ("side", None, 200),
    ]
    assert (calls[0]["evidence"], calls[0]["tokens"]["input"]) == ("header_present", 100)


async def test_a_failure_is_told_in_our_own_words(start, tmp_path):
    async def refuse(_):
        return web.json_response({"error": {"message": CANARY}}, status=429, headers={"X-Request-Id": CANARY})

    world, first = await start(), wire.events("chat", Said("Hello."))[0]
    error = f'data: {{"error": {{"message": "{CANARY}"}}}}\n\n'.encode()
    for answer in (refuse, streaming(first, error), streaming(first), streaming(first, "cut")):
        await world.talk().ask(wire.fresh_id(), answer)
    await world.stop()
    world = await start(f"http://127.0.0.1:{free_port()}/v1?key=secret")
    async with world.post() as response:
        assert response.status == 502
    *answered, unanswered = [call["failure"] for call in await logged(world)]
    assert answered == [
        "the upstream answered HTTP 429",
        "the reply reported an error",
        "the reply ended before it was finished",
        "the upstream broke off its reply",
    ]
    assert "refused" in unanswered
    assert (await world.get("/report"))["failed"] == 5
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert CANARY.encode() not in stored
    assert b"secret" not in stored


@pytest.mark.parametrize(
    ("traceparent", "trace_id", "reply_headers", "request_id"),
    [
        (f"00-{TRACE}-00f067aa0ba902b7-01", TRACE, {"x-request-id": "req_abc-1"}, "req_abc-1"),
        (f"01-{TRACE}-00f067aa0ba902b7-01-more", TRACE, {"request-id": "req_018Ee"}, "req_018Ee"),
        (f"00-{'0' * 32}-00f067aa0ba902b7-01", None, {"x-request-id": "a" * 129}, None),
        (f"ff-{TRACE}-00f067aa0ba902b7-01", None, {"x-request-id": "=1+1"}, None),
        (CANARY, None, {}, None),
    ],
)
async def test_only_well_formed_ids_are_kept(world, traceparent, trace_id, reply_headers, request_id):
    answer = streaming(*wire.events("chat", Said("Hi.")), headers=reply_headers)
    await world.send(answer=answer, headers={"traceparent": traceparent})
    assert [(call["trace_id"], call["request_id"]) for call in await logged(world)] == [
        (trace_id, request_id)
    ]


async def test_with_the_store_locked_calls_go_on_and_a_bounded_number_wait(start, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.01)
    monkeypatch.setattr(call_log, "MAX_WAITING", 4)
    world = await start()
    talk = named(world, "s-1")
    await talk.ask("Hello")
    await logged(world)
    with contextlib.closing(sqlite3.connect(tmp_path / "state" / "state.sqlite3")) as db:
        db.execute("BEGIN IMMEDIATE")
        for number in range(6):
            world.wait(1000)
            assert (await talk.ask(f"Question {number}")).response.status == 200
        assert [call["call_index"] for call in (await world.session("s-1"))["calls"]] == [1, 4, 5, 6, 7]
        health = (await world.get())["call_log"]
        assert health == {
            "written": 1,
            "waiting": 4,
            "dropped": 2,
            "error": "state.sqlite3: database is locked",
        }
    calls = await logged(world)
    assert [(call["call_index"], call["gap_before_ms"]) for call in calls[:3]] == [
        (1, None),
        (4, 1000),
        (5, 1000),
    ]
    assert (await world.get())["call_log"]["error"] is None


async def test_a_call_that_is_being_written_stays_in_its_session(tmp_path):
    direct, began, release = Direct(), asyncio.Event(), asyncio.Event()

    async def stall(_):
        began.set()
        await release.wait()

    with contextlib.closing(SqliteCalls(tmp_path, stall)) as storage:
        log = CallLog(storage, direct.tracker.open_calls, direct.clock, direct.log)
        direct.tracker.ending_listeners.append(log.add)
        await named(direct, "s-1").ask("Hello")
        assert ([call.call_index for call in await log.of_session("s-1")], began.is_set()) == ([1], True)
        release.set()
        await log.flush()


async def test_with_a_corrupt_store_a_session_still_shows_its_calls(start, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "state.sqlite3").write_bytes(b"no database " * 1000)
    world = await start()
    await named(world, "s-1").work(2)
    assert len((await world.session("s-1"))["calls"]) == 3
    async with world.http.get(f"{world.url}/agenthint/calls") as response:
        assert (response.status, (await response.json())["error"]["code"]) == (503, "store_unavailable")


@pytest.mark.parametrize(
    "query", ["after=x", "after=-1", f"after={'9' * 30}", "limit=0", "limit=x", "since=2"]
)
async def test_a_bad_query_is_refused_by_name(world, query):
    async with world.http.get(f"{world.url}/agenthint/calls?{query}") as response:
        assert (response.status, (await response.json())["error"]["code"]) == (
            400,
            f"bad_{query.split('=')[0]}",
        )


async def test_an_empty_query_member_means_its_default(world):
    await world.send()
    assert len((await world.get("/calls?session=&since=&after=&limit="))["calls"]) == 1


async def test_every_one_of_1200_rollouts_keeps_its_calls(tmp_path):
    direct = Direct()
    with contextlib.closing(storage_in(tmp_path)) as storage:
        log = CallLog(storage, open_calls := direct.tracker.open_calls, direct.clock, direct.log)
        direct.tracker.ending_listeners.append(log.add)
        talks = [named(direct, f"run-{number}") for number in range(1200)]
        for step in range(10):
            for talk in talks:
                await (talk.call(wire.calls()) if step else talk.ask("Solve it", wire.calls()))
            direct.clock.now += 50
            await log.flush(None)
        for number in range(0, 1200, 7):
            assert not (open_calls.of(f"run-{number}") or log.health()["waiting"])
            calls = await log.of_session(f"run-{number}")
            assert [(call.call_index, call.gap_before) for call in calls] == [
                (1, None),
                *((n, 50) for n in range(2, 11)),
            ]
        assert (await log.report(None, None))["calls"] == 12_000
