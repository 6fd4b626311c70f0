"""The upstream's side of an exchange: find a connection, send the request, and follow the reply."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from agenthint_proxy.apis.sizes import LARGE_BYTES
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.net import failures
from agenthint_proxy.net.failures import Failed, Failure
from agenthint_proxy.net.proxies import is_loopback
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.relay.connection import UpstreamConnection
from agenthint_proxy.relay.dialer import Dialer
from agenthint_proxy.relay.download import Download
from agenthint_proxy.relay.headers import as_chunk, encode_head, last_chunk
from agenthint_proxy.relay.pool import Pool
from agenthint_proxy.relay.reply_parser import ReplyParser
from agenthint_proxy.relay.upload import Upload

SMALL_BODY_BYTES = 64 * KIB
ONE_WRITE_BYTES = 256 * KIB  # up to here, joining the head to the body costs less than a second write
IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
IN_A_CONTAINER = "in a container, localhost is the container and the host is host.docker.internal"
WITH_BODY = frozenset({"POST", "PUT", "PATCH"})


class UpstreamClient:
    def __init__(self, url: URL, proxy: URL | None, limits: Limits) -> None:
        self._url, self._limits = url, limits
        self._dialer, self._pool = Dialer(url, proxy, limits), Pool(limits.upstream_keep_alive_ms / 1000)
        self._origin = str(url.origin()) if self._dialer.asks_proxy else ""
        self._own_headers = {"Host": url.host_port_subcomponent or ""}
        if self._dialer.asks_proxy:
            self._own_headers |= self._dialer.proxy_headers

    def close(self) -> None:
        self._pool.close()

    async def relay(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        upload: Upload,
        download: Download,
    ) -> web.StreamResponse:
        """Returns when `download` has passed the whole reply on. Raises Failed, or what `download` raises."""
        head = self._head(method, url, headers, upload)
        reply = ReplyParser(self._limits, head_only=method == "HEAD")
        if connection := self._pool.take():
            connection.expect(reply)
            # The upstream may just have closed it. Only what is harmless to repeat gets a second try.
            if method not in IDEMPOTENT or not upload.is_whole or len(upload.buffered) > SMALL_BODY_BYTES:
                return await self._relay_on(connection, head, upload, download)
            body = upload.buffered
            try:
                return await self._relay_on(connection, head, upload, download)
            except Failed as failed:
                if failed.failure != failures.DISCONNECTED or not reply.is_untouched:
                    raise
            upload.buffered, reply = body, ReplyParser(self._limits, head_only=method == "HEAD")
        return await self._relay_on(await self._dialer.connect(reply), head, upload, download)

    def _head(self, method: str, url: URL, headers: CIMultiDict[str], upload: Upload) -> bytes:
        """The framing is our own, so that no header of the client's can be at odds with it."""
        was_announced = headers.popall("Content-Length", None)
        if upload.length is None:
            headers["Transfer-Encoding"] = "chunked"
        elif upload.length or was_announced or method in WITH_BODY:
            headers["Content-Length"] = str(upload.length)
        first_line = f"{method} {self._origin}{url.raw_path_qs} HTTP/1.1"
        ours = self._own_headers
        if "Host" in headers:  # kept where the client has chosen the destination
            ours = ours | {"Host": headers.pop("Host")}
        return encode_head(first_line, [*ours.items(), *headers.items()])

    async def _relay_on(
        self,
        connection: UpstreamConnection,
        head: bytes,
        upload: Upload,
        download: Download,
    ) -> web.StreamResponse:
        def sent() -> None:
            upload.release()
            connection.request_sent()

        sending = None
        try:
            if self._limits.upstream_idle_ms:
                connection.watch_silence(self._limits.upstream_idle_ms / 1000)
            # A reply may come at any time, so whatever has to wait is left to a task of its own.
            if not upload.is_whole or len(upload.buffered) > LARGE_BYTES:
                connection.write(head)
                sending = asyncio.create_task(_send_in_pieces(connection, upload, sent))
            else:
                _write_whole(connection, head, upload.buffered)
                connection.when_drained(sent)
            return await download.run(connection)
        finally:
            if sending:
                sending.cancel()
            self._pool.give_back(connection)

    def cause_of(self, failure: Failure) -> str:
        if failure.code == "connect_error" and is_loopback(self._url.host or ""):
            return f"{failure.cause}; {IN_A_CONTAINER}"
        return failure.cause

    def refusal_for(self, failure: Failure) -> Refusal:
        if failure == failures.OUT_OF_FILES:
            return Refusal(503, *failure)
        status = 504 if failure in (failures.CONNECT_TIMEOUT, failures.SILENT) else 502
        message = f"upstream {self._url.origin()}: {self.cause_of(failure)}"
        return Refusal(status, f"upstream_{failure.code}", message)


def _write_whole(connection: UpstreamConnection, head: bytes, body: bytes) -> None:
    for part in (head + body,) if len(body) <= ONE_WRITE_BYTES else (head, body):
        connection.write(part)


async def _send_in_pieces(connection: UpstreamConnection, upload: Upload, sent: Callable[[], None]) -> None:
    is_chunked = upload.length is None
    try:
        async for piece in upload.pieces():
            connection.write(as_chunk(piece) if is_chunked else piece)
            del piece
            await connection.drain()
    except (Refusal, OSError):  # the client's side, and `upload.refusal` says why
        connection.fail(failures.DISCONNECTED)
        return
    if is_chunked:
        connection.write(last_chunk())
    connection.when_drained(sent)
