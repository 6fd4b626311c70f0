"""A forked process has a copy of every socket, and a connection stays open until the last copy is closed."""

import contextlib
import os
import socket
from collections.abc import Collection


def drop_copies(known: Collection[int], port: int) -> None:
    """In a new child, let go of the descriptors in `known`, and of every socket whose own port is `port`.

    The port also finds a connection that was accepted but not yet known at the moment of the fork.
    Each number stays taken, because an object that owns it may still be collected, and close it.
    """
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # or a look at a socket would make it non-blocking, in the parent too
    with open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor in known or _own_port(descriptor) == port:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)
    socket.setdefaulttimeout(timeout)


def _own_port(descriptor: int) -> int | None:
    with contextlib.suppress(OSError):  # most are no sockets
        borrowed = socket.socket(fileno=descriptor)
        try:
            if borrowed.family in (socket.AF_INET, socket.AF_INET6) and borrowed.type == socket.SOCK_STREAM:
                return int(borrowed.getsockname()[1])
        finally:
            borrowed.detach()
    return None
