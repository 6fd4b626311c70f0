"""Times agents on a crowded server: direct, through vllm-router's program scheduling, and with `--schedule`.

Run `python -m benchmarks.scheduling`, or name the scenarios. The method and the results are in
docs/measurements.md.
"""

import asyncio
import contextlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import aiohttp
import click

from benchmarks import scheduling_stack as stacks
from benchmarks.processes import isolate, peer
from benchmarks.rig import print_table
from benchmarks.scheduling_agents import PI, Job, Load, batch, person, start_pi
from benchmarks.scheduling_chart import draw
from benchmarks.scheduling_stack import llama, mocker, simulated


class Scenario(NamedTuple):
    title: str
    server: Callable
    cache_tokens: int
    load: Load
    servers: int = 1
    has_person: bool = False


SCENARIOS = {
    "mocker": Scenario("Dynamo's vLLM simulator", mocker, 80_000, Load(48, task_outputs=14)),
    "llama": Scenario("llama.cpp", llama, 9_600, Load(7, calls=10)),
    "simulated": Scenario("The demo's simulator", simulated, 32_000, Load(48)),
    "short": Scenario("Shorter prompts", mocker, 48_000, Load(48)),
    "fleet": Scenario("Two of Dynamo's, behind a router", mocker, 48_000, Load(96), servers=2),
    "person": Scenario("Pi beside batch work", mocker, 48_000, Load(48), has_person=True),
    "ample": Scenario("An ample cache", mocker, 480_000, Load(48)),
    "decoding": Scenario("Mostly decoding", mocker, 48_000, Load(48, calls=6, reply_tokens=100)),
}
ARMS = {"direct": stacks.direct, "vllm-router": stacks.program_scheduling, "--schedule": stacks.scheduled}
LONGEST_RUN_S = 600


class Result(NamedTuple):
    jobs: list[Job]
    schedules: list[dict]
    waits: tuple[list[float], list[float]] | None
    """The person's, beside the batch work and after it."""

    @property
    def endings_s(self):
        began = min(job.started for job in self.jobs)
        return sorted(job.ended - began for job in self.jobs)

    @property
    def mean_job_s(self):
        return statistics.mean(job.ended - job.started for job in self.jobs)


async def measure(scenario, arm, seed):
    """On fresh servers, so that no arm inherits a cache or anything that was learned."""
    # A pooled connection may have been closed by the server while its agent was in a tool.
    connector, timeout = aiohttp.TCPConnector(force_close=True, limit=0), aiohttp.ClientTimeout()
    async with (
        asyncio.timeout(LONGEST_RUN_S),
        aiohttp.ClientSession(connector=connector, timeout=timeout, raise_for_status=True) as http,
        contextlib.AsyncExitStack() as stack,
    ):
        servers = [await scenario.server(stack, http, scenario.cache_tokens) for _ in range(scenario.servers)]
        url, needs_ids, schedulers = await ARMS[arm](stack, http, servers, scenario.cache_tokens)
        pi = await start_pi(stack, url, needs_ids) if scenario.has_person else None
        work = asyncio.create_task(batch(http, url, scenario.load, seed, needs_ids))
        waits = await person(pi, work, seed) if pi else None
        return Result(await work, [await stacks.schedule_of(http, each) for each in schedulers], waits)


def figures(result, direct):
    total_s, mean_s = result.endings_s[-1], result.mean_job_s
    cached = sum(job.cached_tokens for job in result.jobs) / sum(job.prompt_tokens for job in result.jobs)
    sizes = [f"{each['cache_tokens'] or 0:,} ({each['source'] or 'unknown'})" for each in result.schedules]
    row = {
        "Time in all, s": total_s,
        "Of direct": total_s / direct.endings_s[-1],
        "Mean job, s": mean_s,
        "Of direct's": mean_s / direct.mean_job_s,
        "Cached": f"{cached:.0%}",
        "Size that it found": ", ".join(sizes),
    }
    if result.waits:
        beside, alone = result.waits
        row |= {
            "Prompts": len(beside),
            "Median wait, s": statistics.median(beside),
            "Longest": max(beside),
            "Median when alone": statistics.median(alone),
        }
    return row


def check_installed(scenarios, arms):
    servers = {each.server for each in scenarios}
    needs_router = "vllm-router" in arms or any(each.servers > 1 for each in scenarios)
    for is_missing, command in [
        (needs_router and not peer("vllm-router"), ".ci/install-peers vllm-router"),
        (mocker in servers and not stacks.DYNAMO.exists(), ".ci/install-peers dynamo"),
        (llama in servers and not peer("llama-server"), ".ci/install-peers llama"),
        (any(each.has_person for each in scenarios) and not PI.exists(), ".ci/install-agents"),
    ]:
        if is_missing:
            raise click.ClickException(f"a program is missing; run {command}")
    if servers & {mocker, llama}:
        stacks.models()  # while there is still a network


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", type=click.Choice(SCENARIOS), nargs=-1)
@click.option("--arm", "arms", type=click.Choice(list(ARMS)[1:]), multiple=True, default=list(ARMS)[1:])
@click.option("--seed", default=1, help="For the agents' lengths, pauses and tool output.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Also draw it, as SVG.")
def main(names, arms, seed, chart):
    scenarios = [SCENARIOS[name] for name in names or SCENARIOS]
    check_installed(scenarios, arms)
    isolate()
    panels = {}
    for scenario in scenarios:
        results = {arm: asyncio.run(measure(scenario, arm, seed)) for arm in ("direct", *arms)}
        rows = [{"Arm": arm} | figures(result, results["direct"]) for arm, result in results.items()]
        title = f"{scenario.title}: {scenario.load.agents} agents, {scenario.cache_tokens:,} tokens of cache"
        print_table(title, list(rows[0]), [row.values() for row in rows])
        panels[scenario.title] = {arm: result.endings_s for arm, result in results.items()}
    if chart:
        chart.write_text(draw(panels))


if __name__ == "__main__":
    main()
