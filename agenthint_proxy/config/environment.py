"""The variables the product reads. Light enough for commands that run on every tool call."""

import os
from pathlib import Path

DEFAULT_PORT = 8787
CONTROL_URL = "AGENTHINT_URL"
CONTROL_TOKEN = "AGENTHINT_CONTROL_TOKEN"
EVENTS_TOKEN, READ_TOKEN = "AGENTHINT_EVENTS_TOKEN", "AGENTHINT_READ_TOKEN"
TENANT, TENANT_HEADER = "AGENTHINT_TENANT", "X-Agent-Tenant"


def stripped(name: str) -> str:
    """A variable's value. One that was read from a file often ends in a line break."""
    return os.environ.get(name, "").strip()


def token_for(job: str) -> str:
    """What a client sends: the token in the job's own variable, else the control token."""
    return stripped(job) or stripped(CONTROL_TOKEN)


def default_state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("agenthint-proxy", appauthor=False)


def url_of(host: str, port: int) -> str:
    """Where to find, from this machine, a server that listens there."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def variable(name: str) -> str:
    """A variable's value, else that of the same name under pi-agenthint's `PI_` prefix."""
    return os.environ.get(name) or os.environ.get(f"PI_{name}", "")
