"""The key of the tenants' hash, for a proxy that has a state folder."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from agenthint_proxy.store.base import SECRET_SIZE

SECRET_FILE = "tenant-secret"


def tenant_secret(folder: Path) -> bytes:
    """Where the folder cannot be used, it lasts only as long as the process, as the sessions then do."""
    secret, path = secrets.token_bytes(SECRET_SIZE), folder / SECRET_FILE
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as draft:
            draft.write(secret)
            os.link(draft.name, path)  # unless there is one; of two that start together, the first wins
    with contextlib.suppress(OSError):
        return path.read_bytes()[:SECRET_SIZE] or secret
    return secret
