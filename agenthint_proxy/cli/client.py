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
from agenthint_proxy.config.addresses import CONTROL_PATH, DEFAULT_HOST, DEFAULT_PORT, origin_in, url_of
from agenthint_proxy.config.environment import (
    CONFIG_FILE,
    CONTROL_URL,
    EVENTS_TOKEN,
    READ_TOKEN,
    TENANT,
    TENANT_HEADER,
    keys_in_variables,
    setting_in,
    stripped,
    token_for,
)

PATIENCE_S = 2


address_options = together(
    click.option("--url", metavar="URL", help=f"The proxy's address. [${CONTROL_URL}]"),
    click.option("--port", type=click.IntRange(1, 65535), help="The proxy's port on this machine."),
)


def given_origin(url: str | None = None, port: int | None = None) -> str | None:
    """From --url, else from the variable, unless --port is given."""
    url = url or (None if port else stripped(CONTROL_URL))
    return origin_in(url) if url else None


def usual_origin(port: int | None) -> str:
    """Where `serve` would listen."""
    if not (setting_in(CONFIG_FILE) or keys_in_variables().keys() & {"host", "port"}):
        return url_of(DEFAULT_HOST, port or DEFAULT_PORT)
    from agenthint_proxy.config.loading import listening_address

    return url_of(*listening_address(port))


def find_proxy(url: str | None, port: int | None, quiet: bool) -> str:
    """Its origin: as given, else that of the one that this user is running."""
    if origin := given_origin(url, port):
        return origin
    usual = usual_origin(port)
    return usual if port or keys_in_variables().get("port") else running.choose("url", usual, "--url", quiet)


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
        connection.request(
            "GET" if body is None else "POST", f"{url.path}{CONTROL_PATH}{path}", data, headers
        )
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
