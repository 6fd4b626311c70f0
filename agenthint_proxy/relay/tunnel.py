"""Joins two connections, and reads nothing of what passes."""

import asyncio
import contextlib

from agenthint_proxy.facts.amounts import KIB

COPY_BYTES = 256 * KIB


class TunnelEnd(asyncio.StreamReaderProtocol):
    """It keeps what arrives until the tunnel is joined, as some servers speak first."""

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(COPY_BYTES)
        super().__init__(self.reader)

    def take(self, transport: asyncio.Transport) -> "TunnelEnd":
        transport.set_protocol(self)
        self.connection_made(transport)
        self.writer = asyncio.StreamWriter(transport, self, self.reader, asyncio.get_running_loop())
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if not hasattr(self, "_is_made"):  # the loop calls this for TCP, but not for TLS above it
            self._is_made = True
            super().connection_made(transport)


async def join(one: TunnelEnd, other: TunnelEnd) -> None:
    with contextlib.closing(one.writer), contextlib.closing(other.writer):
        await asyncio.gather(_copy(one, other), _copy(other, one))


async def _copy(source: TunnelEnd, target: TunnelEnd) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # the last is uvloop's, for a closed transport
        while data := await source.reader.read(COPY_BYTES):
            target.writer.write(data)
            await target.writer.drain()
        if target.writer.can_write_eof():
            target.writer.write_eof()
            return
    source.writer.close()
    target.writer.close()
