"""opencode: title and compaction calls carry the session's own id, and nothing to mark them."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.request import Declarations


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = headers.get("x-opencode-session-id")
    if parent := headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id"):
        declared.parent_id, declared.relation = parent, "spawn"


AGENT = Agent(
    "opencode",
    user_agents=("opencode/",),
    id_header="x-opencode-session-id",
    read_headers=_read_headers,
    program="opencode",
    side_wording=("You are a title generator", "You are a context summarization agent"),
    note_wording=("What did we do so far?",),
)
