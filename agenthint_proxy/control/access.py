"""Who may talk to the proxy. A web page in the user's browser must not."""

import base64
import hmac
import ipaddress
import os
import re
from functools import lru_cache

from aiohttp import web

from agenthint_proxy.config.addresses import CONTROL_PATH
from agenthint_proxy.config.environment import CONTROL_TOKEN, EVENTS_TOKEN, READ_TOKEN, stripped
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
CHALLENGE = {"WWW-Authenticate": 'Basic realm="any name, and the read or control token as password"'}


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
        names = (CONTROL_TOKEN, EVENTS_TOKEN, READ_TOKEN)
        self._tokens = {name: os.fsencode(token) for name in names if (token := stripped(name))}
        self.allow(allowed_hosts)

    def allow(self, hosts: list[str]) -> None:
        self._allowed = frozenset(host.lower().removesuffix(".") for host in hosts)

    @property
    def guards_events(self) -> bool:
        return CONTROL_TOKEN in self._tokens or EVENTS_TOKEN in self._tokens

    def check_host(self, request: web.BaseRequest) -> None:
        """DNS rebinding needs a name that the attacker's own DNS answers for."""
        if not _host_is_safe(request.headers.get("Host", "localhost"), self._allowed):
            message = "the Host header names a domain; add it to allowedHosts if it is yours"
            raise Refusal(403, "host_not_allowed", message)

    def check_control(self, request: web.BaseRequest, job: str) -> None:
        """`job` is the variable of the token that is enough for this request."""
        origin, host = request.headers.get("Origin"), request.headers.get("Host")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "foreign_origin", "requests from another origin are refused")
        carried = self._carried(request)
        needed = [name for name in (job, CONTROL_TOKEN) if name in self._tokens]
        if carried & set(needed):
            return
        if carried:
            message = f"this is the token in {min(carried)}, and this request needs {job} or {CONTROL_TOKEN}"
            raise Refusal(403, "token_not_allowed", message)
        if needed:
            problem = "the token is wrong" if _offered(request) else "a token is needed"
            message = (
                f"{problem}; set {' or '.join(needed)} to the proxy's, or send it as Authorization: Bearer"
            )
            raise Refusal(401, "token_required", message, CHALLENGE)
        is_forwarded = any(name in request.headers for name in _FORWARDING_HEADERS)
        if is_forwarded or not is_loopback(request.remote or ""):
            message = (
                f"a request from another machine or container, or through another proxy, needs {job}"
                f" or {CONTROL_TOKEN}; this proxy was started with neither"
            )
            raise Refusal(401, "token_required", message, CHALLENGE)

    def may_only_send_events(self, request: web.BaseRequest) -> bool:
        return self._carried(request) == {EVENTS_TOKEN}

    def check_relayed(self, request: web.BaseRequest) -> None:
        """A browser sends its token even for /favicon.ico, and a hook with a wrong address sends its own.

        Any other bearer token is the upstream's key, even if ours is the same.
        """
        if not (self._tokens and self._carried(request)):
            return
        is_browsers = request.headers["Authorization"].lower().startswith("basic ")
        if is_browsers or f"{CONTROL_PATH}/" in f"{request.path}/":
            raise Refusal(403, "control_token_not_relayed", "the proxy's token is not sent to the upstream")

    def _carried(self, request: web.BaseRequest) -> set[str]:
        """The variables whose token it carries."""
        offered = _offered(request)
        return {name for name, token in self._tokens.items() if hmac.compare_digest(offered, token)}


def _offered(request: web.BaseRequest) -> bytes:
    """A browser cannot send a bearer token, so a token is also taken as a Basic password."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() not in ("bearer", "basic"):
        return b""
    offered = os.fsencode(credentials.strip())
    try:
        return base64.b64decode(offered).partition(b":")[2] if scheme.lower() == "basic" else offered
    except ValueError:
        return b""
