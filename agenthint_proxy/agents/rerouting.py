"""Connects the agents that keep a list of providers and load JavaScript plug-ins.

Their own providers keep their URLs, from which the agents choose what to put in a request. A plug-in
reroutes each request as it leaves, to the upstream with that same URL, so no key can go astray.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.agents import sdk, settings
from agenthint_proxy.agents.base import CannotConnect, Command
from agenthint_proxy.agents.connection import (
    ANTHROPIC,
    APIS,
    OPENAI,
    Api,
    Connection,
    OwnKeys,
    Upstream,
    no_key_notice,
)

PLUGIN = Path(__file__).with_suffix(".js")
ROUTES = "AGENTHINT_ROUTES"
BUILT_IN = {
    ANTHROPIC.name: ANTHROPIC.makers_url,
    OPENAI.name: OPENAI.makers_url,
    "cerebras": "https://api.cerebras.ai/v1",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "xai": "https://api.x.ai/v1",
}
"""Providers that these agents know by these names, each with its key in NAME_API_KEY."""

Providers = dict[str, list[str]]
"""The agent's own, with their URLs. One that has none cannot come through the proxy."""


def built_in(logins: Mapping[str, object], environment: Mapping[str, str]) -> Providers:
    """Those that the user has a key or a login for."""
    keys_for_elsewhere = [api.name for api in APIS if api.configured(environment)]
    providers = {
        name: [url]
        for name, url in BUILT_IN.items()
        if environment.get(f"{name.upper()}_API_KEY") and name not in keys_for_elsewhere
    }
    for name, login in logins.items():
        # A subscription has an address of its own, except at Anthropic.
        is_elsewhere = settings.text(login, "type") == "oauth" and name != ANTHROPIC.name
        providers[name] = [BUILT_IN[name]] if name in BUILT_IN and not is_elsewhere else []
    return providers


def upstreams_of(own: Providers, command: Command) -> dict[str, str]:
    return sdk.providers(command) | {
        f"{name}-{number + 1}" if number else name: url
        for name, urls in own.items()
        for number, url in enumerate(dict.fromkeys(urls))
    }


class NewProvider(NamedTuple):
    api: Api
    base_url: str
    """Up to and including /v1."""
    key_variable: str


@dataclass
class Plan:
    environment: dict[str, str] = field(default_factory=dict)
    added: dict[str, NewProvider] = field(default_factory=dict)
    start_on: str | None = None
    """The provider, where the agent is to be told."""
    notices: list[str] = field(default_factory=list)


def plan(
    command: Command,
    connection: Connection,
    own: Providers,
    keys: OwnKeys,
    model: str | None,
    asked_for: str | None,
    default: str | None,
) -> Plan:
    """`asked_for` is the provider that the agent's arguments choose, and `default` that of its settings."""
    result, routes = Plan(), _routes(connection)
    # A variable's upstream does not displace the agent's own providers, unless --model asks for it.
    wanted = connection.given or [
        upstream for upstream in connection.upstreams if not upstream.is_named and (command.model or not own)
    ]
    provider_of = {}
    for upstream in wanted:
        if urls := own.get(upstream.provider_id):  # from `setup`, and so pointing at another proxy
            routes.insert(0, (_prefix(urls[0]), connection.base_url(upstream, _api_of(urls[0]))))
            provider_of[upstream] = upstream.provider_id
        elif names := [name for name, urls in own.items() if any(map(upstream.serves, urls))]:
            provider_of[upstream] = default if default in names else names[0]
        elif model:
            new = result.added[upstream.provider_id] = _new_provider(command, connection, upstream, keys)
            result.notices += no_key_notice(upstream, new.key_variable, new.api, command.environment)
            provider_of[upstream] = upstream.provider_id
        elif not upstream.is_named or not own:
            raise CannotConnect("it has no provider at this upstream, so name a model with run --model NAME")

    if model and not asked_for:
        result.start_on = next(iter(provider_of.values()), default if command.model else None)
    result.environment[ROUTES] = json.dumps(routes)

    connected = {*result.added, *(name for name, urls in own.items() if urls)}
    in_use = asked_for or result.start_on or default
    if direct := sorted({in_use, *own} - connected - {None}, key=str):
        result.notices.append(
            f"calls to {', '.join(map(str, direct))} do not come through the proxy, unless an --upstream "
            "NAME=URL has that provider's URL"
        )
    if unused := [upstream.name for upstream in wanted if upstream not in provider_of]:
        result.notices.append(
            f"no provider is known to use the upstream {', '.join(unused)}; --model adds one"
        )
    return result


def _api_of(base_url: str) -> Api:
    return OPENAI if base_url.rstrip("/").endswith("/v1") else ANTHROPIC


def _new_provider(command: Command, connection: Connection, upstream: Upstream, keys: OwnKeys) -> NewProvider:
    pointing = (api for api in APIS if upstream.serves(api.configured(command.environment)))
    api = command.apis[0] if len(command.apis) == 1 else upstream.api or next(pointing, OPENAI)
    key_variable = connection.key_variable(upstream, api, command.environment, keys)
    return NewProvider(api, connection.base_url(upstream), key_variable)


def _routes(connection: Connection) -> list[tuple[str, str]]:
    """From how a request's URL begins to what replaces that. The first that fits is taken."""
    in_order = sorted(connection.upstreams, key=lambda upstream: -len(upstream.path))
    return [
        (_prefix(upstream.url), connection.base_url(upstream) if upstream.path else connection.root(upstream))
        for upstream in in_order
    ]


def _prefix(url: str) -> str:
    """Without the password or query, which stay in the proxy."""
    return str(URL(url).with_user(None).with_query(None).with_fragment(None)).rstrip("/")
