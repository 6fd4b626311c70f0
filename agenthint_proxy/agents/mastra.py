"""Mastra: an agent with memory sends its thread's id, except on side calls."""

import re

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.request import Declarations

_SUB_AGENT_THREAD = re.compile(r"(?P<parent>.+)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.session_id = headers.get("x-thread-id")
    if derived := _SUB_AGENT_THREAD.fullmatch(declared.session_id or ""):
        declared.possible_parent_id = session_id_from(derived["parent"])


AGENT = Agent("mastra", user_agents=("mastra/",), id_header="x-thread-id", read_headers=_read_headers)
