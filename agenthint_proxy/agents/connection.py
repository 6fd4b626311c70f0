"""A proxy as an agent sees it: the base URL of each upstream, and which key belongs there."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.facts.request import UNNAMED_UPSTREAM

NO_KEY = "AGENTHINT_NO_KEY"
"""A variable that `run` sets to a dummy, since agents refuse a provider that has no key."""
THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class Api(NamedTuple):
    name: str
    url_variables: tuple[str, ...]
    """The first is the SDK's own. The others are replaced only where they are set."""
    key_variable: str
    sdk_adds: str
    """What the SDK puts between its base URL and an endpoint."""
    makers_url: str
    makers_keys: tuple[str, ...]
    """How the keys that the maker issues begin."""

    def upstream_of(self, base_url: str) -> str:
        path, mark, query = base_url.strip().partition("?")
        return f"{path.rstrip('/')}{self.sdk_adds}{mark}{query}"

    def configured(self, environment: Mapping[str, str]) -> str | None:
        """The upstream that its variables name."""
        base_url = next(filter(None, map(environment.get, self.url_variables)), None)
        return base_url and self.upstream_of(base_url)


OPENAI = Api(
    "openai",
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "OPENAI_API_KEY",
    "",
    "https://api.openai.com/v1",
    ("sk-proj-", "sk-svcacct-", "sk-admin-"),
)
ANTHROPIC = Api(
    "anthropic",
    ("ANTHROPIC_BASE_URL",),
    "ANTHROPIC_API_KEY",
    "/v1",
    "https://api.anthropic.com/v1",
    ("sk-ant-",),
)
APIS = (OPENAI, ANTHROPIC)

OwnKeys = Sequence[tuple[str | None, str | None]]
"""The URL of each of an agent's own providers, with the setting that names its key's variable."""


@dataclass(frozen=True)
class Upstream:
    name: str
    url: str
    given: bool = True
    """False for one that `run` found in the agent's own configuration."""

    @property
    def is_named(self) -> bool:
        return self.name != UNNAMED_UPSTREAM

    @property
    def provider_id(self) -> str:
        """In an agent's list of providers. A bare name could be that of a provider with a stored key."""
        return f"agenthint-{self.name.replace('.', '-')}" if self.is_named else "agenthint"

    @property
    def api(self) -> Api | None:
        """Where its name or URL shows it."""
        url = URL(self.url)
        if self.name == ANTHROPIC.name or ANTHROPIC.name in f"{url.host}{url.path}":
            return ANTHROPIC
        return OPENAI if self.name == OPENAI.name or self.serves(OPENAI.makers_url) else None

    def key_variable(self, api: Api = OPENAI) -> str:
        if self.is_named:
            return re.sub(r"\W|^(?=\d)", "_", f"{self.name.upper()}_API_KEY")
        return (self.api or api).key_variable

    def has_own_key(self, api: Api) -> bool:
        return self.is_named and self.key_variable() != api.key_variable

    def serves(self, url: str | None) -> bool:
        """One gateway may front several providers, so the path counts too."""
        with contextlib.suppress(ValueError):
            ours, theirs = URL(self.url), URL(url or "")
            same_origin = (ours.scheme, ours.host, ours.port) == (theirs.scheme, theirs.host, theirs.port)
            return same_origin and f"{theirs.raw_path.rstrip('/') or '/v1'}/".startswith(f"{self.path}/")
        return False

    @property
    def path(self) -> str:
        return URL(self.url).raw_path.rstrip("/")


@dataclass(frozen=True)
class Connection:
    url: str
    """The proxy's origin."""
    upstreams: tuple[Upstream, ...]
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

    @property
    def given(self) -> list[Upstream]:
        return [upstream for upstream in self.upstreams if upstream.given]

    def root(self, upstream: Upstream) -> str:
        return f"{self.url}/u/{upstream.name}" if upstream.is_named else self.url

    def base_url(self, upstream: Upstream, api: Api = OPENAI) -> str:
        return f"{self.root(upstream)}/v1".removesuffix(api.sdk_adds)

    def serving(self, url: str | None) -> Upstream | None:
        serving = [upstream for upstream in self.upstreams if upstream.serves(url)]
        return max(serving, key=lambda upstream: len(upstream.path), default=None)

    def through(self, url: str, api: Api = OPENAI) -> str | None:
        """The base URL that leads through the proxy to the very place that `url` names."""
        if (upstream := self.serving(url)) is None:
            return None
        rest = URL(url).raw_path.rstrip("/").removeprefix(upstream.path)
        query = URL(url).raw_query_string
        base_url = f"{self.root(upstream)}{'/v1' if upstream.path else ''}{rest}".removesuffix(api.sdk_adds)
        return f"{base_url}?{query}" if query and query != URL(upstream.url).raw_query_string else base_url

    def choose(self, api: Api, own_url: str | None = None) -> Upstream | None:
        """The upstream for an agent that uses one provider at a time, and would have gone to `own_url`."""
        own = self.serving(own_url)
        in_order = (
            [own] if own and own.given else [],
            [upstream for upstream in self.given if upstream.api is api],
            [upstream for upstream in self.given if not upstream.is_named or upstream.api is None],
        )
        return next((upstreams[0] for upstreams in in_order if upstreams), own)

    def shares_key(
        self, upstream: Upstream, api: Api, environment: Mapping[str, str], own: OwnKeys = ()
    ) -> bool:
        """Whether the SDK's key is for this upstream. It belongs to the base URL that is set beside it."""
        if configured := api.configured(environment):
            return upstream.serves(configured)
        if urls := [url for url, key in own if url and api.key_variable in re.findall(r"\w+", key or "")]:
            return any(map(upstream.serves, urls))
        # Other vendors have "anthropic" in their URLs too, which shows the API and not whose key it takes.
        if makers := [each for each in self.given if each.name == api.name or each.serves(api.makers_url)]:
            return upstream in makers
        is_the_main_one = not upstream.is_named or self.given == [upstream]
        is_the_makers_key = environment.get(api.key_variable, "").startswith(api.makers_keys)
        may_be_its_key = not is_the_makers_key or URL(upstream.url).host in THIS_MACHINE
        return upstream.serves(api.makers_url) or (
            is_the_main_one and may_be_its_key and upstream.api in (api, None)
        )

    def key_variable(
        self, upstream: Upstream, api: Api, environment: Mapping[str, str], own: OwnKeys = ()
    ) -> str:
        """The variable whose value may be sent to this upstream."""
        names = [upstream.key_variable()] if upstream.has_own_key(api) else []
        names += [api.key_variable] if self.shares_key(upstream, api, environment, own) else []
        return next((name for name in names if environment.get(name)), NO_KEY)


def no_key_notice(
    upstream: Upstream, key_variable: str, api: Api, environment: Mapping[str, str]
) -> list[str]:
    """Where the user may have counted on the SDK's key, which is held back."""
    if key_variable != NO_KEY or not environment.get(api.key_variable):
        return []
    remedy = "give it as --upstream NAME=URL and set NAME_API_KEY"
    if upstream.has_own_key(api):
        remedy = f"set {upstream.key_variable()}"
    return [f"{api.key_variable} is not sent to the upstream {upstream.name}; if that needs a key, {remedy}"]
