import asyncio
import itertools
import random
import statistics
import tempfile
from functools import partial

import aiohttp
import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import process, signals, tables
from agenthint_proxy.config.addresses import PAGE_PATH
from agenthint_proxy.config.environment import CONTROL_TOKEN, READ_TOKEN, stripped
from agenthint_proxy.config.keys import prefix_of
from agenthint_proxy.config.loading import Settings, validate
from agenthint_proxy.demo.agent import Answer, DemoAgent, long_story, short_story
from agenthint_proxy.demo.crowd import Crowd
from agenthint_proxy.demo.engine import Hardware
from agenthint_proxy.demo.server import Server
from agenthint_proxy.facts.amounts import counted
from agenthint_proxy.facts.document import Document
from agenthint_proxy.hint import encoding
from agenthint_proxy.telemetry.logs import Log

HARDWARE = Hardware(cache_tokens=32_000)
SLOW_HARDWARE = Hardware(cache_tokens=48_000, step_ms=30, ms_per_prompt_token=0.1)  # for the eye to follow
USUAL_AGENTS, MAX_AGENTS, LIVELY_SESSIONS = 32, 128, 3
BETWEEN_CROWDS_S = 15
BATCH_PREFIX = prefix_of("batch")
SIDES = ("direct", "with --schedule")


@click.command(epilog="\b\nExample:\n  agenthint-proxy demo --keep")
@click.option("--keep", is_flag=True, help="Stay up with busy sessions and held calls, to look at the page.")
@click.option(
    "--agents",
    type=click.IntRange(0, MAX_AGENTS),
    default=USUAL_AGENTS,
    show_default=True,
    help="How many batch agents crowd the server. 0 leaves that part out.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A free one by default.")
def command(keep: bool, agents: int, port: int) -> None:
    """Send built-in agents' calls through the real proxy to a simulated server.

    It prints their hints, explains a cache miss, and measures what scheduling gains.
    """
    log = Log()
    with tempfile.TemporaryDirectory() as state_dir:
        process.run(_demo(keep, agents, {"port": port, "stateDir": state_dir}, log), log)


async def _demo(keep: bool, agents: int, keys: Document, log: Log) -> None:
    stop = signals.stop_event()
    signals.on_hangup(stop.set)  # a demo should not outlive its terminal
    server = Server(SLOW_HARDWARE if keep else HARDWARE)
    async with server.serving() as upstream:
        batch = {"url": upstream, "attended": False}
        keys |= {"upstream": upstream, "upstreams": {"batch": batch}, "schedule": True}
        proxy = Proxy(Settings(validate(keys)), log)
        async with proxy.serving(), aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            story = short_story(DemoAgent(http, proxy.url))
            _show_hints([(step, answer, server.last_hint or "") async for step, answer in story])
            _show_misses(await proxy.calls.report(None, None))
            async with asyncio.TaskGroup() as group:
                rest = _keep_busy(http, proxy.url, agents) if keep else _race(http, proxy.url, agents)
                playing = group.create_task(rest)
                playing.add_done_callback(lambda _: stop.set())
                await stop.wait()
                playing.cancel()


async def _keep_busy(http: aiohttp.ClientSession, url: str, agents: int) -> None:
    click.echo(f"\nOpen {url}{PAGE_PATH}, or run: agenthint-proxy status --watch --url {url}")
    if variable := next(filter(stripped, (READ_TOKEN, CONTROL_TOKEN)), None):
        click.echo(f"The page asks for a password: give ${variable}, with any name.")
    click.echo("Ctrl-C ends the demo.")
    async with asyncio.TaskGroup() as group:
        for seed in range(LIVELY_SESSIONS):
            group.create_task(long_story(DemoAgent(http, url), random.Random(seed)))
        for seed in itertools.count():
            await Crowd(agents, seed).work(partial(DemoAgent, http, url + BATCH_PREFIX))
            await asyncio.sleep(BETWEEN_CROWDS_S)


