"""The variables that name a proxy or a CA. aiohttp's `trust_env` would also read ~/.netrc."""

import contextlib
import ipaddress
import os
import re
from collections.abc import Mapping

from yarl import URL

OTHER_CA_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
"""Where agents are told of a private CA, besides SSL_CERT_FILE. We call the provider in their place."""


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def in_either_case(name: str, environment: Mapping[str, str]) -> str:
    return environment.get(name.lower(), environment.get(name.upper(), ""))


def proxy_url(value: str) -> URL:
    """Raises ValueError for all but an HTTP proxy."""
    url = URL(value if "://" in value else f"http://{value}")
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("not the URL of an HTTP proxy")
    return url


def proxy_for(url: URL) -> URL | None:
    """The one that this process is to use. Raises ValueError."""
    named = in_either_case(f"{url.scheme}_proxy", os.environ) or in_either_case("all_proxy", os.environ)
    if not named or is_loopback(url.host or ""):
        return None
    exempt = exemptions(in_either_case("no_proxy", os.environ))
    return None if any(exempts(entry, url) for entry in exempt) else proxy_url(named)


def exemptions(no_proxy: str) -> list[str]:
    return re.findall(r"[^,\s]+", no_proxy)


def exempts(entry: str, url: URL) -> bool:
    """An entry is `*`, an address, a range, or a name with all below it. A port may follow."""
    host = (url.raw_host or "").rstrip(".")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.lower().removesuffix(f":{url.port}").lstrip("*").strip(".[]")
    return entry == "*" or f".{host}".endswith(f".{name}")
