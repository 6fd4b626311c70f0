"""Who may talk to the proxy. A web page in the user's browser must not."""

import base64
import hmac
import ipaddress
import os
import re
from functools import lru_cache

from aiohttp import web

from agenthint_proxy.config.environment import CONTROL_TOKEN, control_token
from agenthint_proxy.net.proxies import is_loopback
from agenthint_proxy.net.refusal import Refusal

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]{1,254}))(?::\d*)?", re.ASCII)

# No outside DNS answers for these: a name without dots, the reserved domains of RFC 6761, RFC 8375 and
# ICANN, and Kubernetes services. SERVICE.NAMESPACE is not among them, as a namespace may be called "dev"
# or "app", and nor is the rest of .local, for which any machine on the network may answer.
_PRIVATE_NAME = re.compile(
    r"[^.]+|(localhost|.+\.(localhost|internal|home\.arpa|cluster\.local|[^.]+\.svc))\.?"
)
# A reverse proxy or a service mesh connects from loopback, on behalf of someone else.
_FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="any name, and the control token as password"'}


@lru_cache(maxsize=64)
def _host_is_safe(header: str, allowed: frozenset[str]) -> bool:
    if not (parts := _HOST.fullmatch(header.lower())):
        return False
    name = parts[1] or parts[2]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return bool(parts[2] and (_PRIVATE_NAME.fullmatch(name) or name.removesuffix(".") in allowed))
    return True


class Access:
    def __init__(self, allowed_hosts: list[str]) -> None:
        self._token = os.fsencode(control_token())
        self.allow(allowed_hosts)

    def allow(self, hosts: list[str]) -> None:
        self._allowed = frozenset(host.lower().removesuffix(".") for host in hosts)

    @property
    def is_guarded(self) -> bool:
        return bool(self._token)

    def check_host(self, request: web.BaseRequest) -> None:
        """DNS rebinding needs a name that the attacker's own DNS answers for."""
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
        if self._token:
            if not self._carries_token(request, "bearer", "basic"):
                message = f"set {CONTROL_TOKEN} to the proxy's token, or send it as Authorization: Bearer"
                raise Refusal(401, "token_required", message, _CHALLENGE)
        elif not is_loopback(request.remote or "") or any(
            name in request.headers for name in _FORWARDING_HEADERS
        ):
            message = (
                "a request from another machine or container, or through another proxy, needs"
                f" {CONTROL_TOKEN}; this proxy was started without that variable"
            )
            raise Refusal(401, "token_required", message, _CHALLENGE)

    def check_relayed(self, request: web.BaseRequest) -> None:
        """A browser that was given the token sends it with every request to us, even for /favicon.ico."""
        if self._token and self._carries_token(request, "basic"):
            raise Refusal(403, "control_token_not_relayed", "the control token is not sent to the upstream")

    def _carries_token(self, request: web.BaseRequest, *schemes: str) -> bool:
        """A browser cannot send a bearer token, so the token is also taken as a Basic password."""
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() not in schemes:
            return False
        offered = os.fsencode(credentials.strip())
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        return hmac.compare_digest(offered, self._token)
