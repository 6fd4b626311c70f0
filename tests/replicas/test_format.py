"""Replicas of different releases share one Valkey, so what format 1 wrote must be read for ever.

`format-1.json` holds every key of a Valkey that had served `conversations()`, and `format-1-log.json` the
call log after `amended_calls()`, with what release 0.2.0 showed of it. Never write them anew.
"""

import asyncio
import base64
import json
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.matching.keys import keys_of
from agenthint_proxy.store.session_format import dump_session, load_session
from agenthint_proxy.store.valkey import calls
from agenthint_proxy.store.valkey.names import packed
from benchmarks.processes import ROOT
from tests.replicas.conftest import Fleet
from tests.store.released import assert_shows_all_of, totals_of
from tests.support import wire
from tests.support.direct import Direct
from tests.support.wire import Result, Said, Tool, User
from tests.support.world import run_command, until

pytestmark = pytest.mark.usefixtures("patient")

RELEASE_0_2 = "be10580"
FOR_EVER = 10**13
TEAM = {"X-Team": "red"}
STEPS = [
    Said(
        f"I will read part {number} of the parser.",
        (Tool("bash", {"cmd": f"cat {number}"}, f"call_{number}"),),
    )
    for number in range(3)
]


def conversations(world):
    """As they stand after three calls each: one inferred and one declared."""
    history = [User("Find the bug in the parser")]
    for said in STEPS:
        history += [said, Result(said.tools[0].id, f"Output of {said.tools[0].id}")]
    return [
        world.talk(api="chat", history=history, headers=TEAM),
        world.talk(api="messages", history=history, headers={"X-Agent-Session": "declared"}),
    ]


def fill(server, name):
    """The file has each key as a command that makes it."""
    content = json.loads(Path(__file__).with_name(name).read_text())
    for command, *arguments in content["commands"]:
        server.client.execute_command(command, *map(base64.b64decode, arguments))
    return content


@pytest.fixture
def recorded(server):
    return fill(server, "format-1.json")


async def test_the_recorded_sessions_go_on(recorded, start_fleet):
    fleet = await start_fleet(1, tenantHeader="X-Team", forgetAfterMs=FOR_EVER)
    logged = (await fleet.get("/calls"))["calls"]
    assert [(call["call_index"], call["outcome"]) for call in logged] == [
        (n, "complete") for n in (1, 2, 3)
    ] * 2
    assert (await fleet.get("/report"))["calls"] == 6
    assert [await fleet.state(each) for each in recorded["ids"]] == [("tool", "await_tool")] * 2
    sent = [await talk.call() for talk in conversations(fleet)]
    assert [(each.id, each.counters) for each in sent] == [(each, (4, 0)) for each in recorded["ids"]]


def test_no_member_of_a_row_is_lost_and_its_index_keys_stay_the_same(recorded, server):
    def within(old, new):
        if isinstance(old, dict):
            return all(name in new and within(value, new[name]) for name, value in old.items())
        return old == new

    for session_id in recorded["ids"]:
        data, keys = server.client.hmget(f"agenthint:1:session:{session_id}", "data", "keys")
        old, session = msgspec.msgpack.decode(data), load_session(data)
        for name in ("samples", "next_samples"):  # they served only to take a call back
            old["call"].pop(name, None)
        assert within(old, msgspec.msgpack.decode(dump_session(session)))
        assert set(re.findall(b"(?s).{8}", keys)) <= {packed([key]) for key in keys_of(session)}


@pytest.mark.parametrize("server", ["valkey", "redis"], indirect=True)
async def test_replicas_take_over_the_call_log_once_and_its_cursors_go_on(server, start_fleet, monkeypatch):
    monkeypatch.setattr(calls, "RECORDS_AT_ONCE", 2)
    shown, fleet = fill(server, "format-1-log.json"), await start_fleet(forgetAfterMs=FOR_EVER)
    for page in await asyncio.gather(*[replica.get("/calls") for replica in fleet.replicas]):
        assert_shows_all_of(page["calls"], shown["calls"])
    assert totals_of(await fleet.get("/report")) == totals_of(shown["report"])
    assert not server.client.exists("agenthint:1:calls", "agenthint:1:summaries")
    rest = (await fleet.get(f"/calls?session=amended&after={shown['cursor']}"))["calls"]
    assert [call["call_index"] for call in rest] == [2, 3, 4, 4]


