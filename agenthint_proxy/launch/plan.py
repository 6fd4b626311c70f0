"""Everything that `run` settles before its command starts: the arguments, the variables, and what is read."""

import contextlib
import glob
import ssl
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import certifi
from yarl import URL

from agenthint_proxy.config.environment import CONTROL_URL
from agenthint_proxy.launch import codex, launcher_for, sdk
from agenthint_proxy.launch.address import ProxyAddress
from agenthint_proxy.launch.base import Command, Launch, Launcher
from agenthint_proxy.launch.certificates import Authority
from agenthint_proxy.launch.hook_commands import HOOKS_PATH
from agenthint_proxy.launch.keys import KeyRule
from agenthint_proxy.launch.model_hosts import MODEL_HOSTS
from agenthint_proxy.launch.survey import Survey, origins_of
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.proxies import OTHER_CA_VARIABLES, exemptions, exempts, in_either_case, proxy_url

PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")
DIRECT = "AGENTHINT_FORWARD_PROXY"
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
    launcher, own = launcher_for(command.program), command.environment
    survey = Survey(launcher.settings_files, command.arguments, own)
    keys = KeyRule(address, survey.mentions, own)
    named = [host if "://" in host else f"https://{host}" for host in (*MODEL_HOSTS, *command.model_hosts)]
    origins = survey.origins | set(origins_of([*named, *(each.url for each in address.upstreams)]))
    forwarding, notices = (
        Forwarding(model_origins=origins, filter_keys=keys.filter),
        list[str](),
    )
    if not own.get(CLIENT_CERTIFICATE) and not survey.has(CLIENT_CERTIFICATE):
        forwarding.public_hosts = MODEL_HOSTS
    # Our SSL_CERT_FILE would keep the program from setting its own, or be replaced by it.
    names_its_cas = launcher is sdk.LAUNCHER and survey.names_its_cas
    if names_its_cas:
        forwarding.model_origins = {origin for origin in origins if origin.scheme == "http"}
        notices.append("it sets SSL_CERT_FILE itself, so its https calls get no hint")

    variables = _proxy_variables(launcher, survey, own, forwarding, URL(address.url))
    has_own_proxy = survey.names_a_proxy or any(
        _is_foreign(own.get(name)) for name in _deciding(launcher, own)
    )
    if has_own_proxy and address.upstreams:
        # Or that proxy would be sent the calls that are meant for us, with their keys.
        listed = ",".join([in_either_case("no_proxy", own), *survey.no_proxy, URL(address.url).host or ""])
        variables |= dict.fromkeys(NO_PROXY_VARIABLES, ",".join(exemptions(listed)))
    elif has_own_proxy:
        notices.append("it has a proxy in its settings, or a SOCKS proxy. Calls that go that way get no hint")
    else:
        variables |= _without_exempt_model_hosts(own, forwarding)
    for_tools = {
        name: own.get(name, "") for name in variables if name in NO_PROXY_VARIABLES or not own.get(name)
    }

    wants_hooks = launcher.hooks_by_default if command.hooks is None else command.hooks
    with_hooks = wants_hooks and not survey.has(HOOKS_PATH)  # `setup` has given it those already
    if has_own_proxy and not address.upstreams and launcher.plugin:
        with_hooks = False  # a plug-in's events would go to that proxy
    overlay = launcher.overlay(Launch(command, address, survey, keys, folder, with_hooks, for_tools))
    if not names_its_cas:
        variables |= _trust_variables(own, forwarding, folder)
    if "REQUESTS_CA_BUNDLE" not in variables and "CURL_CA_BUNDLE" not in variables:
        forwarding.with_own_cas += PYTHON_CONNECTS
    if launcher is not codex.LAUNCHER:
        forwarding.with_own_cas += REQWEST_CONNECTS
    variables |= {CONTROL_URL: address.url, DIRECT: _way_in(forwarding, URL(address.url), "direct", None)}
    return Plan(
        (command.program, *overlay.arguments),
        {**own, **variables, **overlay.variables},
        [*overlay.notices, *notices, *keys.news()],
        forwarding,
        keys,
    )


