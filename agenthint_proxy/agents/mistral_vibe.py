"""Mistral Vibe: `x-affinity` outlasts resume and compaction, and forks and sub-agents share it."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.request import Declarations


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id, declared.shared_id = headers.get("x-affinity"), True


AGENT = Agent(
    "mistral-vibe",
    user_agents=("mistral-vibe/", "mistral-client-python/mistral-vibe/"),
    read_headers=_read_headers,
)
