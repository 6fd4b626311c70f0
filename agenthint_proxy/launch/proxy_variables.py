"""The variables that lead a command's connections to `run`, and from there to where they would have gone."""

import contextlib
import sys
from collections.abc import Mapping

from yarl import URL

from agenthint_proxy.launch.base import Launcher
from agenthint_proxy.launch.survey import Survey
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.proxies import exemptions, exempts, in_either_case, proxy_url

PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")


def goes_round_us(launcher: Launcher, survey: Survey, environ: Mapping[str, str]) -> bool:
    """Whether it has a proxy that we cannot stand in for."""
    # ALL_PROXY has no say where both schemes have their own variable, or the agent does not read it.
    is_covered = in_either_case("http_proxy", environ) and in_either_case("https_proxy", environ)
    deciding = PROXY_VARIABLES if launcher.reads_all_proxy and not is_covered else PROXY_VARIABLES[:4]
    return survey.names_a_proxy or any(_is_foreign(environ.get(name)) for name in deciding)


def standing_in(
    launcher: Launcher, survey: Survey, environ: Mapping[str, str], forwarding: Forwarding, us: URL
) -> dict[str, str]:
    """We stand in for each proxy that is set. A variable is added only where it hides none."""
    standing_for = {name: environ[name] for name in PROXY_VARIABLES if environ.get(name)}
    are_set = {name.upper() for name in standing_for}
    would_hide = survey.names_a_proxy and not launcher.settings_beat_variables
    would_hide |= launcher.reads_all_proxy and ("ALL_PROXY" in are_set or survey.names_all_proxy)
    would_hide |= launcher.asks_the_system and not are_set and _system_has_a_proxy()
    if "HTTP_PROXY" in are_set:  # some use it for https too, if that has no variable
        are_set.add("HTTPS_PROXY")
    if not would_hide:
        standing_for |= {name: "" for name in launcher.proxy_variables if name.upper() not in are_set}
    return {
        name: way_in(forwarding, us, name, proxy_url(proxy) if proxy else None)
        for name, proxy in standing_for.items()
        if not _is_foreign(proxy)
    }


def way_in(forwarding: Forwarding, us: URL, user: str, onward: URL | None) -> str:
    forwarding.onward[user] = onward
    return str(us.with_user(user).with_password(forwarding.password))


def without_exempt_model_hosts(environ: Mapping[str, str], forwarding: Forwarding) -> dict[str, str]:
    """An entry such as `localhost` would lead a local model's calls round us. We honour it on the way out."""
    variables = {}
    for name in filter(environ.get, NO_PROXY_VARIABLES):
        entries = exemptions(environ[name])
        taken = [
            each for each in entries if any(exempts(each, origin) for origin in forwarding.model_origins)
        ]
        if taken:
            forwarding.exempt += taken
            variables[name] = ",".join(each for each in entries if each not in taken)
    return variables


def with_us_exempt(survey: Survey, environ: Mapping[str, str], us: URL) -> dict[str, str]:
    """Or the command's own proxy would be sent the calls that are meant for us, with their keys."""
    listed = ",".join([in_either_case("no_proxy", environ), *survey.no_proxy, us.host or ""])
    return dict.fromkeys(NO_PROXY_VARIABLES, ",".join(exemptions(listed)))


def _is_foreign(proxy: str | None) -> bool:
    """One that we cannot lead on to, such as SOCKS."""
    with contextlib.suppress(ValueError):
        return bool(proxy) and not proxy_url(proxy or "")
    return True


def _system_has_a_proxy() -> bool:
    if sys.platform not in ("darwin", "win32"):
        return False
    import urllib.request

    return "https" in urllib.request.getproxies()
