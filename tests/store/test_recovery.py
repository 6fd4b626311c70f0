import asyncio
import contextlib
import itertools
import json
import resource
import sqlite3
import stat
from pathlib import Path

import aiohttp
import pytest

from agenthint_proxy.store.sqlite import database
from agenthint_proxy.store.sqlite import store as sqlite_store
from tests.support.wire import Result, Said, Tool, User, calls
from tests.support.world import run_command, until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "state.sqlite3"


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


async def store_health(world, condition):
    async def reached():
        store = (await world.get())["store"]
        return condition(store) and store

    return await until(reached)


async def test_sessions_lineage_and_statistics_survive_a_restart(start, api, path):
    world = await start()
    talk = world.talk(api=api)
    parent = await talk.work(4)
    fork = talk.copy(keep=3)
    forked = await fork.ask("Another way", calls())
    talk.history = talk.history[3:]
    await talk.ask("Go on", 500)
    await world.stop()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]

    talk.world = fork.world = await start()
    retried, continued = await talk.call(), await fork.call()
    assert (retried.id, retried.counters, retried.level, "prediction" in retried.hint) == (
        parent.id,
        (6, 1),
        3,
        True,
    )
    assert continued.hint["session"] == forked.hint["session"] | {"call_index": 2}


async def test_after_kill_9_an_idle_conversation_goes_on(serve):
    world = await serve()
    talk = world.talk()
    await talk.work(3)
    talk.history = talk.history[3:]
    before = await talk.ask("Go on")
    await asyncio.sleep(1)  # the promise is about one idle second
    world.process.kill()
    talk.world = await serve()
    assert ((after := await talk.ask("And on")).id, after.counters) == (before.id, (6, 1))


async def test_killed_in_mid_traffic_no_counter_falls_back(serve, provider):
    provider.default = lambda _: calls()
    world = await serve()
    talks = [
        world.talk(history=[User(f"Task number {n}")], headers={"X-Agent-Session": f"s{n}"} if n % 2 else {})
        for n in range(8)
    ]

    async def step(talk):
        async with talk.world.post(talk.body(), headers=talk.headers) as response:
            call_id = (await response.json())["choices"][0]["message"]["tool_calls"][0]["id"]
        talk.history += [Said(tools=(Tool(id=call_id),)), Result(call_id, call_id)]
        if talk in talks[:4] and len(talk.history) > 8:  # these also rewrite at every call
            talk.history[-7] = Result(talk.history[-7].call_id, "[cleared]")

    async def until_cut(talk):
        with contextlib.suppress(aiohttp.ClientError):
            for _ in range(1000):
                await step(talk)

    traffic = asyncio.gather(*map(until_cut, talks))
    await store_health(world, lambda store: store["written"] >= 3 * len(talks))
    world.process.kill()
    await traffic
    highest, restarted = {each.id: each.counters for each in provider.received}, await serve()
    for talk in talks:
        talk.world = restarted
        await step(talk)
        after = provider.received[-1]
        assert after.counters[0] >= highest[after.id][0]
        assert after.counters[1] >= highest[after.id][1]


async def test_several_proxies_share_a_folder(start):
    worlds = await asyncio.gather(start(), start())
    talks = [world.talk() for world in worlds]
    ids = [(await talk.work(1)).id for talk in talks]
    for world in worlds:
        await world.stop()
    talks[0].world = talks[1].world = await start()
    assert [(await talk.ask("More")).id for talk in talks] == ids


async def test_the_store_is_pruned_by_count_and_by_age(start, path):
    world = await start(limits={"maxSessions": 5})
    for number in range(12):
        world.wait(1)
        await world.send(headers={"X-Agent-Session": f"s{number}"})
    await world.stop()
    assert sorted(query(path, "SELECT id FROM sessions")) == sorted((f"s{n}",) for n in range(7, 12))
    world.clock.now += 15 * 24 * 3_600_000
    world = await start()
    await world.send(headers={"X-Agent-Session": "new"})
    assert (await world.get())["session_count"] == 1
    await world.stop()
    assert query(path, "SELECT id FROM sessions") == [("new",)]


