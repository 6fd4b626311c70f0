"""What has arrived on a connection since the event loop last looked."""

import asyncio
import socket


class Peeker(socket.socket):
    """It borrows a transport's socket, and so must not be used once that has closed."""

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        own = transport.get_extra_info("socket")
        super().__init__(own.family, socket.SOCK_STREAM, 0, own.fileno())
        self.setblocking(False)

    def peek(self) -> bytes | None:
        """The next byte, which stays unread. Empty when the other side has gone; None when nothing came."""
        try:
            return self.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def __del__(self) -> None:
        self.detach()  # the transport closes it
