"""HTTP as bytes, for what no server would send. h11, which shares no code with the proxy, reads it."""

import asyncio
import contextlib
import re
import socket
import struct
from dataclasses import dataclass, field

import h11

OF_ONE_CONNECTION = (b"connection", b"keep-alive", b"transfer-encoding", b"x-agent-session")
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@dataclass
class Seen:
    """What a client makes of a reply."""

    status: int | None = None
    reason: bytes = b""
    headers: list = field(default_factory=list)
    body: bytes = b""
    trailers: list = field(default_factory=list)
    is_whole: bool = False
    surplus: bytes = b""


class Reading:
    def __init__(self, method="GET"):
        self.seen, self.is_over = Seen(), False
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=1 << 24)
        self._h11.send(h11.Request(method=method, target="/", headers=[("Host", "localhost")]))
        self._h11.send(h11.EndOfMessage())

    def feed(self, data):
        """No bytes stand for a clean close."""
        seen = self.seen
        self._h11.receive_data(data)
        try:
            while (event := self._h11.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response):
                    seen.status, seen.reason = event.status_code, event.reason
                    seen.headers = [
                        f for f in event.headers.raw_items() if f[0].lower() not in OF_ONE_CONNECTION
                    ]
                elif isinstance(event, h11.Data):
                    seen.body += event.data
                elif isinstance(event, h11.EndOfMessage):
                    seen.trailers, seen.surplus = event.headers.raw_items(), self._h11.trailing_data[0]
                    seen.is_whole = self.is_over = True
                    return
        except h11.RemoteProtocolError:
            self.is_over = True


async def ask(port, request):
    """On a bare socket, since a stream would drop what came before a reset."""
    loop, reading = asyncio.get_running_loop(), Reading(request.split()[0].decode())
    with socket.create_connection(("127.0.0.1", port)) as client, contextlib.suppress(ConnectionResetError):
        client.setblocking(False)
        await loop.sock_sendall(client, request)
        while not reading.is_over:
            reading.feed(await loop.sock_recv(client, 1 << 16))
    return reading.seen


async def read_request(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
    return head + await reader.readexactly(int(length[1]) if length else 0)


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()
