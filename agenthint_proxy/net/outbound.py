"""Outgoing HTTP, for the relay and the reporter: trust and keepalive, and the reporter's client."""

import functools
import os
import socket
import ssl
import sys
from typing import Any

import aiohttp
from yarl import URL

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.net import failures
from agenthint_proxy.net.proxies import OTHER_CA_VARIABLES, proxy_for

BAD_ENVIRONMENT = (
    "SSL_CERT_FILE is not a readable PEM file, or HTTP(S)_PROXY or ALL_PROXY is not the URL of an HTTP proxy"
)
TCP_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


def displayed(url: URL) -> str:
    """Without the user, password and query, any of which may be a key."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def without_credentials(url: URL) -> tuple[URL, str | None]:
    """The URL less its user and password, and the Authorization value that they stand for."""
    if url.user is None and url.password is None:
        return url, None
    return url.with_user(None), aiohttp.encode_basic_auth(url.user or "", url.password or "")


def trust_for(url: URL, proxy: URL | None) -> ssl.SSLContext | None:
    """None when neither of them speaks TLS."""
    if url.scheme != "https" and not (proxy and proxy.scheme == "https"):
        return None
    required = os.environ.get("SSL_CERT_FILE")
    bundles = dict.fromkeys(filter(None, [required, *map(os.environ.get, OTHER_CA_VARIABLES)]))
    return _trust(
        required, tuple((each, os.path.exists(each) and os.path.getmtime(each)) for each in bundles)
    )


@functools.lru_cache(maxsize=1)
def _trust(required: str | None, bundles: tuple[tuple[str, float], ...]) -> ssl.SSLContext:
    """Bundles are slow to load. Each comes with its time of change, so that a reload sees a new one."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    for bundle, _ in bundles:
        try:
            context.load_verify_locations(bundle)
        except OSError:
            if bundle == required:  # the others were set for another program, which is the one to complain
                raise
    if sys.platform in ("darwin", "win32"):
        return context  # it asks the operating system about each certificate
    # Elsewhere truststore finds the system's bundle, and loads it again for every connection.
    return plain_context(context)


def plain_context(context: ssl.SSLContext) -> ssl.SSLContext:
    """The one inside truststore's, which it fills as it prepares a connection. That one is never made."""
    return context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context


def socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A NAT forgets a connection that is silent through a long spell of reasoning."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in TCP_KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


def client_for(url: URL, limits: Limits, **options: Any) -> aiohttp.ClientSession:
    """A client that adds, keeps and decodes nothing."""
    proxy = proxy_for(url)
    connector = aiohttp.TCPConnector(
        limit=0,
        # Servers such as uvicorn drop an idle connection after 5 s, and a POST is never sent twice.
        keepalive_timeout=limits.upstream_keep_alive_ms / 1000,
        socket_factory=socket_with_keepalive,
        ssl=trust_for(url, proxy) or True,
    )
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        max_line_size=limits.max_header_bytes,
        max_field_size=limits.max_header_bytes,
        max_headers=limits.max_headers,
        **options,
    )


def explain(error: BaseException) -> failures.Failure:
    """An error of that client, in our own words."""
    if failures.is_out_of_files(error):
        return failures.OUT_OF_FILES
    if isinstance(error, TimeoutError):
        return (
            failures.CONNECT_TIMEOUT if isinstance(error, aiohttp.ConnectionTimeoutError) else failures.SILENT
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return failures.proxy_refused(error.status)
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return failures.PROXY_UNREACHABLE
    if isinstance(error, aiohttp.ClientSSLError):
        return failures.of_handshake(getattr(error, "certificate_error", error))
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return failures.UNKNOWN_NAME
    if isinstance(error, aiohttp.ClientConnectorError):
        return failures.of_connecting(error.os_error)
    return failures.BAD_REPLY if isinstance(error, aiohttp.ClientResponseError) else failures.DISCONNECTED