async def test_a_store_of_many_pages_is_restored_whole(start, monkeypatch):
    monkeypatch.setattr(sqlite_store, "SESSIONS_AT_ONCE", 4)
    world = await start()
    for _ in range(21):
        await world.send()
    await world.stop()
    world = await start()
    assert (await store_health(world, lambda store: not store["restoring"]))["restored"] == 21
    assert (await world.get())["session_count"] == 21


async def test_while_restoring_an_unknown_history_gets_no_hint(world):
    world.proxy.tracker.registry.is_incomplete = True
    assert (await world.talk(history=[User("Earlier"), Said("A reply")]).ask("More")).hint is None
    assert (await world.send()).counters == (1, 0)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (None, "corrupt"),
        ("PRAGMA user_version = 99", "newer release"),
        ("CREATE TABLE recipes (name)", "other program"),
    ],
)
async def test_a_corrupt_newer_or_foreign_file_is_reported_and_never_touched(start, path, sql, cause):
    path.parent.mkdir()
    query(path, sql) if sql else path.write_bytes(b"not a database " * 500)
    before, world = path.read_bytes(), await start()
    assert (await world.talk().work(1)).counters == (2, 0)
    assert cause in (await store_health(world, lambda store: not store["ok"]))["error"]
    await world.stop()
    assert path.read_bytes() == before


async def test_a_folder_that_cannot_be_written_is_reported_until_it_can(start, path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "RETRY_S", 0.01)
    path.parent.write_text("a file is in the way")
    world = await start()
    sent = await world.talk().work(1)
    await store_health(world, lambda store: not store["ok"])
    path.parent.unlink()
    await store_health(world, lambda store: store["ok"] and store["written"])
    assert query(path, "SELECT id FROM sessions") == [(sent.id,)]


