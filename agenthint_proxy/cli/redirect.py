"""Which base-URL variables `run` may point at the proxy. A provider's key follows its variable."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.config.environment import CONTROL_URL


class Provider(NamedTuple):
    variables: tuple[str, ...]
    """The first is the SDK's own. The others are replaced only where they are set."""
    sdk_adds: str
    """What the SDK puts between its base URL and an endpoint."""

    def configured(self, environment: Mapping[str, str]) -> str | None:
        return next((environment[name] for name in self.variables if environment.get(name)), None)


OPENAI = Provider(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "")
ANTHROPIC = Provider(("ANTHROPIC_BASE_URL",), "/v1")
CHOICES = {"openai": (OPENAI,), "anthropic": (ANTHROPIC,), "both": (OPENAI, ANTHROPIC)}


def _candidates(program: str, choice: str | None) -> tuple[Provider, ...]:
    if choice:
        return CHOICES[choice]
    return (ANTHROPIC,) if Path(program).stem == "claude" else (OPENAI, ANTHROPIC)


def _upstream_of(provider: Provider, base_url: str) -> str:
    path, mark, query = base_url.strip().partition("?")
    return f"{path.rstrip('/')}{provider.sdk_adds}{mark}{query}"


def _same(one: str, other: str) -> bool:
    """One gateway may front several providers, so the path counts too."""
    with contextlib.suppress(ValueError):
        first, second = ((url.origin(), url.path.rstrip("/") or "/v1") for url in (URL(one), URL(other)))
        return first == second
    return False


def upstream_from(environment: Mapping[str, str], program: str, choice: str | None) -> str | None:
    for provider in _candidates(program, choice):
        if base_url := provider.configured(environment):
            return _upstream_of(provider, base_url)
    return None


def providers_of(
    upstream: str, environment: Mapping[str, str], program: str, choice: str | None
) -> list[Provider]:
    candidates = _candidates(program, choice)
    if choice or len(candidates) == 1:
        return list(candidates)
    pointing = [
        provider
        for provider in candidates
        if (base_url := provider.configured(environment))
        and _same(_upstream_of(provider, base_url), upstream)
    ]
    if pointing:
        return pointing
    url = URL(upstream)
    return [ANTHROPIC if "anthropic" in f"{url.host}{url.path}" else OPENAI]


def child_environment(
    environment: Mapping[str, str], providers: list[Provider], upstream: str, proxy_url: str
) -> dict[str, str]:
    child = {**environment, CONTROL_URL: proxy_url}
    for provider in providers:
        # A bare host keeps the client's path, so a base URL without /v1 must stay without it.
        configured = provider.configured(environment) or ""
        bare = not URL(upstream).path.strip("/") and configured.rstrip("/") == upstream.rstrip("/")
        for name in provider.variables:
            if name == provider.variables[0] or child.get(name):
                child[name] = proxy_url + ("" if provider.sdk_adds or bare else "/v1")
    # The child must reach us directly, whatever it uses for the rest of the network.
    if any(name.lower() in ("http_proxy", "all_proxy") for name in child):
        listed = child.get("no_proxy") or child.get("NO_PROXY")
        if listed != "*":
            child["no_proxy"] = child["NO_PROXY"] = ",".join(filter(None, (listed, URL(proxy_url).host)))
    return child
