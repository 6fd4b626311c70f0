"""What an agent declares between calls."""

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.facts.event_names import EventName
from agenthint_proxy.facts.ids import session_id_from, tool_call_id_from, tool_name_from

MAX_DURATION_MS = 30 * 24 * 3_600_000


class Event(Struct, gc=False):
    name: EventName
    session_id: str | None = None
    call_id: str | None = None
    tool: str | None = None
    duration_ms: float | None = None
    kind: str | None = None
    parent_session_id: str | None = None
    relation: str | None = None
    hook_id: str | None = None
    """The id by which an agent's hooks know the session, where its model calls do not carry that."""

    def made_safe(self) -> "Event":
        """With its ids and names as they may be kept. An empty one counts as not given."""
        return replace(
            self,
            session_id=session_id_from(self.session_id) if self.session_id else None,
            call_id=tool_call_id_from(self.call_id) if self.call_id else None,
            tool=tool_name_from(self.tool) if self.tool else None,
            parent_session_id=session_id_from(self.parent_session_id) if self.parent_session_id else None,
        )
