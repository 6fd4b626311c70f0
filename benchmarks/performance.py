"""CPU, latency and memory, beside other proxies and over the shapes that real traffic takes.

    python -m benchmarks.performance [--rounds N] [PART...]

Linux only. Rounds are interleaved and medians are shown. Peers that are not installed are left out.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median

import aiohttp
import trustme

from agenthint_proxy.cli.process import raise_file_limit
from benchmarks import rig
from benchmarks.processes import PROXY, isolate
from benchmarks.rig import OURS, print_table
from benchmarks.traffic import Conversation, Rollout

DEADLINE_S = 8  # for one workload, so that a slow peer cannot hold up the run
STEPS_220_KB, STEPS_2_MB = 50, 560


async def cpu_per_call(http, proxy, talks, turns, fresh=None):
    """One worker a conversation. With `fresh`, each call is a conversation never seen before."""
    await asyncio.gather(*(talk.turn(http, proxy.url) for talk in talks))
    before, deadline, done = proxy.cpu_ms(), time.monotonic() + DEADLINE_S, []

    async def work(talk):
        for _ in range(turns):
            if time.monotonic() < deadline:
                done.append(await (fresh() if fresh else talk).turn(http, proxy.url))

    await asyncio.gather(*map(work, talks))
    if any(len(talk.ids) > 1 or (talk.ids and not talk.intact) for talk in talks):
        raise SystemExit("a conversation was split or altered")
    return (proxy.cpu_ms() - before) / len(done)


def agent_traffic(http, proxy, **shape):
    return cpu_per_call(http, proxy, [Conversation(STEPS_220_KB, events=200, **shape) for _ in range(16)], 20)


async def paced(http, proxy, streams, events, gap_ms):
    """CPU µs an event, with one event a read."""

    async def stream(number):
        await asyncio.sleep(number * 0.00105)
        await Conversation(system_size=500, events=events, gap_ms=gap_ms).turn(http, proxy.url)

    before = proxy.cpu_ms()
    await asyncio.gather(*map(stream, range(streams)))
    return 1000 * (proxy.cpu_ms() - before) / streams / events


async def added_latency(http, proxy, upstream):
    """Median time to the first byte through the proxy, less the same direct. Follow-up calls of 200 KB."""
    times, deadline = defaultdict(list), time.monotonic() + DEADLINE_S
    talks = {url: Conversation(55, events=3) for url in (proxy.url, upstream)}
    for talk in talks.values():
        talk.result_size = 10
    while len(times[upstream]) < 100 and time.monotonic() < deadline:
        for url, talk in talks.items():
            sent, first, *_ = await talk.turn(http, url)
            times[url].append(1000 * (first - sent))
    return median(times[proxy.url]) - median(times[upstream])


async def first_call(http, proxy):
    for _ in range(2000):
        try:
            return await Conversation().turn(http, proxy.url)
        except aiohttp.ClientError as error:  # a router listens before it has found its workers
            problem = error
        await asyncio.sleep(0.01)
    raise SystemExit(f"{proxy.process.cmdline()} never answered: {problem}")


async def one_peer(http, name, upstream):
    def small():
        return Conversation(system_size=300, events=0)

    def large():
        return Conversation(STEPS_2_MB)

    began = time.monotonic()
    with rig.proxy(name, upstream) as proxy:
        await first_call(http, proxy)
        start_s, idle_mb = time.monotonic() - began, proxy.rss_mb()
        return {
            "1 KB, CPU ms": await cpu_per_call(http, proxy, [small() for _ in range(16)], 300, small),
            "agent, CPU ms": await agent_traffic(http, proxy),
            "2 MB follow-up, CPU ms": await cpu_per_call(http, proxy, [large(), large()], 30),
            "2 MB first sight, CPU ms": await cpu_per_call(http, proxy, [large(), large()], 20, large),
            "added time to first byte, ms": await added_latency(http, proxy, upstream),
            "paced, CPU µs an event": await paced(http, proxy, 20 if name == "LiteLLM" else 200, 200, 20),
            "idle memory, MB": idle_mb,
            "start to first call, s": start_s,
        }


async def peers(http, upstream, rounds):
    results = {name: [] for name in rig.PROXIES if rig.is_installed(name)}
    for _ in range(rounds):
        for name, runs in results.items():
            runs.append(await one_peer(http, name, upstream))
    rows = [
        [work, *(median(run[work] for run in runs) for runs in results.values())] for work in results[OURS][0]
    ]
    print_table("Beside other proxies", ["work", *results], rows)


SHAPES = {
    "Chat Completions": {},
    "Responses": {"api": "responses"},
    "Messages": {"api": "messages"},
    "Messages, cache marker moves": {"api": "messages", "moving_marker": True},
    "system prompt changes each call": {"changing_system": True},
    "spaced, escaped JSON": {"spaced": True},
    "`messages` last": {"messages_last": True},
    "zstd request": {"compressed": True},
}


async def shapes(http, upstream, rounds):
    costs, authority = defaultdict(list), trustme.CA()
    with (
        authority.cert_pem.tempfile() as bundle,
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.tempfile() as certificate,
        rig.provider(certificate) as secure_upstream,
        rig.proxy(OURS, secure_upstream, {"SSL_CERT_FILE": bundle}) as secure,
        rig.proxy(OURS, upstream) as plain,
    ):
        for _ in range(rounds):
            for name, shape in SHAPES.items():
                costs[name].append(await agent_traffic(http, plain, **shape))
            costs["TLS upstream"].append(await agent_traffic(http, secure))
            costs["a new TLS connection each call"].append(await agent_traffic(http, secure, hangs_up=True))
            for name, is_fresh in (("follow-up", False), ("first sight", True)):
                rollouts = [Rollout(), Rollout()]
                cost = await cpu_per_call(http, plain, rollouts, 20, Rollout if is_fresh else None)
                costs[f"100,000 token ids, {name}"].append(cost)
    base = median(costs["Chat Completions"])
    rows = [[name, median(runs), median(runs) / base] for name, runs in costs.items()]
    print_table("Shapes of agent traffic", ["shape", "CPU ms", "ratio"], rows)


async def scale(http, upstream, rounds):
    def short(steps):
        return Conversation(steps, result_size=40, events=0)

    async def follow_ups(talks):
        return median(
            [await cpu_per_call(http, proxy, talks[: 10 * (n + 1)][-10:], 5) for n in range(rounds)]
        )

    with tempfile.TemporaryDirectory() as state:
        with rig.proxy(OURS, upstream, {"AGENTHINT_STATE_DIR": state}) as proxy:
            rows = [["call 10, CPU ms", await follow_ups([short(10) for _ in range(10 * rounds)])]]
            rows += [["call 1,000, CPU ms", await follow_ups([short(1000) for _ in range(10 * rounds)])]]
            rows += [["among 10 sessions, CPU ms", await follow_ups([short(50) for _ in range(10 * rounds)])]]
            for _ in range(10_000 // 20):  # every reply passes through, as it is replies that are indexed
                batch = [Conversation(result_size=40, events=0, system_size=200) for _ in range(20)]
                await cpu_per_call(http, proxy, batch, 49)
            rows += [
                ["among 10,000 sessions, CPU ms", await follow_ups([short(50) for _ in range(10 * rounds)])]
            ]
            rows += [["10,000 sessions of 100 messages, MB", proxy.rss_mb()]]
            rows += await control_times(http, proxy)
            proxy.process.terminate()
            proxy.process.wait()
        began = time.monotonic()
        with rig.proxy(OURS, upstream, {"AGENTHINT_STATE_DIR": state}) as proxy:
            await first_call(http, proxy)
            rows += [["start to first call with that store, s", time.monotonic() - began]]
            while (await (await http.get(f"{proxy.url}/agenthint?limit=0")).json())["store"]["restoring"]:
                await asyncio.sleep(0.02)
            rows += [["start to all of it restored, s", time.monotonic() - began]]
        rows += [["that store, MB", sum(file.stat().st_size for file in Path(state).iterdir()) / 1e6]]
    print_table("Scale", ["work", "figure"], rows)


async def timed(action, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        await action()
        times.append(1000 * (time.perf_counter() - began))
    return median(times)


def run(*argv, env=None):
    return asyncio.to_thread(subprocess.run, argv, env=env, check=True, capture_output=True)


async def control_times(http, proxy):
    async def ask(path, body=None):
        async with http.request(
            "POST" if body else "GET", f"{proxy.url}/agenthint{path}", json=body
        ) as response:
            response.raise_for_status()
            await response.read()

    event = {"event": "session_start", "session_id": "timed"}
    hook = {"hook_event_name": "PostToolUse", "session_id": "timed", "tool_response": "x" * 100_000}
    return [
        ["`POST /agenthint/events`, ms", await timed(lambda: ask("/events", event), 200)],
        ["a hook with 100 KB of tool output, ms", await timed(lambda: ask("/hooks/codex", hook), 200)],
        ["`GET /agenthint`, ms", await timed(lambda: ask(""), 50)],
        ["`GET /agenthint/metrics`, ms", await timed(lambda: ask("/metrics"), 50)],
        [
            "the `event` command, ms",
            await timed(
                lambda: run(*PROXY, "event", "turn_end", "--session", "timed", "--url", proxy.url), 15
            ),
        ],
        ["the `status` command, ms", await timed(lambda: run(*PROXY, "status", "--url", proxy.url), 5)],
    ]


async def longest_pause(http, proxy, image):
    """In a stream with an event every 5 ms, while curl sends the image. The provider pauses too."""
    stream = asyncio.create_task(Conversation(events=300, gap_ms=5).turn(http, proxy.url))
    await asyncio.sleep(0.2)
    if image:
        argv = [
            "curl",
            "-sSf",
            "-o",
            "/dev/null",
            "--data-binary",
            f"@{image}",
            f"{proxy.url}/v1/chat/completions",
        ]
        await asyncio.to_thread(subprocess.run, argv, check=True)
    return 1000 * max(later - earlier for earlier, later in pairwise((await stream)[1:]))


async def streams(http, upstream, rounds):
    pictured = Conversation(events=0)
    pictured.attach({"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 30_000_000}})
    rows = []
    with tempfile.NamedTemporaryFile() as image:
        Path(image.name).write_bytes(pictured.body())
        for name in filter(rig.is_installed, (OURS, "nginx")):
            with rig.proxy(name, upstream) as proxy:
                per_event, memory = await paced(http, proxy, 2000, 40, 200), proxy.rss_mb()
                pauses = [
                    median([await longest_pause(http, proxy, file) for _ in range(rounds)])
                    for file in (None, image.name)
                ]
                rows.append([name, per_event, memory, *pauses])
    headings = [
        "proxy",
        "2,000 streams, CPU µs an event",
        "memory, MB",
        "longest pause, ms",
        "with a 30 MB image, ms",
    ]
    print_table("Many streams, and one large request", headings, rows)


async def start(http, upstream, rounds):
    with tempfile.TemporaryDirectory() as home:
        argv, env = [*PROXY, "run", "--upstream", f"{upstream}/v1", "--", "true"], {"HOME": home}
        taken = await timed(lambda: run(*argv, env=env), 3 * rounds)
    print_table("Start", ["work", "figure"], [["`run -- true`, from start to exit, ms", taken]])


PARTS = {part.__name__: part for part in (peers, shapes, scale, streams, start)}


async def measure(parts, rounds):
    with rig.provider() as upstream:
        async with rig.client() as http:
            for part in parts:
                await PARTS[part](http, upstream, rounds)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    isolate()
    raise_file_limit()
    asyncio.run(measure(arguments.parts or PARTS, arguments.rounds))


if __name__ == "__main__":
    main()
