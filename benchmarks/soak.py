"""200,000 calls with session churn, clients that leave and a provider that fails.

    python -m benchmarks.soak [--calls N]

Exits 1 if a healthy call is lost or altered, a session is split, or a resource keeps growing.
"""

import argparse
import asyncio
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp

from benchmarks import rig
from benchmarks.processes import isolate
from benchmarks.traffic import Conversation
from tests.support.wire import APIS

WORKERS, SAMPLES = 32, 10
FAULTS = {"none": 91, "500": 3, "cut": 3, "hang": 3}  # at "hang" the client leaves in mid-stream
GROWTH_ALLOWED = 1.1  # from the middle of the run, when every bound has been reached, to its end


async def converse(http, url, chance, tally):
    talk = Conversation(
        result_size=300, events=chance.choice((5, 20)), api=chance.choice(APIS), system_size=2000
    )
    for fault in chance.choices(list(FAULTS), list(FAULTS.values()), k=chance.randint(1, 9)):
        tally["calls"] += 1
        try:
            await talk.turn(http, url, fault)
            tally["healthy" if fault == "none" else "left" if fault == "hang" else "FAULT HIDDEN"] += 1
        except (aiohttp.ClientError, ValueError):
            tally["LOST" if fault == "none" else "failed upstream"] += 1
    tally["ALTERED"] += not talk.intact
    tally["SPLIT"] += len(talk.ids) > 1


def environment(folder, calls):
    """The call log is full after a quarter of the run, so that its bound is tried too."""
    (config := folder / "config.json").write_text(json.dumps({"limits": {"maxCalls": calls // 4}}))
    return {"AGENTHINT_STATE_DIR": str(folder), "AGENTHINT_CONFIG": str(config)}


async def soak(calls):
    tally, chance, rows = Counter(), random.Random(0), []

    async def work(until):
        while tally["calls"] < until:
            await converse(http, proxy.url, chance, tally)

    with (
        tempfile.TemporaryDirectory() as state,
        rig.provider() as upstream,
        rig.proxy(rig.OURS, upstream, environment(Path(state), calls)) as proxy,
    ):
        async with rig.client() as http:
            for sample in range(1, SAMPLES + 1):
                await asyncio.gather(*(work(calls * sample // SAMPLES) for _ in range(WORKERS)))
                store_mb = sum(file.stat().st_size for file in Path(state).iterdir()) / 1e6
                rows.append([tally["calls"], proxy.rss_mb(), proxy.process.num_fds(), store_mb])
            status = await (await http.get(f"{proxy.url}/agenthint")).json()

    rig.print_table("Soak", ["calls", "memory, MB", "open files", "store, MB"], rows)
    print(f"\n{dict(tally)}, internal faults: {status['faults']}")
    middle, end = rows[SAMPLES // 2], rows[-1]
    flat = (
        end[1] < GROWTH_ALLOWED * middle[1] and end[2] < 4 * WORKERS and end[3] < GROWTH_ALLOWED * middle[3]
    )
    return flat and not status["faults"] and not any(count for name, count in tally.items() if name.isupper())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=200_000)
    calls = parser.parse_args().calls
    isolate()
    raise SystemExit(0 if asyncio.run(soak(calls)) else 1)


if __name__ == "__main__":
    main()
