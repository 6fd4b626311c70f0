import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from agenthint_proxy import __version__
from agenthint_proxy.app import Proxy
from agenthint_proxy.cache.prices import LookUpApart
from agenthint_proxy.cli import process, running, signals
from agenthint_proxy.cli.options import load_settings, proxy_options
from agenthint_proxy.config.addresses import PAGE_PATH
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.telemetry.logs import Log


@click.command(
    epilog="""\b
Example:
  agenthint-proxy serve --upstream http://localhost:8000/v1
  export OPENAI_BASE_URL=http://127.0.0.1:8787/v1"""
)
@proxy_options
def command(**options: Any) -> None:
    """Run the proxy until SIGTERM or Ctrl-C. SIGHUP reads the configuration file again."""
    load = partial(load_settings, **options)
    settings = load()
    log = Log(settings.config.log_level, sys.stderr)
    process.run(_serve(settings, load, log), log)


async def _serve(settings: Settings, read_again: Callable[[], Settings], log: Log) -> None:
    stop, hangup = signals.stop_event(), asyncio.Event()
    signals.on_hangup(hangup.set)
    proxy = Proxy(settings, log)
    async with proxy.serving(), contextlib.AsyncExitStack() as stack:
        proxy.calls.look_up_prices = LookUpApart()
        is_replica = bool(settings.config.state_url)
        stack.enter_context(running.listed("serve", proxy.url, settings.state_dir, is_replica=is_replica))
        _announce(proxy, log)
        reloading = asyncio.create_task(_reload_at_each(hangup, proxy, read_again))
        await stop.wait()
        reloading.cancel()
        log("info", "stopping; signal again to exit at once", open_calls=proxy.relays.open_requests)
        if stop.signal_number == signal.SIGTERM:  # Ctrl-C comes from a person, who should not be kept waiting
            await proxy.drain()


def _announce(proxy: Proxy, log: Log) -> None:
    log("info", f"listening on {proxy.url}", version=__version__, page=f"{proxy.url}{PAGE_PATH}")
    upstreams = [relay.describe() for relay in proxy.relays]
    for each in upstreams:
        log("info", f"forwarding {proxy.url}{each['path']} to {each['url']}", upstream=each["name"])
    log("info", f"export OPENAI_BASE_URL={proxy.url}{upstreams[0]['path']}")


async def _reload_at_each(hangup: asyncio.Event, proxy: Proxy, read_again: Callable[[], Settings]) -> None:
    """One at a time, so that the file that was read last is the one in force."""
    while await hangup.wait():
        hangup.clear()
        try:
            await proxy.reload(read_again)
        except Exception as error:
            proxy.log.fault("reload", error)
