"""What has arrived on a connection since the event loop last looked."""

import asyncio
import socket


def peek(transport: asyncio.BaseTransport) -> bytes | None:
    """The next byte, which stays unread. Empty when the other side has gone, and None when nothing came."""
    own = transport.get_extra_info("socket")
    borrowed = socket.socket(own.family, socket.SOCK_STREAM, 0, own.fileno())
    try:
        borrowed.setblocking(False)
        return borrowed.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return None
    except OSError:
        return b""
    finally:
        borrowed.detach()
