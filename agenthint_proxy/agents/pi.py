"""Pi sends its session id on Responses, or when session affinity is on, and never on summary calls."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.request import Declarations


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = (
        headers.get("session-id") or headers.get("session_id") or headers.get("x-session-affinity")
    )


AGENT = Agent(
    "pi-agent",
    user_agents=("pi/", "pi ("),
    read_headers=_read_headers,
    program="pi",
    side_wording=("You are a context summarization assistant",),
    note_wording=(
        "The conversation history before this point was compacted",
        "Attached image(s) from tool result",
    ),
)
