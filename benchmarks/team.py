"""How long people wait for a first token while batch work saturates the fleet, by the priority header alone.

python -m benchmarks.team
"""

import argparse
import asyncio
import random
import statistics
import time

import aiohttp

from benchmarks.processes import isolate
from benchmarks.team_stack import deployed
from benchmarks.team_traffic import Agent, ModelServer

ROWS = {
    "idle fleet": (False, {}),
    "saturated": (True, {}),
    "saturated, without routerPriority": (True, {"routerPriority": False}),
}


async def measure(options, has_batch, changes):
    """People's waits by the role that a call follows, and the batch calls that were answered in a second."""
    chance = random.Random(0)
    servers = [ModelServer(options.slots, options.prefill, options.decode) for _ in range(2)]
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        deployed(http, servers, schedule=False, monitored=False, **changes) as deployment,
    ):
        batch = [
            Agent(http, f"{deployment.url}/u/batch/v1", "training") for _ in range(options.batch * has_batch)
        ]
        people = [Agent(http, f"{deployment.url}/v1", "search") for _ in range(options.people)]

        async def work(agent):
            while True:
                await agent.turn()

        async def converse(agent):
            for _ in range(options.turns):
                await asyncio.sleep(chance.uniform(3, 5))
                await agent.turn(lambda: chance.uniform(0.1, 1))

        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            working = [group.create_task(work(agent)) for agent in batch]
            await asyncio.gather(*map(converse, people))
            took_s = time.monotonic() - began
            for task in working:
                task.cancel()
    waits = {role: [s for agent in people for s in agent.first_token_s[role]] for role in ("user", "tool")}
    return waits, sum(len(each) for agent in batch for each in agent.first_token_s.values()) / took_s


async def main(options):
    print(
        "| Fleet | People's median, ms | Against idle | First of a turn | In a loop | p90 | Batch calls/s |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    idle_s = None
    for name, row in ROWS.items():
        waits, batch_rate = await measure(options, *row)
        every = waits["user"] + waits["tool"]
        median_s, first_s, loop_s = map(statistics.median, (every, waits["user"], waits["tool"]))
        idle_s, p90_s = idle_s or median_s, statistics.quantiles(every, n=10)[-1]
        others = " | ".join(f"{1000 * each:.0f}" for each in (first_s, loop_s, p90_s))
        print(f"| {name} | {1000 * median_s:.0f} | {median_s / idle_s:.2f} | {others} | {batch_rate:.1f} |")


if __name__ == "__main__":
    isolate()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--slots", type=int, default=8, help="calls that each of the two servers runs at once"
    )
    parser.add_argument("--prefill", type=float, default=0.3, help="seconds")
    parser.add_argument("--decode", type=float, default=1.0, help="seconds, give or take a half")
    parser.add_argument("--batch", type=int, default=64, help="agents that never pause")
    parser.add_argument("--people", type=int, default=4)
    parser.add_argument("--turns", type=int, default=3, help="of each person, with four calls each")
    asyncio.run(main(parser.parse_args()))
