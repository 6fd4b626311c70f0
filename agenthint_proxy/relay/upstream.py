"""The upstream's side of an exchange. The rest of the relay knows nothing of the HTTP client."""

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from agenthint_proxy.config.keys import KIB, Limits
from agenthint_proxy.net import outbound
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.relay.aiohttp_internals import ReplyBody, UploadPayload
from agenthint_proxy.relay.upload import Upload

SMALL_BODY_BYTES = 64 * KIB

_ERRORS = (aiohttp.ClientError, TimeoutError, aiohttp.http.HttpProcessingError)


class UpstreamBrokeOff(Exception):
    """The upstream failed after its reply had begun."""


class UpstreamReply:
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self.status, self.reason, self.headers = reply.status, reply.reason, reply.headers
        self._content, self._body = reply.content, ReplyBody(reply)
        self.has_ended = False
        """The chunk last read was the end of a whole reply."""

    async def read(self, wait: bool = True) -> bytes:
        """All that has arrived. Raises UpstreamBrokeOff."""
        try:
            chunk = await self._body.read(wait)
        except _ERRORS:
            raise UpstreamBrokeOff from None
        if self._content.at_eof():
            self.has_ended = not self._body.ended_by_reset
            if wait and not chunk and not self.has_ended:
                raise UpstreamBrokeOff
        return chunk

    def close(self) -> None:
        """An unfinished reply's connection is closed, which stops the model."""
        self._body.release()


class Upstream:
    def __init__(self, url: URL, limits: Limits) -> None:
        self._url = url
        self._client = outbound.client_for(
            url,
            limits,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(
                connect=limits.connect_timeout_ms / 1000, sock_read=limits.upstream_idle_ms / 1000 or None
            ),
        )

    async def close(self) -> None:
        await self._client.close()

    async def send(self, method: str, url: URL, headers: CIMultiDict[str], upload: Upload) -> UpstreamReply:
        """Returns with the reply's head. Raises Refusal: a 4xx when the client failed, else a 5xx."""
        # Only a POST is never repeated on a stale connection, so other small bodies are kept.
        kept = upload.is_whole and len(upload.held) <= (0 if method == "POST" else SMALL_BODY_BYTES)
        data = (upload.held or None) if kept else UploadPayload(upload)
        try:
            return UpstreamReply(
                await self._client.request(method, url, headers=headers, data=data, allow_redirects=False)
            )
        except _ERRORS as error:
            error.__traceback__ = None  # aiohttp's errors sit in cycles, which would keep these frames
            if refusal := upload.refusal:
                raise Refusal(refusal.status, refusal.code, str(refusal)) from None
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Refusal:
        code, cause = outbound.explain(error)
        if code == outbound.OUT_OF_FILES:
            return Refusal(503, code, cause)
        if code == "connect_error" and outbound.is_loopback(self._url.host or ""):
            cause += "; in a container, localhost is the container and the host is host.docker.internal"
        status = 504 if isinstance(error, TimeoutError) else 502
        return Refusal(status, f"upstream_{code}", f"upstream {self._url.origin()}: {cause}")
