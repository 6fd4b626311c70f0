"""The variables the product reads. Light enough for commands that run on every tool call."""

import os
from pathlib import Path

VARIABLES = {
    "upstream": "AGENTHINT_UPSTREAM",
    "host": "AGENTHINT_HOST",
    "port": "AGENTHINT_PORT",
    "stateDir": "AGENTHINT_STATE_DIR",
    "stateUrl": "AGENTHINT_STATE_URL",
    "logLevel": "AGENTHINT_LOG_LEVEL",
}
CONFIG_FILE = "AGENTHINT_CONFIG"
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


def setting_in(name: str | None) -> str:
    """The value of a variable that configures us, else of its twin under pi-agenthint's `PI_` prefix."""
    return (stripped(name) or stripped(f"PI_{name}")) if name else ""


def keys_in_variables() -> dict[str, object]:
    given: dict[str, object] = {key: os.environ[name] for key, name in VARIABLES.items() if os.getenv(name)}
    if isinstance(port := given.get("port"), str):
        if port.strip().isdecimal():
            given["port"] = int(port)
        elif port.startswith("tcp://"):  # Kubernetes sets this in every pod beside a service "agenthint"
            del given["port"]
    return given
