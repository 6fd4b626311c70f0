"""A trial handshake with a provider, before `run` takes the place of the command's own connection to it."""

# ruff: noqa: SLF001

import asyncio
import ssl
import weakref
from typing import Any

from yarl import URL

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.net import outbound
from agenthint_proxy.relay.dialer import Dialer

HANDSHAKE, CERTIFICATE_REQUEST = 22, 13  # RFC 8446


class Prober:
    def __init__(self) -> None:
        self._asked = weakref.WeakSet[ssl.SSLObject]()
        self._watched: list[ssl.SSLContext] = []

    async def is_asked_for_a_certificate(self, origin: URL, proxy: URL | None, limits: Limits) -> bool:
        """Raises Failed if the handshake fails, or OSError if SSL_CERT_FILE is unusable.

        Success says too little: nginx, for one, lets a client without a certificate in, and answers 400.
        """
        trust = outbound.trust_for(origin, proxy)
        assert trust
        context: Any = outbound.plain_context(trust)
        self._watched.append(context)
        context._msg_callback = self._on_message  # `ssl` has no public way to tell
        try:
            tls, tcp = await Dialer(origin, proxy, limits).open(asyncio.Protocol())
        finally:
            self._watched.remove(context)
            if context not in self._watched:  # it would be called for every record of every call
                context._msg_callback = None
        is_asked = tls.get_extra_info("ssl_object") in self._asked
        tcp.close()
        return is_asked

    def _on_message(
        self, connection: ssl.SSLObject, _way: str, _version: int, content: int, kind: int, _data: bytes
    ) -> None:
        if (content, kind) == (HANDSHAKE, CERTIFICATE_REQUEST):
            self._asked.add(connection)
