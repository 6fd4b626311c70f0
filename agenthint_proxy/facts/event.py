"""What an agent declares between calls."""

from msgspec import Struct

MAX_DURATION_MS = 30 * 24 * 3_600_000


class Event(Struct, gc=False):
    """Something an agent declares between calls; docs/control-api.md lists the names."""

    name: str
    session_id: str | None = None
    call_id: str | None = None
    tool: str | None = None
    duration_ms: float | None = None
    kind: str | None = None
    parent_session_id: str | None = None
    relation: str | None = None
    hook_id: str | None = None
    """The id by which an agent's hooks know the session, where its model calls do not carry that."""