async def _race(http: aiohttp.ClientSession, url: str, agents: int) -> None:
    """Both sides run at once, each on a server of its own, so whatever else the machine does hits both."""
    if agents:
        click.echo()
        _print_wrapped(
            f"Now a person and {counted(agents, 'batch agent')} share a simulated server that caches "
            f"{HARDWARE.cache_tokens:,} tokens. The same work goes to one such server directly, "
            "and to another through the proxy:"
        )
        twin, direct, scheduled = Server(HARDWARE), Crowd(agents), Crowd(agents)
        async with twin.serving() as twins_url:
            alone = partial(DemoAgent, http, twins_url.removesuffix("/v1"))
            await alone().call(tokens=1)  # the other server has had the system prompt already
            await asyncio.gather(
                direct.work_beside(alone(), alone),
                scheduled.work_beside(DemoAgent(http, url), partial(DemoAgent, http, url + BATCH_PREFIX)),
                _show_progress(direct, scheduled),
            )
        _show_comparison(direct, scheduled)
    click.echo("\nTo see it live:   agenthint-proxy demo --keep")
    click.echo("With your agent:  agenthint-proxy run -- COMMAND")
    click.echo("With your server: agenthint-proxy serve --upstream URL --schedule")


async def _show_progress(*crowds: Crowd) -> None:
    console = tables.console()
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), "agents done"
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bars = {
            progress.add_task(name, total=crowd.agents): crowd
            for name, crowd in zip(SIDES, crowds, strict=True)
        }
        while not progress.finished:
            await asyncio.sleep(0.1)
            for bar, crowd in bars.items():
                progress.update(bar, completed=len(crowd.job_times_s))


def _show_comparison(*crowds: Crowd) -> None:
    table = tables.table("", *SIDES, "speed-up")
    for name, measure in (
        ("all agents done", lambda crowd: max(crowd.job_times_s)),
        ("an agent's job, on average", lambda crowd: statistics.fmean(crowd.job_times_s)),
        ("the person's first token, on average", lambda crowd: statistics.fmean(crowd.persons_waits_s)),
    ):
        direct_s, scheduled_s = map(measure, crowds)
        times = tables.duration(1000 * direct_s), tables.duration(1000 * scheduled_s)
        table.add_row(name, *times, f"{direct_s / scheduled_s:.1f} x")
    table.add_row("cached input", *(f"{statistics.fmean(crowd.cached_shares):.0%}" for crowd in crowds))
    tables.console().print(table)
    _print_wrapped(
        "Agents that take turns push each other out of a full cache. The proxy lets those that fit finish "
        "first, and the person before them. With room for all, there is nothing to gain."
    )


def _print_wrapped(paragraph: str, indent: str = "") -> None:
    click.echo(click.wrap_text(paragraph, initial_indent=indent, subsequent_indent=indent))


def _show_hints(steps: list[tuple[str, Answer | None, str]]) -> None:
    table = tables.table("what happened", "session", "call", "epoch", "priority", "ttl", "parent", "cached")
    for step, answer, header in steps:
        hint = encoding.decode(header)
        session, priority = hint["session"], hint["priority"]
        cells = (
            step,
            session["session_id"][:7],
            session["call_index"],
            session["epoch"],
            f"{priority['level']} {priority['reason']}",
            f"{hint['cache_control'][0]['ttl_s']} s" if "cache_control" in hint else "",
            session.get("parent_session_id", "")[:7],
            f"{answer.cached_share:.0%}" if answer else "",
        )
        table.add_row(*map(tables.cell, cells))
    console = tables.console()
    console.print(
        "The agent sent no id. This is what the provider read in X-Agent-Hint:", table, highlight=False
    )
    console.print("The last hint in full:")
    console.print_json(data=hint, indent=None)


def _show_misses(report: Document) -> None:
    click.echo("\nOne call missed the cache needlessly. This is why, as `agenthint-proxy report` tells it:")
    for cause in report["causes"]:
        click.echo(f"  {cause['cause']}: {cause['lost_tokens']:,} tokens lost")
        _print_wrapped(cause["remedy"], "  ")