async def test_a_full_disk_is_reported_and_calls_go_on(serve):
    world = await serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)))
    talk = world.talk()

    async def fails_after_more_calls():
        await talk.ask("More")
        return not (await world.get())["store"]["ok"]

    await until(fails_after_more_calls)
    assert (await talk.ask("Still here?")).counters == (len(talk.history) // 2, 0)


async def test_a_locked_store_does_not_hold_up_calls(start, path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.05)
    world = await start()
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert (await world.talk().work(2)).counters == (3, 0)
        assert "locked" in (await store_health(world, lambda store: not store["ok"]))["error"]


async def test_a_store_in_format_1_opens_whole(start, path):
    """format-1.sql is a released store. Add a dump for each new format; never change an old one."""
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((Path(__file__).parent / "format-1.sql").read_text())
    world = await start()
    talk, fork = released_conversations(world)
    sent, forked = await talk.ask("And then?"), await fork.call()
    assert (sent.id, sent.counters, sent.hint["prediction"]["latency_ms"]) == ("released", (6, 1), 250)
    assert (forked.parent, forked.counters, forked.hint["session"]["derivation"]["fork_point"]) == (
        "released",
        (2, 0),
        4,
    )


def released_conversations(world):
    """As they stood when format-1.sql was dumped. Their digests are a part of the format."""
    tools = [Tool(id=f"call_{n}", arguments={"n": n}) for n in range(3)] + [
        Tool(id="call_with_a_long_unique_id")
    ]
    steps = [(Said("Looking.", (tool,)), Result(tool.id, f"Output {tool.id} " * 60)) for tool in tools]
    history = [
        User("Find the bug"),
        *itertools.chain(*steps[:3]),
        Said("Found it."),
        User("Go on"),
        Said("Done."),
    ]
    return world.talk(history=history[3:]), world.talk(history=[*history[:3], User("Another way"), *steps[3]])


def checkpoint(call_index, kind="pi-agenthint.checkpoint", **data):
    data = {"version": 1, "sessionId": "pi-1", "callIndex": call_index, "epoch": 2} | data
    return {"type": "custom", "customType": kind, "data": data}


@pytest.mark.parametrize("headers", [{}, {"X-Agent-Session": "pi-1"}])
async def test_import_pi_continues_the_last_valid_checkpoint(start, tmp_path, headers):
    entries = [
        {"type": "session", "version": 3, "id": "pi-1"},
        checkpoint(50),
        {"type": "message", "message": {"role": "user", "content": "Fix the parser"}},
        checkpoint(7.0, "ascendagent-pi.agent-hint-checkpoint", parentSessionId="pi-0", forkPoint=4, extra=1),
        {
            "type": "message",
            "message": {"role": "assistant", "content": [{"type": "text", "text": "It is fixed."}]},
        },
        checkpoint(90, sessionId="another"),
        checkpoint(-1),
        checkpoint(91, version=2),
        checkpoint(92, forkPoint=1),
    ]
    file = tmp_path / "session.jsonl"
    file.write_text("\ufeff" + "\r\n".join(map(json.dumps, entries)) + '\r\n{"type": "cut sho')
    outputs = [(await run_command("import-pi", tmp_path)).stdout for _ in range(2)]
    assert ("at call 7, epoch 2" in outputs[0], "skipped" in outputs[1]) == (True, True)

    earlier = [User("Hello"), Said("Hi."), User("Fix the parser"), Said("It is fixed.")]
    sent = await (await start()).talk(history=earlier, headers=headers).ask("Thanks")
    assert (sent.id, sent.counters, sent.parent, sent.level) == ("pi-1", (8, 2), "pi-0", 3)


@pytest.fixture
def pi_file(tmp_path):
    entries = [{"type": "session", "id": "pi-1"}, checkpoint(7)]
    (file := tmp_path / "session.jsonl").write_text("\n".join(map(json.dumps, entries)))
    return file


async def test_import_pi_replaces_a_damaged_row(start, tmp_path, path, pi_file):
    await run_command("import-pi", pi_file, "--state-dir", path.parent)
    query(path, "UPDATE sessions SET data = x'00', call_index = 99")
    done = await run_command("import-pi", pi_file, "--state-dir", path.parent)
    assert (done.returncode, done.stderr) == (0, "")
    assert (await (await start(state_dir=path.parent)).session("pi-1"))["call_index"] == 7


@pytest.mark.parametrize("keys", [{"stateUrl": "redis://127.0.0.1:1"}, {"tenantHeader": "X-Team"}])
async def test_import_pi_warns_when_the_proxy_would_not_use_its_sessions(config_file, pi_file, keys):
    done = await run_command("import-pi", pi_file, "--config", config_file(keys))
    assert (done.returncode, "will not use" in done.stderr) == (0, True)


async def test_import_pi_names_the_files_it_cannot_read(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    done = await run_command("import-pi", tmp_path / "notes.txt", tmp_path / "missing.jsonl")
    assert (done.returncode, "not a Pi session file" in done.stderr, "No such file" in done.stderr) == (
        1,
        True,
        True,
    )


async def test_a_store_that_is_read_late_still_carries_the_counters_on(start, monkeypatch):
    monkeypatch.setattr(sqlite_store, "RETRY_S", 0.01)
    world = await start()
    await world.talk(headers={"X-Agent-Session": "s"}).work(2)
    await world.stop()
    with monkeypatch.context() as locked:
        locked.setattr(database.Database, "sessions", lambda *_: query(":memory:", "SELECT locked"))
        world = await start()
        await world.event("session_start", session_id="s")
    await store_health(world, lambda store: store["restored"])
    assert (await world.send(headers={"X-Agent-Session": "s"})).counters == (4, 0)


async def test_a_proxy_that_knows_less_does_not_set_a_stored_session_back(start, path):
    worlds = await asyncio.gather(start(), start())
    for world, steps in zip(worlds, (3, 0), strict=True):
        await world.talk(headers={"X-Agent-Session": "s"}).work(steps)
        await world.stop()
    assert query(path, "SELECT call_index FROM sessions") == [(4,)]


async def test_a_restored_pause_runs_on_to_suspend_and_finalize(start):
    world = await start()
    sent = await world.send()
    await world.stop()
    world = await start()
    for ms, state in ((0, "pause"), (90_000, "suspend"), (7_200_000, "finalize")):
        world.wait(ms)
        assert (await world.session(sent.id))["state"] == state
