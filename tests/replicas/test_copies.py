"""A replica decides from its own copy of a session, but only where a fetch would have found the same."""

import pytest

from agenthint_proxy.store.valkey.table import SessionTable
from tests.support.wire import Said, Tool, calls

pytestmark = pytest.mark.usefixtures("patient")


@pytest.fixture
def fetches(monkeypatch):
    made, fetch = [], SessionTable.fetch
    monkeypatch.setattr(SessionTable, "fetch", lambda table, into: made.append(into) or fetch(table, into))
    return made


@pytest.mark.parametrize("server", ["valkey", "redis"], indirect=True)
async def test_an_agent_that_stays_with_one_replica_needs_no_fetch(fleet, fetches, api):
    talk = fleet.replicas[0].talk(api=api)
    first = await talk.ask("Fix it", calls())
    fetches.clear()
    sent = [await talk.call(calls()), await talk.call(), await talk.ask("Thanks")]
    assert [(each.id, each.counters) for each in sent] == [(first.id, (index, 0)) for index in (2, 3, 4)]
    assert fetches == []


async def test_an_event_at_another_replica_outdates_the_copy(fleet):
    here, there, _ = fleet.replicas
    talk = here.talk()
    first = await talk.ask("Fix it", Said(tools=(Tool(id="a"),)))
    for event in ("human_wait_start", "human_wait_end"):
        await there.event(event, session_id=first.id, kind="approval")
    assert (await talk.call()).level == 4


async def test_a_session_that_has_gone_on_elsewhere_is_forked_and_not_continued_twice(fleet):
    here, there, _ = fleet.replicas
    talk = here.talk()
    first = await talk.ask("Fix it", calls())
    elsewhere = there.talk(history=list(talk.history))
    assert [(await elsewhere.call(calls())).id for _ in range(2)] == [first.id] * 2
    fork = await talk.call()
    assert (fork.id != first.id, fork.parent) == (True, first.id)


async def test_a_failed_call_at_another_replica_is_found_though_the_copy_fits_too(fleet):
    here, there, _ = fleet.replicas
    talk = here.talk()
    await talk.ask("Fix it", Said("Done."))
    twin = there.talk(history=list(talk.history), headers={"X-Agent-Session": "twin"})
    assert (await twin.ask("Go on", 500)).id == "twin"
    assert (await talk.ask("Go on")).id == "twin"


async def test_a_session_that_valkey_has_dropped_is_not_brought_back_by_a_copy(fleet, server):
    talk = fleet.replicas[0].talk()
    first = await talk.ask("Fix it", calls())
    assert server.client.delete(f"agenthint:1:session:{first.id}")
    assert (await talk.call()).id != first.id


async def test_a_copy_is_not_taken_for_a_later_session_with_the_same_id_and_words(fleet):
    here, there, _ = fleet.replicas
    job, first_reply = {"X-Agent-Session": "nightly"}, Said(tools=(Tool(id="call_0"),))
    await here.talk(headers=job).ask("Fix it", first_reply)
    await there.proxy.tracker.sessions.table.forget(b"nightly")
    fleet.wait(120_000)
    talk = there.talk(headers=job)
    await talk.ask("Fix it", first_reply)
    fleet.wait(500)
    talk.world = here
    await talk.call()
    assert here.proxy.tracker.registry.get("nightly").call.gap == 500
