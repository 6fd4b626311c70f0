"""What sharing through Valkey costs. Run: python -m benchmarks.replicas [PART...]"""

import asyncio
import contextlib
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import psutil
import valkey
from msgspec.structs import replace

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.store.valkey.link import Link, connect
from agenthint_proxy.store.valkey.names import GENERATION
from agenthint_proxy.store.valkey.table import SessionTable
from benchmarks import rig
from benchmarks.processes import PROXY, ROOT, free_port, peer, server
from benchmarks.traffic import Conversation

FLUSH_S = 1.5  # the call log is written by then
LOG_KEYS = (b"log",)


@contextlib.contextmanager
def running(argv, scheme="http"):
    port = free_port()
    with server([*argv, "--port", port], port, {"PYTHONPATH": str(ROOT)}) as process:
        yield rig.Running(f"{scheme}://127.0.0.1:{port}", psutil.Process(process.pid))


@contextlib.contextmanager
def fleet(upstream, count):
    """A Valkey, and so many replicas on it."""
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(
            running([peer("valkey-server"), "--bind", "127.0.0.1", "--save", ""], "redis")
        )
        config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.json"
        config.write_text(json.dumps({"stateUrl": store.url, "limits": {"maxSessions": 1_000_000}}))
        argv = [*PROXY, "serve", "--upstream", f"{upstream}/v1", "--config", config]
        yield store, [stack.enter_context(running(argv)) for _ in range(count)]


async def outages(http, replicas):
    """A replica that has gone on alone is quicker, so a figure counts only where this is 0."""
    count = 0
    for replica in replicas:
        async with http.get(f"{replica.url}/agenthint") as response:
            count += (await response.json())["store"]["failures"]
    return count


async def converse(http, replicas, calls, **shape):
    """Each call goes to the next replica."""
    talk, first = Conversation(**shape), random.randrange(len(replicas))
    for number in range(first, first + calls):
        await talk.turn(http, replicas[number % len(replicas)].url)
    return talk


async def first_byte(http, upstream):
    """One call at a time, to each kind of proxy in turn, so that all meet the same noise."""
    rows = []
    with rig.proxy(rig.OURS, upstream) as single, fleet(upstream, 3) as (_, replicas):
        targets = [single], replicas[:1], replicas[1:]
        for name, shape in (("Streamed", {"events": 2, "gap_ms": 1}), ("Not streamed", {"events": 0})):
            waits = [[] for _ in targets]
            for _ in range(60):
                talks = [Conversation(**shape) for _ in targets]
                for number in range(8):
                    for talk, proxies, times in zip(talks, targets, waits, strict=True):
                        sent, first, *_ = await talk.turn(http, proxies[number % len(proxies)].url)
                        times.append(1000 * (first - sent))
                        await asyncio.sleep(0.002)  # what follows a reply must not delay the next proxy
            alone, *shared = map(statistics.median, waits)
            rows.append([name, alone, *[each - alone for each in shared], await outages(http, replicas)])
    columns = ["Reply", "SQLite", "Added at the same replica", "Added at another", "Outages"]
    rig.print_table("Median first byte, ms", columns, rows)


async def crowd(http, upstream):
    """200 agents at once make 8 calls each with no pause, over three replicas."""
    with fleet(upstream, 3) as (_, replicas):
        talks = await asyncio.gather(*[converse(http, replicas, 8) for _ in range(200)])
        async with http.get(f"{replicas[0].url}/agenthint?limit=1000") as response:
            indexes = {each["session_id"]: each["call_index"] for each in (await response.json())["sessions"]}
        with_one_id = [talk for talk in talks if len(talk.ids) == 1]
        row = [
            len(indexes),
            len(with_one_id),
            sum(indexes.get(min(talk.ids)) == 8 for talk in with_one_id),
            await outages(http, replicas),
        ]
    rig.print_table("200 agents", ["Sessions", "Agents with one id", "At call 8", "Outages"], [row])


def usage(client, store, replicas):
    stats, commands = client.info("stats"), client.info("commandstats")
    return Counter(
        scripts=sum(commands.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("evalsha", "eval")),
        commands=stats["total_commands_processed"],
        valkey_ms=store.cpu_ms(),
        replica_ms=sum(replica.cpu_ms() for replica in replicas),
        bytes_in=stats["total_net_input_bytes"],
        bytes_out=stats["total_net_output_bytes"],
    )


