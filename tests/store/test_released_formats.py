"""A released store opens whole. Add a dump for each new format, and never change an old one."""

import contextlib
import re
import sqlite3
from pathlib import Path

from agenthint_proxy.store.database import VERSION
from tests.store.released import first_half
from tests.support.wire import User

DUMP = (Path(__file__).parent / "format-1-conversations.sql").read_text()
IDS = dict(re.findall(r"(?m)^-- ([a-z ]+): (\S+)$", DUMP))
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


async def test_every_kind_of_conversation_in_format_1_goes_on(start, tmp_path):
    talks = await first_half(await start())  # only for their histories
    path = tmp_path / "released" / "state.sqlite3"
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(DUMP)
    world, sent = await start(state_dir=path.parent), {}
    for name, talk in talks.items():
        talk.world = world
        talk.history += [User("And then?")] * (
            name in ("chat", "responses", "messages", "declared", "window")
        )
        talk.history += [User("Observation: 5 files")] * (name == "text tools")
        sent[name] = await talk.call()

    assert {name: (each.id, each.counters) for name, each in sent.items()} == {
        name: (IDS[name], counters) for name, counters in NEXT_COUNTERS.items()
    }
    assert sent["chat"].hint["prediction"]["latency_ms"] == 250
    assert sent["chat"].hint["prediction"]["next_action"]["tools"][0]["name"] == "bash"
    assert (sent["fork"].parent, sent["fork"].hint["session"]["derivation"]["fork_point"]) == (IDS["chat"], 4)
    resumed = (await world.session(IDS["chat"]))["calls"][-1]
    assert resumed["cache"]["cause"] == "first_call"  # format 1 has no outline, so no change is claimed
    store = (await world.get())["store"]
    assert (store["restored"], store["damaged"], store["ok"]) == (len(IDS), 0, True)
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (VERSION,)
