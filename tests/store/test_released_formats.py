"""A released store opens whole. Add a dump for each new format, and never change an old one."""

import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest

from agenthint_proxy.store.earlier import calls as earlier_calls
from agenthint_proxy.store.sqlite import database, reader
from agenthint_proxy.store.sqlite.schema import VERSION
from tests.store.released import assert_shows_all_of, first_half, totals_of
from tests.store.test_recovery import query, store_health
from tests.support.wire import Said, User
from tests.support.world import run_command

HERE = Path(__file__).parent
SHOWN_BY_0_2 = json.loads((HERE / "format-2-log.json").read_text())
NEXT_COUNTERS = {
    "chat": (4, 0),
    "responses": (4, 0),
    "messages": (4, 0),
    "declared": (4, 0),
    "notes": (3, 0),
    "text tools": (3, 0),
    "window": (6, 1),
    "fork": (2, 0),
    "failed": (4, 0),
    "summarised": (4, 1),
    "handed over": (2, 0),
    "chained": (2, 0),
}


def released_store(tmp_path, name):
    """Its path, and the ids of its conversations."""
    path, dump = tmp_path / "released" / "state.sqlite3", (HERE / name).read_text()
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(dump)
    return path, dict(re.findall(r"(?m)^-- ([a-z ]+): (\S+)$", dump))


@pytest.mark.parametrize(
    ("dump", "other_sessions", "cause"),
    [
        ("format-1-conversations.sql", 0, "first_call"),  # it has no outline, so no change is claimed
        ("format-2.sql", 1, "none"),
    ],
)
async def test_every_kind_of_conversation_goes_on(start, tmp_path, dump, other_sessions, cause):
    talks = await first_half(await start())  # only for their histories
    path, ids = released_store(tmp_path, dump)
    world, sent = await start(state_dir=path.parent), {}
    for name, talk in talks.items():
        talk.world = world
        talk.history += [User("And then?")] * (
            name in ("chat", "responses", "messages", "declared", "window")
        )
        talk.history += [User("Observation: 5 files")] * (name == "text tools")
        sent[name] = await talk.call()

    assert {name: (each.id, each.counters) for name, each in sent.items()} == {
        name: (ids[name], counters) for name, counters in NEXT_COUNTERS.items()
    }
    assert sent["chat"].hint["prediction"]["latency_ms"] == 250
    assert sent["chat"].hint["prediction"]["next_action"]["tools"][0]["name"] == "bash"
    assert (sent["fork"].parent, sent["fork"].hint["session"]["derivation"]["fork_point"]) == (ids["chat"], 4)
    resumed = (await world.session(ids["chat"]))["calls"][-1]
    assert resumed["cache"]["cause"] == cause
    store = (await world.get())["store"]
    assert (store["restored"], store["damaged"], store["ok"]) == (len(ids) + other_sessions, 0, True)
    assert query(path, "PRAGMA user_version") == [(VERSION,)]


@pytest.mark.parametrize("dump", ["format-1-conversations.sql", "format-2.sql"])
async def test_a_session_shows_its_upstream_and_statistics_before_its_next_call(start, tmp_path, dump):
    path, ids = released_store(tmp_path, dump)
    session = await (await start(state_dir=path.parent)).session(ids["chat"])
    assert (session["upstream"], session["prediction_inputs"]["latency_ms"]) == ("default", 250)
    assert "next_action" in session["prediction_inputs"]


@pytest.mark.parametrize(
    ("config", "team"),
    [
        ({"tenantHeader": "X-Team"}, {"X-Team": "red"}),
        ({"tenantHeader": "X-Team"}, {}),
        ({"upstreams": {"other": {"url": "http://127.0.0.1:9/v1"}}}, {}),
    ],
)
async def test_mixed_statistics_predict_figures_and_name_no_tool(start, tmp_path, config, team):
    path, _ = released_store(tmp_path, "format-2.sql")
    for _ in range(2):  # the second start reads the scope's own row
        world = await start(state_dir=path.parent, **config)
        prediction = (await world.send(headers=team, takes_ms=250)).hint["prediction"]
        assert (prediction["latency_ms"], prediction.get("next_action")) == (250, None)
        await world.stop()


async def test_the_call_log_of_format_2_is_whole_and_its_cursors_go_on(start, tmp_path):
    path, _ = released_store(tmp_path, "format-2.sql")
    world = await start(state_dir=path.parent)
    assert_shows_all_of((await world.get("/calls"))["calls"], SHOWN_BY_0_2["calls"])
    assert totals_of(await world.get("/report")) == totals_of(SHOWN_BY_0_2["report"])
    await world.talk(headers={"X-Agent-Session": "amended"}).ask("Start anew")
    rest = (await world.get(f"/calls?session=amended&after={SHOWN_BY_0_2['cursor']}"))["calls"]
    assert [call["call_index"] for call in rest] == [2, 3, 4, 4, 5]


async def test_a_long_call_log_is_converted_behind_the_sessions_and_reads_whole_meanwhile(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(earlier_calls, "CALLS_AT_ONCE", 4)
    path, _ = released_store(tmp_path, "format-2.sql")
    database.Database(path.parent).close()  # as by a proxy that stops at once
    assert query(path, "SELECT 1 FROM calls_2")
    monkeypatch.setattr(reader, "_upgraded_copy", None)  # which would convert it all a second time
    world = await start(state_dir=path.parent)
    sent = await world.send()
    assert (
        (await world.proxy.calls.own_report())["calls"] == len((await world.session(sent.id))["calls"]) == 1
    )
    *converted, new = (await world.get("/calls"))["calls"]
    assert_shows_all_of(converted, SHOWN_BY_0_2["calls"])
    assert new["session_id"] == sent.id
    assert not query(path, "SELECT 1 FROM sqlite_master WHERE name = 'calls_2'")


async def test_no_session_counts_from_1_while_another_proxy_upgrades_the_store(start, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.01)
    path, _ = released_store(tmp_path, "format-2.sql")
    query(path, "PRAGMA journal_mode = WAL")
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        world = await start(state_dir=path.parent)
        await store_health(world, lambda store: store["failures"])
        talk = world.talk(headers={"X-Agent-Session": "run-7"}, history=[User("Hi"), Said("Yes?")])
        assert (await talk.ask("Go on")).hint is None
        assert (await world.send()).counters == (1, 0)
    await store_health(world, lambda store: not store["restoring"])
    assert (await talk.ask("And on")).counters[0] > 3


async def test_a_command_reads_format_2_and_leaves_it_to_the_release_that_uses_it(tmp_path):
    path, _ = released_store(tmp_path, "format-2.sql")
    before = path.read_bytes()
    exported = (await run_command("export", "--state-dir", path.parent)).stdout
    assert_shows_all_of(list(map(json.loads, exported.splitlines())), SHOWN_BY_0_2["calls"])
    assert path.read_bytes() == before


async def test_a_damaged_row_of_format_2_costs_that_row(start, tmp_path):
    path, ids = released_store(tmp_path, "format-2.sql")
    query(path, "UPDATE calls SET record = x'00ff' WHERE id = (SELECT min(id) FROM calls)")
    query(path, "UPDATE sessions SET data = x'80' WHERE id = 'run-7'")
    world = await start(state_dir=path.parent)
    assert_shows_all_of((await world.get("/calls"))["calls"], SHOWN_BY_0_2["calls"][1:])
    store = (await world.get())["store"]
    assert (store["restored"], store["damaged"]) == (len(ids), 1)
