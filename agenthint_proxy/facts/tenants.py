"""Teams that share a proxy, and must share nothing else."""

import hashlib

from agenthint_proxy.facts.ids import MAX_ID_LENGTH, digest_id

Tenant = int
"""A keyed hash of the tenant header's value. It is 0 where tenants are not told apart."""


def id_prefix(tenant: Tenant) -> str:
    return f"{tenant:016x}." if tenant else ""


def scoped_id(session_id: str, tenant: Tenant) -> str:
    """A client may give its own id, or the one that a reply gave it."""
    prefix = id_prefix(tenant)
    if session_id.startswith(prefix):
        return session_id
    return prefix + (session_id if len(prefix + session_id) <= MAX_ID_LENGTH else digest_id(session_id))


class Tenants:
    def __init__(self, header: str | None) -> None:
        self.header = header
        self.secret: bytes | None = None
        """The hash's key. It comes from the store, so that it outlasts a restart and replicas agree."""

    def of(self, value: str) -> Tenant | None:
        """None while the secret is not known. A request without the header has the empty value."""
        if self.header is None:
            return 0
        if self.secret is None:
            return None
        bare = value.strip().removeprefix("Bearer ")  # so that a key is the same tenant in a hook
        digest = hashlib.blake2b(bare.encode(errors="surrogateescape"), key=self.secret, digest_size=8)
        return int.from_bytes(digest.digest()) or 1
