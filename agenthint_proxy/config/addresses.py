"""Where a proxy is found, and which of its paths are its own."""

import re

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8787
CONTROL_PATH = "/agenthint"
PAGE_PATH = f"{CONTROL_PATH}/ui"

# People give any of the proxy's base URLs as its address, and hooks add CONTROL_PATH to whatever they get.
_BASE_PATH = rf"(?:/+(?:[us]/[^/?]+|v1)|/*{CONTROL_PATH})*"
_CONTROL_TARGET = re.compile(rf"{_BASE_PATH}/*{CONTROL_PATH}(?=[/?]|\Z)([^?]*)")
_ADDRESS = re.compile(rf"(?s)(\w+://)?([^/]*.*?){_BASE_PATH}/*\Z")


def url_of(host: str, port: int) -> str:
    """Where to find, from this machine, a server that listens there."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def origin_in(address: str) -> str:
    """From a proxy's address as a person gives it. The path of a reverse proxy stays."""
    return _ADDRESS.sub(lambda parts: (parts[1] or "http://") + parts[2], address.strip(), 1)


def control_endpoint(target: str) -> str | None:
    """What a request's path has after CONTROL_PATH. None for one that is to be relayed."""
    found = _CONTROL_TARGET.match(target) if CONTROL_PATH in target else None
    return found[1].strip("/") if found else None
