"""With Valkey down, hung, full or emptied, no call fails and no counter is set back."""

import asyncio
import ssl

import pytest
import trustme

from benchmarks.processes import free_port
from tests.replicas.conftest import Fleet
from tests.support.provider import streaming
from tests.support.wire import User, calls
from tests.support.world import until


async def killed(server):
    server.kill()
    yield "cannot be reached"
    await server.start()


async def frozen(server):
    server.freeze()
    yield "answer"
    server.thaw()


async def full(server):
    server.client.config_set("maxmemory", 1)
    yield "out of memory"
    server.client.config_set("maxmemory", 0)


async def emptied(server):
    server.client.flushall()
    yield None


@pytest.mark.parametrize("trouble", [killed, frozen, full, emptied])
@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "s"}])
async def test_a_conversation_goes_on_through_an_outage(fleet, server, trouble, headers):
    talk = fleet.talk(headers=headers)
    sent = [await talk.ask("Fix it", calls()), await talk.call(calls()), await talk.call(calls())]
    async for cause in trouble(server):
        sent += [await talk.call(calls()) for _ in range(5)]
        errors = [store["error"] for store in await fleet.stores()]
        assert cause is None or all(cause in error for error in errors), errors
        begun_meanwhile = fleet.replicas[0].talk()
        first = await begun_meanwhile.ask("Something new", calls())

    async def all_are_back():
        fleet.wait(1000)
        return all(
            store["ok"] and store["failures"] and not store["restoring"] for store in await fleet.stores()
        )

    await until(all_are_back)
    sent += [await talk.call(calls()) for _ in range(3)]
    assert [(each.id, each.counters) for each in sent] == [(sent[0].id, (index, 0)) for index in range(1, 12)]
    begun_meanwhile.world = fleet.replicas[1]
    assert ((second := await begun_meanwhile.call()).id, second.counters) == (first.id, (2, 0))


async def test_once_a_call_has_waited_in_vain_the_next_ones_do_not_ask(start_fleet, server):
    [replica] = (await start_fleet(1)).replicas
    server.freeze()
    talk = replica.talk()
    await talk.ask("Fix it", calls())
    assert not replica.proxy.tracker.sessions.is_remote
    assert (await talk.call()).counters == (2, 0)


async def test_alone_a_replica_gives_no_hint_for_a_history_that_it_does_not_know(start_fleet, server):
    fleet = await start_fleet(2, router="vllm")
    talk = fleet.talk(headers={"X-Agent-Session": "s"})
    await talk.ask("Fix it", calls())
    server.kill()
    sent = await talk.call()
    assert (sent.hint, sent.headers["x-session-id"], sent.response.status) == (None, "s", 200)


@pytest.mark.parametrize(("kept", "kind"), [(0, "main"), (1, "main"), (3, "main"), (0, "side")])
async def test_alone_a_replica_sends_no_counter_from_a_stale_copy(start_fleet, server, kept, kind):
    here, there = (await start_fleet(2)).replicas
    talk = here.talk(headers={"X-Agent-Session": "s"})
    await talk.ask("Fix it", calls())
    talk.world = there
    for number in range(2):
        await talk.call(calls())
        await talk.call(calls())
        talk.history = [*talk.history[:kept], User(f"Summary {number}: the parser is half mended.")]
        await talk.call(calls())
    server.freeze()
    talk.world, talk.headers = here, talk.headers | {"X-Agent-Call-Kind": kind}
    sent = await talk.call()
    assert (sent.hint, sent.response.status) == (None, 200)


async def test_a_replica_starts_and_serves_without_valkey_and_shows_no_password(serve):
    world = await serve("--state-url", f"redis://me:canary@127.0.0.1:{free_port()}/2", "--log-level", "debug")
    assert (await world.talk().work(1)).counters == (2, 0)
    status = await world.get()
    assert (status["store"]["ok"], "canary" in str(status) + world.output()) == (False, False)


async def test_a_killed_replica_costs_only_its_open_calls(server, serve, provider):
    fleet = await Fleet([await serve("--state-url", server.url) for _ in range(2)]).joined()
    doomed, survivor = fleet.replicas
    talk = doomed.talk()
    first = await talk.ask("Fix it", calls())
    provider.arrived.clear()
    cut = asyncio.create_task(talk.call(streaming(asyncio.Event())))
    await provider.arrived.wait()
    doomed.process.kill()
    await asyncio.gather(cut, doomed.exit_code(), return_exceptions=True)
    talk.world = survivor
    assert [((sent := await talk.call(calls())).id, sent.counters) for _ in range(2)] == [
        (first.id, (2, 0)),
        (first.id, (3, 0)),
    ]


async def test_a_call_that_a_live_replica_has_open_is_not_a_failed_one(fleet, provider):
    release, asking = asyncio.Event(), []
    for _ in range(3):
        provider.arrived.clear()
        asking.append(asyncio.create_task(fleet.talk().ask("The same task", streaming(release))))
        await provider.arrived.wait()
    release.set()
    assert len({each.id for each in await asyncio.gather(*asking)}) == 3


async def test_a_damaged_row_costs_that_session_only(fleet, server):
    talks = [fleet.replicas[0].talk(headers={"X-Agent-Session": name}) for name in "ab"]
    for talk in talks:
        await talk.work(1)
        talk.world = fleet.replicas[1]  # which has no copy to mend it from
    server.client.hset("agenthint:1:session:a", "data", b"\xc1")
    assert [(await talk.ask("More")).counters for talk in talks] == [(1, 0), (3, 0)]


@pytest.mark.parametrize(("name", "ok"), [("127.0.0.1", True), ("another.example", False)])
async def test_tls_with_a_password_and_a_checked_name(server, start, tmp_path, monkeypatch, name, ok):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    assert ssl.get_default_verify_paths().cafile == str(bundle)
    server.kill()
    tls = ("--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no")
    await server.start(*tls, "--requirepass", "p@ss/word")
    world = await start(stateUrl=f"rediss://:p%40ss%2Fword@127.0.0.1:{port}")

    async def has_tried():
        store = (await world.get())["store"]
        return (store["failures"] or not store["restoring"]) and store

    store = await until(has_tried)
    assert (store["ok"], "TLS" in (store["error"] or "")) == (ok, not ok)
