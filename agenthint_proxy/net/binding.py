"""Taking an address to listen on."""

import contextlib
import errno
import socket
from collections.abc import Iterator

from agenthint_proxy.config.errors import ConfigError
from agenthint_proxy.net.failures import in_words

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
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(
                f"port {port} is already in use on {host}; choose another with --port"
            ) from None
        cause = in_words(error) or "no such address"
        raise ConfigError(f"cannot listen on {host} port {port}: {cause}") from None
