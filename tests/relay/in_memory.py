"""An upstream's bytes on their way to the client, with no sockets, which makes it quick enough to fuzz."""

import asyncio
import contextlib
from types import SimpleNamespace

from aiohttp import HttpVersion11

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.net.failures import Failed
from agenthint_proxy.relay.connection import UpstreamConnection
from agenthint_proxy.relay.download import Download
from agenthint_proxy.relay.reply_parser import ReplyParser
from tests.support.raw_http import OK, Reading

LIMITS = Limits()
SEEDS = [
    OK + OK,
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 None\r\nConnection: close, x\r\nX: 1\r\n\r\n",
    b"HTTP/1.0 200 OK\nX-Folded: a\n b\nTransfer-Encoding: identity\n\nuntil it closes",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nok\r\n1 \r\n!\r\n0\r\nX: 1\r\n\r\n",
]


async def relayed(reads, method):
    """What the client is sent, and whether the upstream's connection was left fit for another call."""
    written = bytearray()
    transport = SimpleNamespace(write=written.extend, is_closing=lambda: False)
    client = SimpleNamespace(transport=transport, writing_paused=False)
    request = SimpleNamespace(protocol=client, keep_alive=True, version=HttpVersion11)
    upstream = UpstreamConnection(ReplyParser(LIMITS, head_only=method == "HEAD"))
    running = asyncio.create_task(Download(request, str).run(upstream))
    await asyncio.sleep(0)
    for data in reads:
        upstream.data_received(data)
    is_clean = upstream.reply.leaves_connection_clean
    upstream.eof_received()
    with contextlib.suppress(Failed):
        await running
    seen = read(bytes(written), method)
    # h11 refuses these two in a header, directly as well. Anything else of ours it must understand.
    if written and b"\x0b" not in written and b"\x0c" not in written:
        assert (seen.status, seen.is_whole, seen.surplus) == (
            upstream.reply.status or None,
            not running.exception(),
            b"",
        )
    return seen, is_clean


def read(data, method):
    reading = Reading(method)
    for each in (data, b""):
        if not reading.is_over:
            reading.feed(each)
    return reading.seen


async def check_leg(data):
    for method in ("GET", "HEAD"):
        seen, is_clean = await relayed([data], method)
        assert (await relayed([data[at : at + 1] for at in range(len(data))], method))[0] == seen
        if seen.is_whole and (direct := read(data, method)).is_whole:
            assert (seen.status, seen.body) == (direct.status, direct.body)
            assert not (is_clean and direct.surplus.strip(b"\r\n"))
