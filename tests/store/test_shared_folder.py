"""Several proxies on one state folder, as parallel `run`s are."""

import asyncio

import pytest

from tests.store.test_recovery import query, store_health
from tests.support.provider import streaming
from tests.support.wire import Said, calls

TASK = "The same task for every run"
DAY_MS = 24 * 3_600_000


async def stored(world):
    await store_health(world, lambda store: store["written"])


async def test_a_call_that_a_live_proxy_has_open_is_not_a_failed_one(serve, provider):
    release, asking = asyncio.Event(), []
    for _ in range(4):
        world = await serve()
        provider.arrived.clear()
        asking.append(asyncio.create_task(world.talk().ask(TASK, streaming(release))))
        await provider.arrived.wait()
        await stored(world)
    release.set()
    assert len({each.id for each in await asyncio.gather(*asking)}) == 4


async def test_nor_is_one_that_a_live_proxys_client_is_about_to_retry(serve):
    first = await serve()
    failed = await first.talk().ask(TASK, 500)
    await stored(first)
    other = await (await serve()).talk().ask(TASK)
    assert other.id != failed.id == (await first.talk().ask(TASK)).id


async def test_a_call_that_died_with_its_proxy_is_retried_under_its_id(serve, provider):
    world = await serve()
    asking = asyncio.create_task(world.talk().ask(TASK, streaming(asyncio.Event())))
    await stored(world)
    world.process.kill()
    await asyncio.gather(asking, world.exit_code(), return_exceptions=True)
    retried = await (await serve()).talk().ask(TASK)
    assert (retried.id, retried.counters) == (provider.received[0].id, (1, 0))


async def test_runs_after_one_that_gave_up_do_not_all_take_its_id(start):
    world = await start()
    failed = await world.talk().ask(TASK, 500)
    await world.proxy.end_sessions()
    await world.stop()
    sent = [await world.talk().ask(TASK) for world in await asyncio.gather(start(), start())]
    assert len({failed.id, sent[0].id, sent[1].id}) == 3


async def test_a_conversation_moves_on_from_a_proxy_that_is_still_finishing_its_call(start, provider):
    old, release, said = await start(), asyncio.Event(), calls()
    talk = old.talk()
    first = await talk.ask(TASK, calls())

    async def slowly(request):
        await release.wait()
        return await streaming()(request)

    asking = asyncio.create_task(talk.copy().call(slowly))
    await store_health(old, lambda _: query(old.store_path, "SELECT call_index FROM sessions") == [(2,)])
    talk.world = await start()
    release.set()
    await asking
    talk.history.append(said)
    assert ((sent := await talk.ask("Go on", Said("Done."))).id, sent.counters) == (first.id, (3, 0))


@pytest.mark.parametrize("chosen", [{"forgetAfterMs": 90 * DAY_MS}, {}])
async def test_the_default_age_gives_way_to_one_that_was_chosen_for_the_folder(start, chosen):
    world = await start(**chosen)
    await world.send()
    await world.stop()
    world.clock.now += 30 * DAY_MS
    await (await start()).stop()
    assert len(query(world.store_path, "SELECT id FROM sessions")) == len(chosen)