async def cost(http, upstream):
    """Eight agents at a time, over two replicas. `commands` includes those that scripts run."""
    rows = []
    for sessions, calls in ((400, 2), (200, 8), (24, 64)):
        with fleet(upstream, 2) as (store, replicas), valkey.Valkey.from_url(store.url) as client:
            await converse(http, replicas, 4)
            await asyncio.sleep(FLUSH_S)
            before, empty = usage(client, store, replicas), dataset_bytes(client)
            for _ in range(sessions // 8):
                await asyncio.gather(*[converse(http, replicas, calls, events=2) for _ in range(8)])
            await asyncio.sleep(FLUSH_S)
            used, full = usage(client, store, replicas) - before, dataset_bytes(client)
            failures = await outages(http, replicas)
            client.config_set("lazyfree-lazy-user-del", "no")
            client.delete(*[key for key in client.scan_iter(count=10_000) if key.split(b":")[2] in LOG_KEYS])
            log, count = full - dataset_bytes(client), sessions * calls
            sizes = [log / count, (full - log - empty) / sessions, client.dbsize() / sessions]
            rows.append([calls, *[each / count for each in used.values()], *sizes, failures])
    stored = ["Log bytes a call", "Bytes a session", "Keys a session"]
    rig.print_table("A call", ["Calls a session", *used, *stored, "Outages"], rows)


def dataset_bytes(client):
    """Valkey's memory without its clients' buffers, which come and go."""
    memory = client.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"]


def look_alike(session):
    """The same instructions and sizes, and other words."""

    def other(value):
        if isinstance(value, tuple):
            return tuple(map(other, value))
        return random.randbytes(len(value)) if isinstance(value, bytes) else random.getrandbits(63)

    def scrambled(struct, *names):
        return replace(struct, **{name: other(getattr(struct, name)) for name in names})

    phrases = ("reply_digests", "response_ids", "tool_call_ids", "questions", "exchanges", "last_reply")
    return replace(
        session,
        id=random.randbytes(16).hex(),
        call=scrambled(session.call, "history", "reply"),
        fingerprints=scrambled(session.fingerprints, *phrases, "arguments"),
    )


async def fill(url, like_id, count):
    """Commit sessions as a replica does, which is far quicker than holding the conversations."""
    link, clock = Link(await connect(url)), Clock()
    generation = await link.send("GET", GENERATION)
    table = SessionTable(
        link, generation, "filler", clock, Tracker(Config(), clock).registry.delays, Counter()
    )
    [session] = (await table.by_names([like_id.encode()])).values()
    for _ in range(count // 100):
        await asyncio.gather(*[table.commit(look_alike(session)) for _ in range(100)])
    await link.close()


async def scale(http, upstream):
    """CPU time of a call, in rounds that go to the two fleets in turns."""
    with fleet(upstream, 1) as small, fleet(upstream, 1) as large:
        fleets, rows = {100: small, 100_000: large}, []
        costs = {count: [] for count in fleets}
        for count, (store, replicas) in fleets.items():
            await fill(store.url, min((await converse(http, replicas, 2)).ids), count)
        before = {count: await outages(http, replicas) for count, (_, replicas) in fleets.items()}
        for _ in range(9):
            for count, (store, [replica]) in fleets.items():
                start = store.cpu_ms(), replica.cpu_ms()
                await asyncio.gather(*[converse(http, [replica], 16, events=2) for _ in range(4)])
                costs[count].append(((store.cpu_ms() - start[0]) / 64, (replica.cpu_ms() - start[1]) / 64))
        for count, (store, replicas) in fleets.items():
            medians = [statistics.median(each) for each in zip(*costs[count], strict=True)]
            failures = await outages(http, replicas) - before[count]
            rows.append([count, *medians, sum(medians), store.rss_mb(), failures])
    rig.print_table("CPU ms a call", ["Sessions", "Valkey", "Replica", "Both", "Valkey MB", "Outages"], rows)


PARTS = {"first-byte": first_byte, "crowd": crowd, "cost": cost, "scale": scale}


async def measure(parts):
    with rig.provider() as upstream:
        async with rig.client() as http:
            for part in parts:
                began = time.monotonic()
                await PARTS[part](http, upstream)
                print(f"\n({time.monotonic() - began:.0f} s)")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    asyncio.run(measure(parts or PARTS))


if __name__ == "__main__":
    main()
