"""Taking an address to listen on."""

import contextlib
import errno
import os
import socket
from collections.abc import Iterator

from yarl import URL

from agenthint_proxy.config.environment import reachable
from agenthint_proxy.config.loading import ConfigError

BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    """Connections wait in its backlog until a listener takes it over. Raises ConfigError."""
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with explaining_bind_errors(host, port):
        return socket.create_server((host, port), family=family, backlog=BACKLOG)


def url_of(address: str, port: int) -> str:
    return str(URL.build(scheme="http", host=reachable(address), port=port))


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
