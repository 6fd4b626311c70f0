"""Which key may go to an upstream that the user has given. Where the command chose the URL, any may."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from urllib.parse import unquote

from agenthint_proxy.launch.address import ANTHROPIC, OPENAI, GivenUpstream, ProxyAddress, Sdk
from agenthint_proxy.launch.survey import Mention

NO_KEY = "none"
"""Sent in place of a key, as agents refuse a provider that has none."""
ISSUED_BY_A_PROVIDER = ("sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-", "gsk_", "xai-", "AIza")
ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_CARRIES_A_KEY = re.compile(
    r"(?i)authorization|^key$|(?:api|access|subscription)[-_]?key|token$|secret|cookie"
)
"""Narrower than the test of a label's header, as a call needs its Idempotency-Key and its like."""
_PARAMETER = re.compile(r"(?<![^&])([^&=]+)=([^&]*)")


class KeyRule:
    def __init__(
        self, address: ProxyAddress, mentions: list[Mention], environment: Mapping[str, str]
    ) -> None:
        self._address, self._mentions, self._environment = address, mentions, dict(environment)
        self.withheld_from: dict[str, GivenUpstream] = {}
        self._announced: set[str] = set()

    def own_key(self, upstream: GivenUpstream, sdk: Sdk) -> str | None:
        """The one in NAME_API_KEY, unless that is the SDK's variable too."""
        is_its_own = upstream.is_named and upstream.key_variable() != sdk.key_variable
        return self._environment.get(upstream.key_variable()) if is_its_own else None

    def key_for(self, upstream: GivenUpstream, sdk: Sdk) -> str | None:
        """The key for a provider that `run` sets up, if there is one that may go."""
        exported = self._environment.get(sdk.key_variable)
        keys = filter(None, [self.own_key(upstream, sdk), exported, *self._beside(upstream)])
        allowed = next((key for key in keys if self._may_go(key, upstream, sdk)), None)
        if exported and not allowed:
            self.withheld_from[upstream.name] = upstream
        return allowed

    def for_added_provider(self, upstream: GivenUpstream, sdk: Sdk) -> tuple[str, str]:
        """A variable's name and value. Agents are given the name, so the key is in no file or argument."""
        key = self.own_key(upstream, sdk) or next(self._beside(upstream), None) or self.key_for(upstream, sdk)
        return f"AGENTHINT_KEY_{self._address.upstreams.index(upstream)}", key or NO_KEY

    def filter(self, name: str, target: str, headers: MutableMapping[str, str]) -> str:
        """The relay applies it to each request, so it holds however the command came by its key."""
        upstream = next(each for each in self._address.upstreams if each.name == name)
        path, mark, query = target.partition("?")
        sdk = ANTHROPIC if "/messages" in path or "anthropic-version" in headers else OPENAI

        def withholds(carrier: str, key: str) -> bool:
            if not (key and _CARRIES_A_KEY.search(carrier)) or self._may_go(key, upstream, sdk):
                return False
            self.withheld_from[name] = upstream
            return True

        def filtered(parameter: re.Match[str]) -> str:
            is_withheld = withholds(parameter[1], unquote(parameter[2]))
            return f"{parameter[1]}={NO_KEY}" if is_withheld else parameter[0]

        for header, value in list(headers.items()):
            scheme, _, key = value.rpartition(" ") if header.lower() == "authorization" else ("", "", value)
            if withholds(header, key):
                headers[header] = f"{scheme} {NO_KEY}".strip()
        return path + mark + _PARAMETER.sub(filtered, query)

    def news(self) -> list[str]:
        """One line for each upstream from which a key has been withheld since this was last asked."""
        fresh = [each for name, each in self.withheld_from.items() if name not in self._announced]
        self._announced.update(self.withheld_from)
        return [_notice(upstream) for upstream in fresh]

    def _beside(self, upstream: GivenUpstream) -> Iterator[str]:
        """The keys that stand beside its URL in the command's settings."""
        return (each.key for each in self._mentions if each.key and _leads_to(each, upstream))

    def _may_go(self, key: str, upstream: GivenUpstream, sdk: Sdk) -> bool:
        environment = self._environment
        if key in (NO_KEY, self.own_key(upstream, sdk)):
            return True
        variables = (sdk.key_variable, ANTHROPIC_TOKEN) if sdk is ANTHROPIC else (sdk.key_variable,)
        is_exported, exported_url = key in map(environment.get, variables), sdk.configured(environment)
        beside = [_leads_to(each, upstream) for each in self._mentions if each.key == key]
        beside += [upstream.serves(exported_url)] if is_exported and exported_url else []
        if beside:
            return any(beside)
        named = [_leads_to(each, upstream) for each in self._mentions if _may_use(each, sdk, is_exported)]
        named += [upstream.serves(exported_url)] if exported_url else []
        if not all(named):
            return False
        if key.startswith(ISSUED_BY_A_PROVIDER):
            stands_in = is_exported and upstream.name == sdk.name
            return bool(exported_url) or stands_in or upstream.serves(sdk.makers_url)
        return bool(named) or upstream == self._address.upstream_for(sdk)


def _leads_to(mention: Mention, upstream: GivenUpstream) -> bool:
    return upstream.serves(mention.url) or upstream.serves(ANTHROPIC.upstream_of(mention.url))


def _may_use(mention: Mention, sdk: Sdk, is_exported: bool) -> bool:
    """Whether a key of this SDK's that stands beside no base URL could be meant for this one."""
    if mention.prefix:
        return mention.prefix == f"{sdk.name}_"
    return not is_exported or (not mention.key and bool(re.search(f'(?i){sdk.name}[_"]', mention.source)))


def _notice(upstream: GivenUpstream) -> str:
    remedy = "give it as --upstream NAME=URL and set NAME_API_KEY"
    if upstream.is_named and upstream.name not in (OPENAI.name, ANTHROPIC.name):
        remedy = f"set {upstream.key_variable()}"
    return (
        f"a key that may be another provider's is withheld, and not sent to the upstream {upstream.name}; "
        f"if that needs a key, {remedy}"
    )
