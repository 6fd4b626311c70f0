"""What `run` has arranged with its command, and so how the forward proxy treats a connection."""

import hmac
import secrets
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from ssl import SSLContext

from yarl import URL

from agenthint_proxy.net.proxies import exempts

KeyFilter = Callable[[str, str, MutableMapping[str, str]], str]
"""Given an upstream's name and a request's target, it takes the keys that must not go out of the headers,
and returns the target without them."""


@dataclass
class Forwarding:
    password: str = field(default_factory=lambda: secrets.token_hex(16))
    onward: dict[str, URL | None] = field(default_factory=dict)
    """By user name, the proxy that the command would have used alone.

    Each variable that points at us has its own user name, so the command's own precedence still decides.
    """
    exempt: list[str] = field(default_factory=list)
    """The entries that were taken out of the command's NO_PROXY, and which we honour in its place."""
    model_origins: set[URL] = field(default_factory=set)
    """A tunnel to any other origin is not read."""
    certify: Callable[[str], SSLContext] | None = None
    """For a host's name, a server context that the command trusts."""
    public_hosts: tuple[str, ...] = ()
    """These serve clients that have no certificate, even if they should ask for one."""
    with_own_cas: list[tuple[str, ...]] = field(default_factory=list)
    """Libraries that have not been told of our CA, each known by the headers of its CONNECT."""
    filter_keys: KeyFilter | None = None

    def admits(self, user: str, password: str) -> bool:
        return user in self.onward and hmac.compare_digest(password.encode(), self.password.encode())

    def proxy_for(self, user: str, url: URL) -> URL | None:
        return None if any(exempts(entry, url) for entry in self.exempt) else self.onward[user]

    def model_origin(self, authority: URL) -> URL | None:
        """CONNECT names no scheme."""
        place = authority.host, authority.port
        return next((origin for origin in self.model_origins if (origin.host, origin.port) == place), None)
