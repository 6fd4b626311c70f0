"""What `run` does alike for every command: serve its own providers too, and give it the proxy's address."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping

from yarl import URL

from agenthint_proxy.agents import sdk
from agenthint_proxy.agents.base import Agent, CannotConnect, Command
from agenthint_proxy.agents.connection import NO_KEY, THIS_MACHINE, Upstream
from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.config.keys import MAX_UPSTREAMS, Config, NamedUpstream, RouterHeaders
from agenthint_proxy.config.loading import Settings
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM


def upstreams_for(agent: Agent, command: Command, config: Config) -> tuple[Upstream, ...]:
    """Those that the user has given, and those where the command would go by itself."""
    upstreams = {name: Upstream(name, own.upstream or "") for name, own in config.by_upstream().items()}
    try:
        found = (agent.providers or sdk.providers)(command)
    except CannotConnect:
        if not upstreams:
            raise
        found = {}
    for label, url in list(found.items())[:MAX_UPSTREAMS]:
        if not _can_be_served(url, config) or any(each.serves(url) for each in upstreams.values()):
            continue
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", label).lstrip("_.-")[:48] or "provider"
        while name in upstreams and name != UNNAMED_UPSTREAM:
            name += "_"
        upstreams.setdefault(name, Upstream(name, url.strip(), given=False))
    if not upstreams:
        raise CannotConnect(
            "no upstream: give --upstream URL, or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL to an http(s) URL"
        )
    return tuple(sorted(upstreams.values(), key=lambda each: each.is_named))


def _can_be_served(url: str, config: Config) -> bool:
    """Not one that is malformed, or that points at this proxy already."""
    with contextlib.suppress(ValueError):
        address = URL(NamedUpstream(url=url).url)
        return not (address.host in (*THIS_MACHINE, config.host) and address.port == config.port)
    return False


def serving(settings: Settings, upstreams: tuple[Upstream, ...]) -> Settings:
    config = settings.config
    # A router that the user has named stands before the upstreams that they have named, if there are any.
    no_router = {"router": None, "routerHeaders": RouterHeaders()} if config.by_upstream() else {}
    found = {each.name: each.url for each in upstreams if not each.given}
    unnamed = found.pop(UNNAMED_UPSTREAM, config.upstream)
    named = {name: NamedUpstream.model_validate({"url": url, **no_router}) for name, url in found.items()}
    update = {"upstream": unnamed, "upstreams": config.upstreams | named}
    return dataclasses.replace(settings, config=config.model_copy(update=update))


def child_environment(environment: Mapping[str, str], proxy_url: str) -> dict[str, str]:
    child = {**environment, CONTROL_URL: proxy_url, NO_KEY: "none"}
    # The child must reach us directly, whatever it uses for the rest of the network.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in child):
        listed = child.get("no_proxy") or child.get("NO_PROXY")
        if listed != "*":
            child["no_proxy"] = child["NO_PROXY"] = ",".join(filter(None, (listed, URL(proxy_url).host)))
    return child
