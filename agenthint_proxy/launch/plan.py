"""Everything that `run` settles before its command starts: the arguments, the variables, and what is read."""

from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.launch import codex, launcher_for, proxy_variables, sdk
from agenthint_proxy.launch.address import ProxyAddress
from agenthint_proxy.launch.base import Command, Launch
from agenthint_proxy.launch.certificates import Authority, trust_variables
from agenthint_proxy.launch.hook_commands import HOOKS_PATH
from agenthint_proxy.launch.key_rule import KeyRule
from agenthint_proxy.launch.model_hosts import MODEL_HOSTS
from agenthint_proxy.launch.proxy_variables import NO_PROXY_VARIABLES
from agenthint_proxy.launch.survey import Survey, origins_of
from agenthint_proxy.net.forwarding import Forwarding

DIRECT_PROXY = "AGENTHINT_FORWARD_PROXY"
"""For our hook in Node: a proxy that leads on to no other. It also marks the processes that point at us."""
CLIENT_CERTIFICATE = "CLAUDE_CODE_CLIENT_CERT"
PYTHON_CONNECTS = [("proxy-authorization",), ("proxy-authorization", "host")]
"""The headers with which `requests`, pip and `urllib` ask for a tunnel. `Host` came with Python 3.12."""
REQWEST_CONNECTS = [("host", "proxy-authorization")]


@dataclass(frozen=True)
class Plan:
    words: tuple[str, ...]
    environment: dict[str, str]
    notices: list[str]
    forwarding: Forwarding
    keys: KeyRule


def plan(command: Command, address: ProxyAddress, folder: Path) -> Plan:
    """Raises CannotConnect, or OSError if `folder` cannot be written."""
    launcher, environ, us = launcher_for(command.program), command.environment, URL(address.url)
    survey = Survey(launcher.settings_files, command.arguments, environ)
    keys = KeyRule(address, survey.mentions, environ)
    named = [host if "://" in host else f"https://{host}" for host in (*MODEL_HOSTS, *command.model_hosts)]
    origins = survey.origins | set(origins_of([*named, *(each.url for each in address.upstreams)]))
    forwarding, notices = Forwarding(model_origins=origins, filter_keys=keys.filter), list[str]()
    if not environ.get(CLIENT_CERTIFICATE) and not survey.has(CLIENT_CERTIFICATE):
        forwarding.public_hosts = MODEL_HOSTS
    # Our SSL_CERT_FILE would keep the program from setting its own, or be replaced by it.
    names_its_cas = launcher is sdk.LAUNCHER and survey.names_its_cas
    if names_its_cas:
        forwarding.model_origins = {origin for origin in origins if origin.scheme == "http"}
        notices.append("it sets SSL_CERT_FILE itself, so its https calls get no hint")

    variables = proxy_variables.standing_in(launcher, survey, environ, forwarding, us)
    has_own_proxy = proxy_variables.goes_round_us(launcher, survey, environ)
    if has_own_proxy and address.upstreams:
        variables |= proxy_variables.with_us_exempt(survey, environ, us)
    elif has_own_proxy:
        notices.append("it has a proxy in its settings, or a SOCKS proxy. Calls that go that way get no hint")
    else:
        variables |= proxy_variables.without_exempt_model_hosts(environ, forwarding)
    for_tools = {
        name: environ.get(name, "")
        for name in variables
        if name in NO_PROXY_VARIABLES or not environ.get(name)
    }

    wants_hooks = launcher.hooks_by_default if command.hooks is None else command.hooks
    with_hooks = wants_hooks and not survey.has(HOOKS_PATH)  # `setup` has given it those already
    if has_own_proxy and not address.upstreams and launcher.plugin:
        with_hooks = False  # a plug-in's events would go to that proxy
    overlay = launcher.overlay(Launch(command, address, survey, keys, folder, with_hooks, for_tools))
    if not names_its_cas:
        authority = Authority()
        forwarding.certify = authority.context_for
        variables |= trust_variables(authority, environ, folder)
    if "REQUESTS_CA_BUNDLE" not in variables and "CURL_CA_BUNDLE" not in variables:
        forwarding.with_own_cas += PYTHON_CONNECTS
    if launcher is not codex.LAUNCHER:
        forwarding.with_own_cas += REQWEST_CONNECTS
    variables |= {
        CONTROL_URL: address.url,
        DIRECT_PROXY: proxy_variables.way_in(forwarding, us, "direct", None),
    }
    return Plan(
        (command.program, *overlay.arguments),
        {**environ, **variables, **overlay.variables},
        [*overlay.notices, *notices, *keys.news()],
        forwarding,
        keys,
    )
