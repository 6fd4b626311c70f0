"""How evenly vllm-router spreads live sessions after many short ones have ended, with and without release.

python -m benchmarks.release
"""

import argparse
import asyncio
import contextlib
import random
import statistics
from collections import Counter, deque

import aiohttp

from benchmarks.mock_cluster import ask, start, start_router
from benchmarks.processes import PROXY, isolate

# Both presets send the same session header. Only the first releases.
PRESETS = {"with release": "vllm-router", "without": "vllm"}


@contextlib.asynccontextmanager
async def cluster(preset, names):
    """Yields a client and the URL of a proxy, in front of a fresh router and backends with these names."""
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        router = await start_router(stack, http, "vllm-router", "sticky_least_loaded", names)
        yield http, await start(stack, *PROXY, "serve", "--upstream", f"{router}/v1", "--router", preset)


async def live_sessions_per_backend(preset, backends, lives_long, short_at_once):
    """Start a session for each item of `lives_long`. A short one ends when too many younger ones are open."""
    names, live, short = [f"backend-{number}" for number in range(backends)], Counter(), deque()
    async with cluster(preset, names) as (http, proxy):
        for number, is_long in enumerate(lives_long):
            name = await begin(http, proxy, f"run-{number}")
            if is_long:
                live[name] += 1
            else:
                short.append(f"run-{number}")
            if len(short) > short_at_once:
                await end(http, proxy, short.popleft())
    return sorted((live[name] for name in names), reverse=True)


async def begin(http, proxy, session_id):
    """Returns the name of the backend that it is given."""
    return await ask(http, f"{proxy}/s/{session_id}", [{"role": "user", "content": f"Do task {session_id}."}])


async def end(http, proxy, session_id):
    """Returns once the router has answered the release, so that a run does not depend on timing."""
    event = {"event": "session_end", "session_id": session_id}
    before = await released(http, proxy)
    (await http.post(f"{proxy}/agenthint/events", json=event)).release()
    async with asyncio.timeout(30):
        while before is not None and await released(http, proxy) == before:
            await asyncio.sleep(0.001)


async def released(http, proxy):
    async with http.get(f"{proxy}/agenthint?limit=0") as reply:
        return (await reply.json())["releases"].get("default", {}).get("sent")


async def main(options):
    print("| Proxy | Busiest backend over the mean: median, worst | Live sessions a backend, worst run |")
    print("|---|---|---|")
    for label, preset in PRESETS.items():
        runs = []
        for seed in range(options.runs):
            lives_long = [True] * options.long + [False] * options.short
            random.Random(seed).shuffle(lives_long)
            runs.append(
                await live_sessions_per_backend(preset, options.backends, lives_long, options.at_once)
            )
        ratios = [run[0] / statistics.mean(run) for run in runs]
        worst = ", ".join(map(str, max(runs)))
        print(f"| {label} | {statistics.median(ratios):.2f}, {max(ratios):.2f} | {worst} |", flush=True)


if __name__ == "__main__":
    isolate()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", type=int, default=4)
    parser.add_argument("--long", type=int, default=32, help="sessions that stay")
    parser.add_argument("--short", type=int, default=500, help="sessions that end")
    parser.add_argument("--at-once", type=int, default=8, help="short sessions that are open at a time")
    parser.add_argument("--runs", type=int, default=9)
    asyncio.run(main(parser.parse_args()))
