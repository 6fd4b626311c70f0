import asyncio
import os
import signal
import sys
from typing import Any

import click

from agenthint_proxy import __version__
from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import Problem, process
from agenthint_proxy.cli.options import load_settings, proxy_options
from agenthint_proxy.config.loading import ConfigError, Settings
from agenthint_proxy.telemetry.logs import Log


@click.command(
    epilog="""\b
Example:
  agenthint-proxy serve --upstream http://localhost:8000/v1
  export OPENAI_BASE_URL=http://127.0.0.1:8787/v1"""
)
@proxy_options
def command(**options: Any) -> None:
    """Run the proxy until SIGTERM or Ctrl-C."""
    settings = load_settings(**options)
    log = Log(settings.config.log_level, sys.stderr)
    process.raise_file_limit()
    try:
        process.run(_serve(settings, log), log)
    except ConfigError as error:
        raise Problem(str(error)) from None
    finally:
        log.close()


async def _serve(settings: Settings, log: Log) -> None:
    stop = stop_signal()
    proxy = Proxy(settings, log)
    async with proxy.serving():
        log("info", f"listening on {proxy.url}", version=__version__, page=f"{proxy.url}/agenthint/ui")
        log("info", f"forwarding {proxy.url}/v1 to {proxy.routes.describe()}")
        log("info", f"export OPENAI_BASE_URL={proxy.url}/v1")
        if settings.error:
            log("error", f"sending no hints, because the configuration is invalid: {settings.error}")
        await stop.wait()
        log("info", "stopping; signal again to exit at once", open_calls=proxy.relay.open_requests)


def stop_signal() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. A second one ends the process."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if signals:
            os._exit(128 + number)
        signals.append(number)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop
