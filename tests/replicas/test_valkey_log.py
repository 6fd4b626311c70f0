"""The call log in Valkey is the one that SQLite would keep."""

import asyncio
import contextlib

import pytest

from agenthint_proxy.store.call_format import store_calls
from agenthint_proxy.store.call_storage import Selection
from agenthint_proxy.store.valkey.calls import ValkeyCalls
from agenthint_proxy.store.valkey.names import RECORDS, SUMMARIES
from tests.store.released import amended_calls, totals_of, worked
from tests.support.call_logs import record
from tests.support.wire import Said
from tests.support.world import START_MS

pytestmark = pytest.mark.usefixtures("patient")

DAY_MS = 86_400_000


@pytest.fixture
def open_log(server, stack):
    def open_one(age_ms=14 * DAY_MS, max_calls=100):
        return stack.enter_async_context(contextlib.aclosing(ValkeyCalls(server.url, age_ms, max_calls)))

    return open_one


async def ids_in(log, **selection):
    return [call.id for call in (await log.page(Selection(**selection), None, 1000)).calls]


@pytest.mark.parametrize("server", ["valkey", "redis"], indirect=True)
async def test_the_same_traffic_gives_the_same_log_in_both_stores(start, start_fleet):
    async def shown_after_traffic(world):
        world.clock.now = START_MS
        await amended_calls(world)
        talk = await worked(world, "other", api="messages", headers={"X-Agent-Session": "other"})
        talk.tools = ("bash", "read")
        await talk.ask("Once more", Said("Done again."))
        await world.proxy.calls.flush()
        calls = [(await world.get(f"/calls?{query}"))["calls"] for query in ("", "session=other", "since=5s")]
        calls.append((await world.session("amended"))["calls"])
        reports = [await world.get(f"/report?{query}") for query in ("", "session=other", "since=5s")]
        for each in (call for some in calls for call in some):
            each["id"] = each["id"].partition("-")[2]
        return calls, [totals_of(report) for report in reports]

    in_sqlite = await shown_after_traffic(await start())
    assert [len(calls) for calls in in_sqlite[0]] == [11, 4, 7, 6]
    assert await shown_after_traffic((await start_fleet(1)).replicas[0]) == in_sqlite


async def test_a_batch_that_is_offered_again_is_logged_once(open_log):
    log, calls = await open_log(), [record() for _ in range(3)]
    await log.append(store_calls(calls[:2]))
    await log.append(store_calls(calls))
    assert await ids_in(log) == [call.id for call in calls]
    assert sum(group.calls for group in (await log.totals(Selection())).groups) == 3


async def test_old_calls_go_by_valkeys_clock_and_leave_nothing_behind(open_log, server):
    await (await open_log()).append(store_calls([record(session_id="old", ago_ms=-15 * DAY_MS)]))
    await asyncio.sleep(0.21)
    await (log := await open_log(age_ms=200)).append(store_calls([new := record(ago_ms=15 * DAY_MS)]))
    assert await ids_in(log) == [new.id]
    assert (server.client.zcard(RECORDS), server.client.zcard(SUMMARIES)) == (1, 1)


async def test_a_damaged_record_costs_that_record(open_log, server):
    await (log := await open_log()).append(store_calls(calls := [record() for _ in range(3)]))
    [(member, number)] = server.client.zrange(RECORDS, 1, 1, withscores=True)
    server.client.zrem(RECORDS, member)
    server.client.zadd(RECORDS, {member[:20]: number})
    assert await ids_in(log) == await ids_in(log, session_id="s-1") == [calls[0].id, calls[2].id]


async def test_a_cursor_goes_on_in_a_valkey_that_was_emptied(open_log, server):
    await (log := await open_log()).append(store_calls([record() for _ in range(3)]))
    cursor = (await log.page(Selection(), None, 10)).next
    server.client.flushall()
    await asyncio.sleep(0.002)
    await log.append(store_calls([new := record()]))
    assert [call.id for call in (await log.page(Selection(), cursor, 10)).calls] == [new.id]
