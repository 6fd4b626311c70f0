"""Taking an address to listen on."""

import contextlib
import errno
import os
import socket
from collections.abc import Iterator

from agenthint_proxy.config.errors import ConfigError

BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    """Connections wait in its backlog until a listener takes it over. Raises ConfigError."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with explaining_bind_errors(host, port):
        return socket.create_server((host, port), family=family, backlog=BACKLOG)


@contextlib.contextmanager
def explaining_bind_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise ConfigError(
                f"port {port} is already in use on {host}; choose another with --port"
            ) from None
        cause = os.strerror(number).lower() if number in errno.errorcode else "no such address"
        raise ConfigError(f"cannot listen on {host} port {port}: {cause}") from None
