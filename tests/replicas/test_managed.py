"""A Valkey as a cloud runs it: further away, behind a load balancer, and with settings of its own."""

import asyncio
import contextlib

import pytest

from agenthint_proxy.store.valkey import membership
from tests.replicas.conftest import Fleet
from tests.support.wire import calls
from tests.support.world import until


class Network:
    """Stands before a Valkey. It delays replies, and can lose the subscriptions without closing them."""

    def __init__(self, server, delay_s):
        self.server, self.delay_s, self.subscriptions, self.lost = server, delay_s, set(), set()

    async def start(self, stack):
        listener = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        stack.callback(listener.close)
        return f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    async def _carry(self, reader, writer):
        async def pass_on(source, target, delay_s):
            with contextlib.closing(target), contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    if b"SUBSCRIBE" in data:
                        self.subscriptions.add(writer)
                    await asyncio.sleep(delay_s)
                    if writer not in self.lost:
                        target.write(data)

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        await asyncio.gather(pass_on(reader, far_writer, 0), pass_on(far_reader, writer, self.delay_s))


async def trouble_of(world):
    async def error():
        return (await world.get())["store"]["error"]

    return await until(error)


async def test_replicas_share_sessions_through_a_valkey_that_is_20_ms_away(server, start, stack):
    url = await Network(server, 0.02).start(stack)
    fleet = Fleet([await start(stateUrl=url) for _ in range(2)])

    async def a_conversation_is_shared():  # on a busy machine a replica may have to join again
        talk = (await fleet.joined()).talk()
        sent = [await talk.ask("Fix it", calls()), await talk.call(calls()), await talk.call()]
        return [each.hint and each.counters for each in sent] == [(1, 0), (2, 0), (3, 0)]

    await until(a_conversation_is_shared)


async def test_one_that_is_too_far_for_a_call_is_not_joined_and_the_limit_is_named(server, start, stack):
    world = await start(stateUrl=await Network(server, 0.04).start(stack))
    assert "over 25 ms" in await trouble_of(world)


async def test_a_subscription_that_is_silently_lost_is_made_again(server, start, stack, monkeypatch):
    monkeypatch.setattr(membership, "ANSWER_S", 0.5)
    network = Network(server, 0)
    fleet = await Fleet([await start(stateUrl=await network.start(stack))]).joined()
    network.lost = set(network.subscriptions)
    await until(lambda: network.subscriptions - network.lost)
    await fleet.joined()


def too_few_replicas(server):
    server.client.config_set("min-replicas-to-write", 1)


def no_disk(server):
    (server.folder / "dump.rdb").mkdir()
    server.client.config_set("save", "3600 1")
    server.client.bgsave()


def no_scripts(server):
    server.client.script_flush()


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (too_few_replicas, "too few of its own replicas"),
        (no_disk, "cannot save"),
        (no_scripts, "lost its scripts"),
    ],
)
async def test_a_refusal_is_explained_by_its_own_cause(server, serve, trouble, cause):
    world = await serve("--state-url", server.url)
    await Fleet([world]).joined()

    async def is_explained():
        with contextlib.suppress(Exception):  # the trouble may be there already
            trouble(server)
        assert (await world.send()).response.status == 200
        return cause in world.output()

    await until(is_explained)
    assert "Redis 7" not in world.output()


async def test_one_that_would_evict_sessions_is_joined_only_once_it_no_longer_would(server, start):
    server.client.config_set("maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
    world = await start(stateUrl=server.url)
    assert "maxmemory-policy to noeviction" in await trouble_of(world)
    server.client.config_set("maxmemory-policy", "noeviction")
    await Fleet([world]).joined()


async def test_moving_to_replicas_says_that_the_stored_sessions_stay_behind(server, serve, world):
    await world.send()
    await world.stop()
    assert "state folder are not used" in (await serve("--state-url", server.url)).output()
