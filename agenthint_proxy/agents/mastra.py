"""Mastra: an agent with memory sends its thread's id, except on side calls."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.request import Declarations


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = headers.get("x-thread-id")


AGENT = Agent("mastra", user_agents=("mastra/",), id_header="x-thread-id", read_headers=_read_headers)
