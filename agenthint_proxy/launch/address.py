"""A proxy as an agent sees it: the base URL of each upstream."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.config.keys import Config, prefix_of
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.net.base_urls import base_path, has_origin_of, is_under_base


class Sdk(NamedTuple):
    """The variables by which a maker's client library is told where to call, and with which key."""

    name: str
    url_variables: tuple[str, ...]
    """The first is the SDK's own. The others are replaced only where they are set."""
    key_variable: str
    sdk_adds: str
    """What the SDK puts between its base URL and an endpoint."""
    makers_url: str

    def upstream_of(self, base_url: str) -> str:
        path, mark, query = base_url.strip().partition("?")
        return f"{path.rstrip('/')}{self.sdk_adds}{mark}{query}"

    def configured(self, environment: Mapping[str, str]) -> str | None:
        """The upstream that its variables name."""
        base_url = next(filter(None, map(environment.get, self.url_variables)), None)
        return base_url and self.upstream_of(base_url)


OPENAI = Sdk(
    "openai", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY", "", "https://api.openai.com/v1"
)
ANTHROPIC = Sdk(
    "anthropic", ("ANTHROPIC_BASE_URL",), "ANTHROPIC_API_KEY", "/v1", "https://api.anthropic.com/v1"
)
SDKS = (OPENAI, ANTHROPIC)
OUR_PROVIDER = "agenthint"


@dataclass(frozen=True)
class GivenUpstream:
    """One that the user has named, as `--upstream` does."""

    name: str
    url: str

    @property
    def is_named(self) -> bool:
        return self.name != UNNAMED_UPSTREAM

    @property
    def provider_id(self) -> str:
        """In an agent's list of providers. A bare name could be that of a provider with a stored key."""
        return f"{OUR_PROVIDER}-{self.name.replace('.', '-')}" if self.is_named else OUR_PROVIDER

    @property
    def sdk(self) -> Sdk | None:
        """Where its name or URL shows it."""
        url = URL(self.url)
        if self.name == ANTHROPIC.name or ANTHROPIC.name in f"{url.host}{url.path}":
            return ANTHROPIC
        return OPENAI if self.name == OPENAI.name or self.serves(OPENAI.makers_url) else None

    def key_variable(self, sdk: Sdk = OPENAI) -> str:
        if self.is_named:
            return re.sub(r"\W|^(?=\d)", "_", f"{self.name.upper()}_API_KEY")
        return (self.sdk or sdk).key_variable

    def serves(self, url: str | None) -> bool:
        """One gateway may front several providers, so the path counts too."""
        with contextlib.suppress(ValueError):
            ours, theirs = URL(self.url), URL(url or "")
            return has_origin_of(ours, theirs) and is_under_base(ours, base_path(theirs) or "/v1")
        return False

    @property
    def path(self) -> str:
        return base_path(URL(self.url))


def upstreams_in(config: Config) -> tuple[GivenUpstream, ...]:
    return tuple(GivenUpstream(name, own.upstream or "") for name, own in config.by_upstream().items())


@dataclass(frozen=True)
class ProxyAddress:
    url: str
    """The proxy's origin."""
    upstreams: tuple[GivenUpstream, ...]
    """The unnamed one is first."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """What every model call must carry."""

    def headers_as(self, key: str) -> dict[str, dict[str, str]]:
        """To merge into an agent's settings, which have them under `key`."""
        return {key: dict(self.headers)} if self.headers else {}

    @property
    def anthropic_headers(self) -> dict[str, str]:
        """The variable from which Claude Code and Anthropic's SDK take them."""
        lines = "\n".join(map(": ".join, self.headers.items()))
        return {"ANTHROPIC_CUSTOM_HEADERS": lines} if lines else {}

    def root(self, upstream: GivenUpstream) -> str:
        return self.url + prefix_of(upstream.name)

    def base_url(self, upstream: GivenUpstream, sdk: Sdk = OPENAI) -> str:
        return f"{self.root(upstream)}/v1".removesuffix(sdk.sdk_adds)

    def upstream_at(self, url: str | None) -> GivenUpstream | None:
        serving = [upstream for upstream in self.upstreams if upstream.serves(url)]
        return max(serving, key=lambda upstream: len(upstream.path), default=None)

    def through(self, url: str | None, sdk: Sdk) -> str | None:
        """The base URL that leads through the proxy to the very place that `url` names."""
        if not (url and (upstream := self.upstream_at(url))):
            return None
        rest = base_path(URL(url)).removeprefix(upstream.path)
        query = URL(url).raw_query_string
        base_url = f"{self.root(upstream)}{'/v1' if upstream.path else ''}{rest}".removesuffix(sdk.sdk_adds)
        return f"{base_url}?{query}" if query and query != URL(upstream.url).raw_query_string else base_url

    def upstream_for(self, sdk: Sdk) -> GivenUpstream | None:
        """The upstream for a program that uses one provider at a time."""
        in_order = (
            *(each for each in self.upstreams if each.name == sdk.name or each.serves(sdk.makers_url)),
            *(each for each in self.upstreams if each.sdk is sdk),
            *(each for each in self.upstreams if not each.is_named or each.sdk is None),
        )
        return next(iter(in_order), None)

    def chosen_first(self, sdk: Sdk) -> list[GivenUpstream]:
        """All of them, for an agent that starts on the first whether or not one is for its API."""
        chosen = self.upstream_for(sdk)
        return sorted(self.upstreams, key=lambda each: each != chosen)