async def test_a_command_reads_that_log_and_leaves_it_to_the_release_that_uses_it(server):
    shown = fill(server, "format-1-log.json")
    before = {key: server.client.dump(key) for key in server.client.scan_iter()}
    exported, report = await asyncio.gather(
        run_command("export", "--state-url", server.url),
        run_command("report", "--json", "--state-url", server.url),
    )
    assert_shows_all_of(list(map(json.loads, exported.stdout.splitlines())), shown["calls"])
    assert totals_of(json.loads(report.stdout)) == totals_of(shown["report"])
    assert {key: server.client.dump(key) for key in server.client.scan_iter()} == before


async def test_a_command_also_reads_what_that_release_has_logged_since_a_takeover(server, start_fleet):
    fleet = await start_fleet(1)
    await fleet.send()
    [own] = (await fleet.get("/calls"))["calls"]
    shown = fill(server, "format-1-log.json")
    exported, report = await asyncio.gather(
        run_command("export", "--state-url", server.url),
        run_command("report", "--json", "--state-url", server.url),
    )
    first, *rest = map(json.loads, exported.stdout.splitlines())
    assert_shows_all_of(rest, shown["calls"])
    assert (first, json.loads(report.stdout)["calls"]) == (own, 1 + len(rest))


@pytest.fixture
def release_0_2(tmp_path):
    """A folder with its package, which is as patient with Valkey as this one."""
    archive = subprocess.run(
        ["git", "archive", RELEASE_0_2, "agenthint_proxy"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this copy of the repository has no history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    with (tmp_path / "agenthint_proxy/store/valkey/link.py").open("a") as source:
        source.write("PATIENCE_TICKS = 1000\n")
    (tmp_path / "filelock.py").write_text("FileLock = Timeout = None")  # it needs that only for SQLite
    return tmp_path


@pytest.mark.may_skip
async def test_replicas_of_release_0_2_may_run_beside_these(server, serve, start, release_0_2):
    old = await serve("--state-url", server.url, env={"PYTHONPATH": str(release_0_2)}, cwd=release_0_2)
    new = await start(stateUrl=server.url, clock=Clock())
    fleet = await Fleet([old, new]).joined()
    for api, headers in zip(wire.APIS, ({}, {"X-Agent-Session": "s"}, {}), strict=True):
        talk = fleet.talk(api=api, headers=headers)
        sent = [await talk.ask(f"Mend the {api} reader", wire.calls()), await talk.call(wire.calls())]
        sent += [await talk.call(), await talk.ask("And test it", wire.calls())]
        talk.history = talk.history[3:]
        sent += [await talk.call(wire.calls()), await talk.call(), await talk.ask("Thanks")]
        assert [(each.id, each.counters) for each in sent] == [
            (sent[0].id, (index, int(index > 4))) for index in range(1, 8)
        ]

    async def whole_log():
        return len(logged := (await new.get("/calls"))["calls"]) == 21 and logged

    logged = await until(whole_log)
    assert all((call["gap_before_ms"] is None) == (call["call_index"] == 1) for call in logged)
    assert "gap_ms" in (await old.session((await old.send()).id))["calls"][0]  # it is the old release


async def test_a_prompts_age_in_the_cache_is_the_same_by_any_replicas_clock():
    world, skew_ms = Direct(), 3 * 3_600_000
    session = world.tracker.registry.get((await world.talk().ask("Find the bug")).id)
    shifted = load_session(dump_session(session), skew_ms)
    assert shifted.call.ended == session.call.ended - skew_ms
    assert shifted.call.last_prompt.cached_at == session.call.last_prompt.cached_at - skew_ms
