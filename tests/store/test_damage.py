"""One bad value or row costs that row only, and a store that goes away is noticed."""

import json
import shutil

import msgspec
import pytest

from tests.store.test_recovery import query, store_health
from tests.support import wire
from tests.support.wire import User
from tests.support.world import until

NAMES = [f"s{number}" for number in range(5)]


async def five_sessions(start):
    world = await start()
    for name in NAMES:
        await world.talk(headers={"X-Agent-Session": name}).work(3)
    await world.stop()
    return world.store_path


@pytest.mark.parametrize("header", ["x-codex-window-id", "thread-id", "x-codex-parent-thread-id"])
async def test_a_latin_1_byte_in_a_header_is_stored_like_any_other(start, header):
    world, body = await start(), json.dumps(wire.request("chat", [User("Hello")])).encode()
    headers = {"thread-id": b"t", header: b"caf\xe9", "Content-Length": b"%d" % len(body)}
    head = b"".join(b"%b: %b\r\n" % (name.encode(), value) for name, value in headers.items())
    assert b" 200 " in await world.raw(b"POST /v1/chat/completions HTTP/1.0\r\n%b\r\n%b" % (head, body))
    await world.send()
    await world.stop()
    store = (await (await start()).get())["store"]
    assert (store["ok"], store["restored"]) == (True, 2)


def changed(**members):
    def change(data):
        row = msgspec.msgpack.decode(data)
        row["call"] |= members.pop("call", {})
        return f"x'{msgspec.msgpack.encode(row | members).hex()}'"

    return change


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: f"x'{data[:40].hex()}'",
        lambda _: "CAST(x'ff00fe' AS TEXT)",
        lambda _: "7",
        changed(long_gaps=[1.0]),
        changed(last_seen=float("nan")),
        changed(call={"history": b"odd"}),
    ],
)
async def test_a_damaged_row_costs_that_session_only(start, damage):
    path = await five_sessions(start)
    [(data,)] = query(path, "SELECT data FROM sessions WHERE id = 's2'")
    query(path, f"UPDATE sessions SET data = {damage(data)} WHERE id = 's2'")
    world = await start()
    store = await store_health(world, lambda store: not store["restoring"])
    assert (store["ok"], store["restored"], store["damaged"]) == (True, 4, 1)
    sent = [await world.talk(headers={"X-Agent-Session": name}).ask("Anew") for name in NAMES]
    assert [each.counters[0] for each in sent] == [5, 5, 1, 5, 5]
    await world.stop()
    assert query(path, "SELECT call_index FROM sessions WHERE id = 's2'") == [(1,)]


async def test_damaged_statistics_cost_no_session(start):
    query(await five_sessions(start), "UPDATE statistics SET data = x'c1'")
    world = await start()
    store = await store_health(world, lambda store: not store["restoring"])
    assert (store["ok"], store["restored"], store["damaged"]) == (True, 5, 1)


@pytest.mark.parametrize("with_traffic", [False, True])
async def test_a_deleted_store_is_noticed_and_written_again(start, with_traffic):
    world = await start()
    talk = world.talk()
    first = await talk.work(1)
    await store_health(world, lambda store: store["written"])
    shutil.rmtree(world.store_path.parent)
    for _ in range(with_traffic):
        await world.send()
    await store_health(world, lambda store: store["failures"])
    await world.stop()
    talk.world = await start()
    assert ((sent := await talk.ask("More")).id, sent.counters) == (first.id, (3, 0))


async def test_deleted_side_files_are_noticed_and_cost_no_session(start):
    world = await start()
    await world.send()
    await store_health(world, lambda store: store["written"])
    for side_file in world.store_path.parent.glob(f"{world.store_path.name}-*"):
        side_file.unlink()
    await store_health(world, lambda store: store["failures"] and store["written"] > 1)
    assert query(world.store_path, "SELECT count(*) FROM sessions") == [(1,)]


async def test_text_in_place_of_a_number_stops_neither_pruning_nor_saving(start):
    path = await five_sessions(start)
    query(path, "INSERT INTO retention VALUES ('age_ms', 'junk', 9e15)")
    query(path, "UPDATE sessions SET call_index = 'junk' WHERE id = 's2'")
    world = await start()
    await world.talk(headers={"X-Agent-Session": "s2"}).ask("Anew")
    await world.stop()
    assert query(path, "SELECT call_index FROM sessions WHERE id = 's2'") == [(5,)]
    assert query(path, "SELECT * FROM retention") == []


async def test_a_quiet_proxy_removes_forgotten_sessions_from_disk(start):
    world = await start(forgetAfterMs=5000)
    for _ in range(100):
        await world.send()
    await until(lambda: query(world.store_path, "SELECT count(*) FROM sessions") == [(100,)])
    world.wait(5000)
    await until(lambda: query(world.store_path, "SELECT count(*) FROM sessions") == [(0,)])
