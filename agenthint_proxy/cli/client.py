"""Talks to a running proxy. Hooks run this on every tool call, so it imports little."""

import http.client
import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

import click

from agenthint_proxy.cli import running
from agenthint_proxy.cli.parameters import together
from agenthint_proxy.config.environment import (
    CONTROL_URL,
    DEFAULT_PORT,
    EVENTS_TOKEN,
    READ_TOKEN,
    TENANT,
    TENANT_HEADER,
    stripped,
    token_for,
    url_of,
    variable,
)

PATIENCE_S = 2


address_options = together(
    click.option("--url", metavar="URL", help=f"The proxy's address. [${CONTROL_URL}]"),
    click.option("--port", type=click.IntRange(1, 65535), help="The proxy's port on this machine."),
)


def proxy_origin(url: str | None, port: int | None) -> str:
    """As given, else where `serve` would listen."""
    url = url or (None if port else os.environ.get(CONTROL_URL))
    if url:
        origin = re.sub(r"(/v1|/agenthint)?/*$", "", url.strip())
        return origin if "://" in origin else f"http://{origin}"
    host, listening = "127.0.0.1", DEFAULT_PORT
    if variable("AGENTHINT_CONFIG") or os.getenv("AGENTHINT_HOST") or os.getenv("AGENTHINT_PORT"):
        from agenthint_proxy.config.loading import listening_address

        host, listening = listening_address(port)
    return url_of(host, port or listening)


def find_proxy(url: str | None, port: int | None, quiet: bool = False) -> str:
    """Its origin: as given, else that of the one that this user is running."""
    usual = proxy_origin(url, port)
    is_given = (
        url or port or os.getenv(CONTROL_URL) or os.getenv("AGENTHINT_PORT", "").strip("0 ").isdecimal()
    )
    return usual if is_given else running.choose("url", usual, "--url", quiet)


def ask(origin: str, path: str, body: object = None, timeout_s: float = PATIENCE_S) -> Any:
    headers = {"Content-Type": b"application/json"}
    if token := token_for(READ_TOKEN if body is None else EVENTS_TOKEN):
        headers["Authorization"] = os.fsencode(f"Bearer {token}")
    if tenant := stripped(TENANT):
        headers[TENANT_HEADER] = os.fsencode(tenant)
    try:
        url = urlsplit(origin)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.hostname or "", url.port, timeout=timeout_s)
        data = None if body is None else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", f"{url.path}/agenthint{path}", data, headers)
        with connection.getresponse() as response:
            answer = json.load(response)
        if not any(name in answer for name in ("sessions", "session_id", "status", "calls", "error")):
            raise ValueError("some other server")
        if response.status != 200:
            raise click.ClickException(str(answer["error"]["message"]).removeprefix("agenthint-proxy: "))
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
        shown = re.sub(r"(?<=//)[^/]*@|[?#].*", "", origin)  # without what may be a key
        raise click.ClickException(
            f"no agenthint-proxy answers at {shown}; start one with `agenthint-proxy serve`, or give --url"
        ) from None
    return answer
