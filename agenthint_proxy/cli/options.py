"""The options that `serve`, `check` and `run` share."""

import re

import click
from pydantic.alias_generators import to_camel

from agenthint_proxy.cli import Problem
from agenthint_proxy.cli.parameters import together
from agenthint_proxy.config import loading
from agenthint_proxy.config.routers import PRESETS


def _at_most_once(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    """For options that say where prompts go. Left to itself, click would keep the last value."""
    if len(values) > 1:
        raise Problem(f"{option.opts[0]} is given {len(values)} times; give it once")
    return values[0] if values else None


config_option = click.option(
    "--config",
    metavar="FILE",
    multiple=True,
    callback=_at_most_once,
    help="A JSON configuration file. [$AGENTHINT_CONFIG]",
)
state_dir_option = click.option(
    "--state-dir", metavar="DIR", help="Where sessions are kept across restarts. [$AGENTHINT_STATE_DIR]"
)
state_url_option = click.option(
    "--state-url", metavar="URL", help="A Valkey or Redis that replicas share. [$AGENTHINT_STATE_URL]"
)
proxy_options = together(
    click.option(
        "--upstream",
        metavar="[NAME=]URL",
        multiple=True,
        help="The provider's base URL, which /v1 stands for. With a name it is at /u/NAME/v1, and there "
        "may be several. [$AGENTHINT_UPSTREAM]",
    ),
    click.option(
        "--host", metavar="ADDRESS", help="Where to listen; 127.0.0.1 by default. [$AGENTHINT_HOST]"
    ),
    click.option(
        "--port", type=int, metavar="PORT", help="8787 for serve, a free one for run. [$AGENTHINT_PORT]"
    ),
    config_option,
    state_dir_option,
    state_url_option,
    click.option(
        "--router", metavar="NAME", help=f"Also send this router's own headers: {', '.join(PRESETS)}."
    ),
    click.option(
        "--schedule",
        is_flag=True,
        default=None,
        help="Hold calls while the server's cache has no room for their session, and let people go first.",
    ),
    click.option("--log-level", metavar="LEVEL", help="debug logs every call. [$AGENTHINT_LOG_LEVEL]"),
)


def _upstream_keys(values: tuple[str, ...]) -> dict[str, object]:
    urls: dict[str | None, str] = {}
    for value in values:
        named = re.fullmatch(r"(?s)([^:/?=]*)=(.*)", value)
        name, url = named.groups() if named else (None, value)
        if name in urls:
            what = "without a name" if name is None else f"with the name {name!r}"
            raise Problem(f"--upstream is given twice {what}; give each its own, as in --upstream NAME=URL")
        urls[name] = url
    unnamed = urls.pop(None, None)
    return {"upstream": unnamed, "upstreams": {name: {"url": url} for name, url in urls.items()}}


def load_settings(config: str | None, upstream: tuple[str, ...] = (), **flags: object) -> loading.Settings:
    """Raises ConfigError."""
    flags |= _upstream_keys(upstream)
    return loading.load(config, {to_camel(name): value for name, value in flags.items()})
