"""Measures what the proxy's session header is worth behind vllm-router and llama.cpp.

Run `python -m benchmarks.routing`. docs/measurements.md says what it needs.

Eight agents that send no id call two servers, each with one thread and one slot. `sticky_least_loaded` behind
the proxy is compared with `cache_aware` without it. Pauses and tool output are seeded, but the order of
arrival is not. The model is cut to two layers, so compare the rows only with each other.
"""

import asyncio
import contextlib
import itertools
import statistics
from typing import NamedTuple

import aiohttp
import click

from benchmarks.mock_cluster import until_every_backend_has_joined
from benchmarks.processes import free_port, isolate, peer
from benchmarks.routing_agents import PACKAGES, converse, script
from benchmarks.routing_stack import (
    decisions,
    engine_command,
    proxy_command,
    rendering,
    router_command,
    start,
)


class Setup(NamedTuple):
    policy: str  # with its options
    proxied: bool = False
    rendered: bool = False  # whether the router can ask the servers for a prompt's tokens


SETUPS = {
    "proxy": Setup("sticky_least_loaded", proxied=True),
    "blind": Setup("cache_aware"),
    "default": Setup("cache_aware", rendered=True),
    # The system prompt alone is no match, and the balance threshold suits servers with one slot.
    "tuned": Setup("cache_aware --cache-threshold 0.8 --balance-abs-threshold 2", rendered=True),
    "round-robin": Setup("round_robin"),
    "hash": Setup("consistent_hash", proxied=True),
}
USUAL_SETUPS = ["proxy", "blind", "default", "tuned"]
SERVERS = ["a", "b"]
LAYERS = 2
TURNS = 18
# With the first, the servers together hold every finished conversation once but not twice.
CACHES_MIB = [26, 1024]

HEADINGS = [
    "Cache",
    "Setup",
    "Prompt, mean / longest",
    "Computed",
    "Recomputed",
    "Moves",
    "First token, p50 / p90",
    "Last third, p50",
    "Prefill / waiting, mean",
    "Calls per server",
    "Busy per server",
    "Router's reasons",
]


async def measure(model, setup, cache_mib, scripts):
    """Every agent's calls and the router's reasons, on a fresh stack so that no row inherits a cache."""
    # A pooled connection may have been closed by the router while its agent was thinking.
    connector = aiohttp.TCPConnector(force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, raise_for_status=True) as http,
        contextlib.AsyncExitStack() as stack,
    ):
        engines = [await start(stack, http, engine_command(model, name, cache_mib)) for name in SERVERS]
        if setup.rendered:
            engines = [await stack.enter_async_context(rendering(http, engine)) for engine in engines]
        metrics_port = free_port()
        url = await start(stack, http, router_command(setup.policy, engines, metrics_port))
        await until_every_backend_has_joined(http, url, len(engines))
        if setup.proxied:
            url = await start(stack, http, proxy_command(url), "/agenthint/healthz")
        conversations = await asyncio.gather(*(converse(http, url, steps) for steps in scripts))
        if setup.proxied:
            await check_ids(http, url, conversations)
        reasons = await decisions(http, metrics_port)
        if setup.rendered and "missing_tokens" in reasons:
            raise click.ClickException(f"the router lacked tokens, which is unfair to its policy: {reasons}")
        return conversations, reasons


async def check_ids(http, proxy, conversations):
    """Each conversation must be exactly one of the proxy's sessions. Prompt sizes tell them apart."""

    async def get(path):
        async with http.get(f"{proxy}/agenthint{path}") as response:
            return await response.json()

    sessions = [await get(f"/sessions/{session['session_id']}") for session in (await get(""))["sessions"]]
    inferred = sorted(sorted(call["tokens"]["input"] for call in session["calls"]) for session in sessions)
    actual = sorted([call.prompt for call in calls] for calls in conversations)
    if inferred != actual:
        raise click.ClickException(f"the proxy grouped the calls as {inferred}, not as {actual}")


def recomputed(calls):
    """Tokens of a conversation's previous prompt that a server had to compute again."""
    return sum(max(0, before.prompt - call.cached) for before, call in itertools.pairwise(calls))


def moves(calls):
    return sum(before.server != call.server for before, call in itertools.pairwise(calls))


def figures(conversations):
    calls = [call for conversation in conversations for call in conversation]
    late = [call for conversation in conversations for call in conversation[len(conversation) * 2 // 3 :]]
    by_server = [[call for call in calls if call.server == name] for name in SERVERS]
    deciles = statistics.quantiles((call.first_token_s for call in calls), n=10)
    prefill_s = statistics.mean(call.prefill_s for call in calls)
    waiting_s = statistics.mean(call.first_token_s for call in calls) - prefill_s
    busy_s = [sum(call.prefill_s + call.decode_s for call in served) for served in by_server]
    return [
        f"{statistics.mean(call.prompt for call in calls):,.0f} / {max(call.prompt for call in calls):,}",
        f"{sum(call.computed for call in calls):,}",
        f"{sum(map(recomputed, conversations)):,}",
        f"{sum(map(moves, conversations))}",
        f"{deciles[4]:.2f} / {deciles[8]:.2f} s",
        f"{statistics.median(call.first_token_s for call in late):.2f} s",
        f"{prefill_s:.2f} / {waiting_s:.2f} s",
        " / ".join(str(len(served)) for served in by_server),
        " / ".join(f"{seconds:.0f} s" for seconds in busy_s),
    ]


def print_row(cells):
    click.echo(f"| {' | '.join(cells)} |")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--setup", "names", type=click.Choice(SETUPS), multiple=True, default=USUAL_SETUPS)
@click.option(
    "--cache-mib", "caches_mib", multiple=True, default=CACHES_MIB, help="Each server's prompt cache."
)
@click.option("--turns", type=click.IntRange(1, 24), default=TURNS, help="Calls by each agent.")
@click.option("--seed", default=1, help="For the agents' pauses and tool output.")
def main(names, caches_mib, turns, seed):
    from benchmarks.routing_model import ensure_model  # the tests run without its libraries

    for program in ("llama-server", "vllm-router"):
        if not peer(program):
            raise click.ClickException(f"{program} is not installed; see docs/measurements.md")
    model = ensure_model(LAYERS)  # while there is still a network
    isolate()
    scripts = [list(script(package, seed, turns)) for package in PACKAGES]
    print_row(HEADINGS)
    print_row(["---"] * len(HEADINGS))
    for cache_mib, name in itertools.product(caches_mib, names):
        conversations, reasons = asyncio.run(measure(model, SETUPS[name], cache_mib, scripts))
        counts = ", ".join(f"{reason} {count}" for reason, count in sorted(reasons.items()))
        print_row([f"{cache_mib} MiB", name, *figures(conversations), counts])


if __name__ == "__main__":
    main()
