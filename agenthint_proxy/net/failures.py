"""Why a server gave no answer, in our own words. An exception's own text may hold the URL."""

import errno
import os
import socket
import ssl
from typing import NamedTuple


class Failure(NamedTuple):
    code: str
    cause: str


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


OUT_OF_FILES = Failure(
    "out_of_files", "out of open files, of which each call takes two; raise the limit (ulimit -n)"
)
UNKNOWN_NAME = Failure("dns_error", "its name was not found in DNS")
CONNECT_TIMEOUT = Failure("connect_timeout", "the connection timed out")
PROXY_UNREACHABLE = Failure("proxy_unreachable", "the proxy in HTTP(S)_PROXY cannot be reached")
NO_HANDSHAKE = Failure("tls_error", "the TLS handshake failed; check that it speaks https")
SILENT = Failure("timeout", "it sent nothing in the time allowed")
BAD_REPLY = Failure("bad_reply", "its reply is not valid HTTP, or has headers past the limit")
DISCONNECTED = Failure("disconnected", "it closed the connection without a reply")


def is_out_of_files(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def proxy_refused(status: int) -> Failure:
    return Failure("proxy_refused", f"the proxy in HTTP(S)_PROXY answered {status}")


def at_proxy(failure: Failure) -> Failure:
    return Failure(failure.code, f"at the proxy in HTTP(S)_PROXY, {failure.cause}")


def of_handshake(error: BaseException) -> Failure:
    if not isinstance(error, ssl.CertificateError):
        return NO_HANDSHAKE
    detail = getattr(error, "verify_message", None) or "not trusted"
    return Failure("tls_error", f"its TLS certificate was refused ({detail}); SSL_CERT_FILE adds a CA")


def of_connecting(error: BaseException) -> Failure:
    if isinstance(error, socket.gaierror | UnicodeError):
        return UNKNOWN_NAME
    return Failure("connect_error", f"cannot connect ({in_words(error) or 'no address took the connection'})")


def in_words(error: BaseException) -> str | None:
    """The system's own, for the error's number."""
    number = getattr(error, "errno", None) or 0
    return os.strerror(number).lower() if number in errno.errorcode else None
