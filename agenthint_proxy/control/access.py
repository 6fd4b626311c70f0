"""Who may talk to the proxy. A web page in the user's browser must not."""

import base64
import hmac
import ipaddress
import os
import re
from functools import lru_cache

from aiohttp import web

from agenthint_proxy.config.environment import CONTROL_TOKEN
from agenthint_proxy.net.outbound import is_loopback
from agenthint_proxy.net.refusal import Refusal

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d*)?", re.ASCII)


@lru_cache(maxsize=64)
def _host_is_safe(header: str, allowed: frozenset[str]) -> bool:
    if not (parts := _HOST.fullmatch(header.lower())):
        return False
    name = parts[1] or parts[2]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return bool(parts[2]) and ("." not in name or name.removesuffix(".") in allowed)
    return True


class Access:
    def __init__(self, allowed_hosts: list[str]) -> None:
        self._allowed = frozenset(host.lower().removesuffix(".") for host in allowed_hosts)
        self._token = os.fsencode(os.environ.get(CONTROL_TOKEN, "").strip())

    def check_host(self, request: web.BaseRequest) -> None:
        """DNS rebinding needs a public name, and a public name has a dot."""
        if not _host_is_safe(request.headers.get("Host", "localhost"), self._allowed):
            raise Refusal(
                403,
                "host_not_allowed",
                "the Host header names a domain; add it to allowedHosts if it is yours",
            )

    def check_control(self, request: web.BaseRequest) -> None:
        origin, host = request.headers.get("Origin"), request.headers.get("Host")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "foreign_origin", "requests from another origin are refused")
        if not is_loopback(request.remote or "") and not self._has_token(request):
            raise Refusal(
                401,
                "token_required",
                f"from another machine or container, send Authorization: Bearer ${CONTROL_TOKEN}"
                + ("" if self._token else "; the proxy was started without that variable"),
                {"WWW-Authenticate": 'Basic realm="any name, and the control token as password"'},
            )

    def _has_token(self, request: web.BaseRequest) -> bool:
        """A browser cannot send a bearer token, so the token is also taken as a Basic password."""
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        offered = os.fsencode(credentials.strip())
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        return bool(self._token) and hmac.compare_digest(offered, self._token)
