"""Outgoing HTTP, for the relay and the reporter: trust, proxies, keepalive, and failures in plain words."""

import errno
import ipaddress
import os
import socket
import ssl
import sys
import urllib.request
from typing import Any

import aiohttp
from yarl import URL

from agenthint_proxy.config.keys import Limits

BAD_ENVIRONMENT = "SSL_CERT_FILE is not a readable PEM file, or HTTP(S)_PROXY is not a URL"
OUT_OF_FILES = "out_of_files"
TCP_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def displayed(url: URL) -> str:
    """Without the user, password and query, any of which may be a key."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def without_credentials(url: URL) -> tuple[URL, str | None]:
    """The URL less its user and password, and the Authorization value that they stand for."""
    if url.user is None and url.password is None:
        return url, None
    return url.with_user(None), aiohttp.encode_basic_auth(url.user or "", url.password or "")


def proxy_for(url: URL) -> URL | None:
    """HTTP(S)_PROXY and NO_PROXY, read here because aiohttp's `trust_env` would also read ~/.netrc."""
    proxies, host = urllib.request.getproxies_environment(), url.host or ""
    named = proxies.get(url.scheme)
    if not named or is_loopback(host):
        return None
    if urllib.request.proxy_bypass_environment(f"{host}:{url.port}", proxies) or _in_networks(host, proxies):  # type: ignore[attr-defined]
        return None
    return URL(named if "://" in named else f"http://{named}")


def _in_networks(host: str, proxies: dict[str, str]) -> bool:
    """NO_PROXY may hold ranges, such as 10.0.0.0/8, which urllib does not know."""
    for entry in proxies.get("no", "").split(","):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
        except ValueError:
            continue
    return False


def _trust() -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if bundle := os.environ.get("SSL_CERT_FILE"):
        context.load_verify_locations(bundle)
    if sys.platform in ("darwin", "win32"):
        return context  # it asks the operating system about each certificate
    # Elsewhere truststore finds the system's bundle, and loads it again for every connection.
    # So it prepares one connection that is never made, and we keep the plain context that it filled.
    return context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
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
    secure = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
    connector = aiohttp.TCPConnector(
        limit=0,
        # Servers such as uvicorn drop an idle connection after 5 s, and a POST is never sent twice.
        keepalive_timeout=limits.upstream_keep_alive_ms / 1000,
        socket_factory=_socket_with_keepalive,
        ssl=_trust() if secure else True,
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


def explain(error: BaseException) -> tuple[str, str]:
    """A code and a cause. The exception's own text is not used: it holds the URL."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return OUT_OF_FILES, "out of open files, of which each call takes two; raise the limit (ulimit -n)"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "connect_timeout", "the connection timed out"
    if isinstance(error, TimeoutError):
        return "timeout", "it sent nothing in the time allowed"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return "proxy_refused", f"the proxy in HTTP(S)_PROXY answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "proxy_unreachable", "the proxy in HTTP(S)_PROXY cannot be reached"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", None) or "not trusted"
        return "tls_error", f"its TLS certificate was refused ({detail}); SSL_CERT_FILE adds a CA"
    if isinstance(error, aiohttp.ClientSSLError):
        return "tls_error", "the TLS handshake failed; check that it speaks https"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "dns_error", "its name was not found in DNS"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        cause = os.strerror(number).lower() if number in errno.errorcode else "no address took the connection"
        return "connect_error", f"cannot connect ({cause})"
    if isinstance(error, aiohttp.ClientResponseError):
        return "bad_reply", "its reply is not valid HTTP, or has headers past the limit"
    return "disconnected", "it closed the connection without a reply"
