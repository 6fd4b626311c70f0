"""Whether `run` may open a tunnel's TLS. Where that could fail a call, the tunnel stays unread."""

import asyncio
from typing import NamedTuple

from yarl import URL

from agenthint_proxy.config.keys import MAX_UPSTREAMS, Limits
from agenthint_proxy.net.failures import Failed
from agenthint_proxy.net.forwarding import Forwarding
from agenthint_proxy.net.tasks import cancel
from agenthint_proxy.relay.probing import Prober

DISTRUSTED = "a client did not accept the certificate of this run"
OWN_CAS = "its library may not trust the CA of this run; `requests` does once REQUESTS_CA_BUNDLE is set"
ASKS_FOR_A_CERTIFICATE = "it asks for a client certificate, which only the command could show"
NO_CERTIFICATE = "no certificate could be made for it, or SSL_CERT_FILE cannot be read"
NOT_A_MODEL_HOST = "it is not known as a model host"
TOOLS_WITH_OWN_CAS = ("git/", "Wget/")  # built with GnuTLS, they do not read SSL_CERT_FILE


class Destination(NamedTuple):
    origin: URL
    proxy: URL | None


class Client(NamedTuple):
    """What a CONNECT shows of the library that sent it."""

    header_names: tuple[str, ...]
    user_agent: str


class Interception:
    def __init__(self, forwarding: Forwarding, limits: Limits) -> None:
        self._forwarding, self._limits, self._prober = forwarding, limits, Prober()
        self.unread: dict[str, str] = {}
        """By host and port, why some of what went there was not read."""
        self.trusting: set[tuple[URL, object]] = set()
        """The origins and clients for which a request has come through our TLS."""
        self._distrusting: set[tuple[URL, Client]] = set()
        self._handshakes: dict[Destination, asyncio.Task[bool]] = {}

    async def close(self) -> None:
        await cancel(*self._handshakes.values())

    def would_trust_us(self, client: Client, origin: URL) -> bool:
        if client.user_agent.startswith(TOOLS_WITH_OWN_CAS) or (origin, client) in self._distrusting:
            return False
        if client.header_names in self._forwarding.with_own_cas:
            self.note_unread(origin, OWN_CAS)
            return False
        return True

    def note_distrust(self, client: Client, origin: URL) -> None:
        """It is tunnelled from now on, so that its next try succeeds."""
        self._distrusting.add((origin, client))
        self.note_unread(origin, DISTRUSTED)

    async def can_read(self, to: Destination) -> bool:
        """Only where our own handshake succeeds. Elsewhere the command may know of a CA that we do not."""
        if to not in self._handshakes:
            self._handshakes[to] = asyncio.create_task(self._shake_hands(to))
        return await asyncio.shield(self._handshakes[to])

    async def _shake_hands(self, to: Destination) -> bool:
        try:
            if self._forwarding.certify:
                self._forwarding.certify(to.origin.raw_host or "")
            is_asked = await self._prober.is_asked_for_a_certificate(*to, self._limits)
        except (OSError, ValueError):
            self.note_unread(to.origin, NO_CERTIFICATE)
            return False
        except Failed as failed:
            if failed.failure.code == "tls_error":
                self.note_unread(to.origin, failed.failure.cause)
            del self._handshakes[to]  # it may go better next time
            return False
        if is_asked and to.origin.host not in self._forwarding.public_hosts:
            self.note_unread(to.origin, ASKS_FOR_A_CERTIFICATE)
            return False
        return True

    def note_unread(self, origin: URL, reason: str) -> None:
        if reason != NOT_A_MODEL_HOST or len(self.unread) < MAX_UPSTREAMS:
            self.unread[f"{origin.host_subcomponent}:{origin.port}"] = reason
