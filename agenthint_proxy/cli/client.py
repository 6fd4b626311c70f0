"""Talks to a running proxy. Hooks run this on every tool call, so it imports little."""

import http.client
import json
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import click

from agenthint_proxy.cli import running
from agenthint_proxy.config.environment import (
    CONTROL_URL,
    DEFAULT_PORT,
    EVENTS_TOKEN,
    READ_TOKEN,
    TENANT,
    TENANT_HEADER,
    reachable,
    token_for,
    variable,
)

TIMEOUT_S = 2


def address_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--port", type=click.IntRange(1, 65535), help="The proxy's port on this machine.")(
        command
    )
    help_text = f"The proxy's address. [${CONTROL_URL}]"
    return click.option("--url", metavar="URL", help=help_text)(command)


def proxy_url(url: str | None, port: int | None) -> str:
    """The proxy's origin: as given, else where `serve` would listen."""
    url = url or (None if port else os.environ.get(CONTROL_URL))
    if url:
        origin = re.sub(r"(/v1|/agenthint)?/*$", "", url.strip())
        return origin if "://" in origin else f"http://{origin}"
    host, listening = "127.0.0.1", DEFAULT_PORT
    if variable("AGENTHINT_CONFIG") or os.getenv("AGENTHINT_HOST") or os.getenv("AGENTHINT_PORT"):
        from agenthint_proxy.cli.options import exit_on_config_error
        from agenthint_proxy.config.loading import listening_address

        with exit_on_config_error():
            host, listening = listening_address(port)
    host = reachable(host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port or listening}"


def find_proxy(url: str | None, port: int | None, quiet: bool = False) -> str:
    """Its origin: as given, else that of the one that this user is running."""
    usual = proxy_url(url, port)
    is_given = (
        url or port or os.getenv(CONTROL_URL) or os.getenv("AGENTHINT_PORT", "").strip("0 ").isdecimal()
    )
    return usual if is_given else running.choose("url", usual, "--url", quiet)


def ask(origin: str, path: str, body: object = None, timeout_s: float = TIMEOUT_S) -> Any:
    headers = {"Content-Type": b"application/json"}
    if token := token_for(READ_TOKEN if body is None else EVENTS_TOKEN):
        headers["Authorization"] = os.fsencode(f"Bearer {token}")
    if tenant := os.environ.get(TENANT, "").strip():
        headers[TENANT_HEADER] = os.fsencode(tenant)
    shown = re.sub(r"//[^/]*@|[?#].*", lambda part: "//" if part[0][0] == "/" else "", origin)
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
        raise click.ClickException(
            f"no agenthint-proxy answers at {shown}; start one with `agenthint-proxy serve`, or give --url"
        ) from None
    return answer
