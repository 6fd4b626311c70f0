import contextlib
import sys
from typing import Any

import click

from agenthint_proxy import __version__
from agenthint_proxy.app import Proxy
from agenthint_proxy.cli import process, signals
from agenthint_proxy.cli.options import exit_on_config_error, load_settings, proxy_options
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
    """Run the proxy until SIGTERM or Ctrl-C."""
    settings = load_settings(**options)
    log = Log(settings.config.log_level, sys.stderr)
    process.raise_file_limit()
    with contextlib.closing(log), exit_on_config_error():
        process.run(_serve(settings, log), log)


async def _serve(settings: Settings, log: Log) -> None:
    stop = signals.stop_event()
    signals.on_hangup(lambda: log("info", "SIGHUP is ignored; restart to apply a changed configuration"))
    proxy = Proxy(settings, log)
    async with proxy.serving():
        log("info", f"listening on {proxy.url}", version=__version__, page=f"{proxy.url}/agenthint/ui")
        upstreams = [relay.describe() for relay in proxy.relays]
        for each in upstreams:
            log("info", f"forwarding {proxy.url}{each['path']} to {each['url']}", upstream=each["name"])
        log("info", f"export OPENAI_BASE_URL={proxy.url}{upstreams[0]['path']}")
        await stop.wait()
        log("info", "stopping; signal again to exit at once", open_calls=proxy.relays.open_requests)
