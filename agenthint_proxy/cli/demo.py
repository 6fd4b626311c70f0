import asyncio
import random
import tempfile
from typing import Any

import aiohttp
import click

from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import process, signals, tables
from agenthint_proxy.cli.options import exit_on_config_error
from agenthint_proxy.config.environment import CONTROL_TOKEN, control_token
from agenthint_proxy.config.keys import Config
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.demo.agent import Agent, long_story, short_story
from agenthint_proxy.demo.provider import Provider
from agenthint_proxy.telemetry.logs import Log

LIVELY_SESSIONS = 4


@click.command(epilog="\b\nExample:\n  agenthint-proxy demo --keep")
@click.option("--keep", is_flag=True, help="Stay up with several busy sessions, to look at the page.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A free one by default.")
def command(keep: bool, port: int) -> None:
    """Send a built-in agent's calls through the real proxy, and print their hints and cache misses."""
    log = Log()
    with tempfile.TemporaryDirectory() as state_dir, exit_on_config_error():
        process.run(_demo(keep, port, state_dir, log), log)


async def _demo(keep: bool, port: int, state_dir: str, log: Log) -> None:
    stop = signals.stop_event()
    signals.on_hangup(stop.set)  # a demo should not outlive its terminal
    provider = Provider()
    async with provider.serving() as upstream:
        config = Config.model_validate({"upstream": upstream, "port": port, "stateDir": state_dir})
        proxy = Proxy(Settings(config), log)
        async with proxy.serving(), aiohttp.ClientSession() as http:
            story = short_story(Agent(http, proxy.url))
            _show_hints([(step, provider.last_hint, provider.last_cached_share) async for step in story])
            _show_misses(await proxy.status.calls.report(None, None))
            if not keep:
                click.echo("\nTo see it live: agenthint-proxy demo --keep")
                click.echo("With your agent: agenthint-proxy run --upstream URL -- COMMAND")
                return
            click.echo(
                f"\nOpen {proxy.url}/agenthint/ui, or run: agenthint-proxy status --watch --url {proxy.url}"
            )
            if control_token():
                click.echo(f"The page asks for a password: give ${CONTROL_TOKEN}, with any name.")
            click.echo("Ctrl-C ends the demo.")
            async with asyncio.TaskGroup() as group:
                stories = [
                    long_story(Agent(http, proxy.url), random.Random(n)) for n in range(LIVELY_SESSIONS)
                ]
                tasks = [group.create_task(story) for story in stories]
                await stop.wait()
                for task in tasks:
                    task.cancel()


def _show_hints(steps: list[tuple[str, dict[str, Any], float | None]]) -> None:
    table = tables.table("what happened", "session", "call", "epoch", "priority", "ttl", "parent", "cached")
    for step, hint, cached_share in steps:
        session, priority = hint["session"], hint["priority"]
        cells = (
            step,
            session["session_id"][:7],
            session["call_index"],
            session["epoch"],
            f"{priority['level']} {priority['reason']}",
            f"{hint['cache_control'][0]['ttl_s']} s" if "cache_control" in hint else "",
            session.get("parent_session_id", "")[:7],
            "" if cached_share is None else f"{cached_share:.0%}",
        )
        table.add_row(*map(tables.cell, cells))
    console = tables.console()
    console.print(
        "The agent sent no id. This is what the provider read in X-Agent-Hint:", table, highlight=False
    )
    console.print("The last hint in full:")
    console.print_json(data=steps[-1][1])


def _show_misses(report: dict[str, Any]) -> None:
    click.echo("\nOne call missed the cache needlessly. This is why, as `agenthint-proxy report` tells it:")
    for cause in report["causes"]:
        click.echo(f"  {cause['cause']}: {cause['lost_tokens']:,} tokens lost")
        click.echo(click.wrap_text(cause["remedy"], initial_indent="  ", subsequent_indent="  "))