def _is_foreign(proxy: str | None) -> bool:
    """One that we cannot lead on to, such as SOCKS."""
    with contextlib.suppress(ValueError):
        return bool(proxy) and not proxy_url(proxy or "")
    return True


def _deciding(launcher: Launcher, own: Mapping[str, str]) -> tuple[str, ...]:
    """ALL_PROXY has no say where both schemes have their own variable, or the agent does not read it."""
    is_covered = in_either_case("http_proxy", own) and in_either_case("https_proxy", own)
    return PROXY_VARIABLES if launcher.reads_all_proxy and not is_covered else PROXY_VARIABLES[:4]


def _system_has_a_proxy() -> bool:
    if sys.platform not in ("darwin", "win32"):
        return False
    import urllib.request

    return "https" in urllib.request.getproxies()


def _proxy_variables(
    launcher: Launcher, survey: Survey, own: Mapping[str, str], forwarding: Forwarding, us: URL
) -> dict[str, str]:
    """We stand in for each proxy that is set. A variable is added only where it hides none."""
    standing_for = {name: own[name] for name in PROXY_VARIABLES if own.get(name)}
    are_set = {name.upper() for name in standing_for}
    would_hide = survey.names_a_proxy and not launcher.settings_beat_variables
    would_hide |= launcher.reads_all_proxy and ("ALL_PROXY" in are_set or survey.names_all_proxy)
    would_hide |= launcher.asks_the_system and not are_set and _system_has_a_proxy()
    if "HTTP_PROXY" in are_set:  # some use it for https too, if that has no variable
        are_set.add("HTTPS_PROXY")
    if not would_hide:
        standing_for |= {name: "" for name in launcher.proxy_variables if name.upper() not in are_set}
    return {
        name: _way_in(forwarding, us, name, proxy_url(proxy) if proxy else None)
        for name, proxy in standing_for.items()
        if not _is_foreign(proxy)
    }


def _way_in(forwarding: Forwarding, us: URL, user: str, onward: URL | None) -> str:
    forwarding.onward[user] = onward
    return str(us.with_user(user).with_password(forwarding.password))


def _without_exempt_model_hosts(own: Mapping[str, str], forwarding: Forwarding) -> dict[str, str]:
    """An entry such as `localhost` would lead a local model's calls round us. We honour it on the way out."""
    variables = {}
    for name in filter(own.get, NO_PROXY_VARIABLES):
        entries = exemptions(own[name])
        taken = [
            each for each in entries if any(exempts(each, origin) for origin in forwarding.model_origins)
        ]
        if taken:
            forwarding.exempt += taken
            variables[name] = ",".join(each for each in entries if each not in taken)
    return variables


def _trust_variables(own: Mapping[str, str], forwarding: Forwarding, folder: Path) -> dict[str, str]:
    """Each bundle is what the command trusted before, with the CA of this run after it."""
    authority = Authority()
    forwarding.certify = authority.context_for
    usual = [ssl.get_default_verify_paths().cafile or "", certifi.where()]
    if own.get("SSL_CERT_DIR"):  # httpx passes it over once the file is set
        usual += glob.glob(f"{glob.escape(own['SSL_CERT_DIR'])}/*.[0-9]")
    # One that is not set is left so, as it would override a CA in the settings of pip or git.
    bundles = {"SSL_CERT_FILE": usual, "NODE_EXTRA_CA_CERTS": []} | {
        name: [own[name]]
        for name in ("SSL_CERT_FILE", "NIX_SSL_CERT_FILE", "DENO_CERT", *OTHER_CA_VARIABLES)
        if own.get(name)
    }
    variables = {}
    for name, files in bundles.items():
        bundle = folder / f"{name.lower()}.pem"
        bundle.write_bytes(b"\n".join([*map(_content, files), authority.pem]))
        variables[name] = str(bundle)
    return variables


def _content(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(file).read_bytes()
    return b""
