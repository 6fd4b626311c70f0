"""Reads what a request says of itself: our headers first, then the agent's own."""

from functools import lru_cache

from agenthint_proxy.agents import AGENTS
from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.agents.wording import RequestWording
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.request import Declarations, Prompt, Request

SESSION_HEADER = "X-Agent-Session"
PARENT_HEADER = "X-Agent-Parent-Session"
KIND_HEADER = "X-Agent-Call-Kind"
ATTENDED_HEADER = "X-Agent-Attended"

_BY_HEADER = {agent.id_header: agent for agent in AGENTS if agent.id_header}


@lru_cache(maxsize=64)
def _by_user_agent(user_agent: str) -> Agent | None:
    return next((agent for agent in AGENTS if user_agent.lower().startswith(agent.user_agents)), None)


def _agent(headers: Headers) -> Agent | None:
    for name, agent in _BY_HEADER.items():
        if name in headers:
            return agent
    return _by_user_agent(headers.get("User-Agent", "")[:48])


def read_declarations(headers: Headers, path_session: str | None) -> Declarations:
    declared = Declarations(evidence="agent_header")
    if agent := _agent(headers):
        declared.agent_type = agent.name
        if agent.read_headers:
            agent.read_headers(headers, declared)
            declared.one_chat_per_id = bool(declared.session_id)

    if named := headers.get(SESSION_HEADER) or path_session:
        if named != declared.session_id:  # what the agent said was about another id
            declared.parent_id = declared.relation = declared.window = None
            declared.one_chat_per_id = False
        declared.session_id, declared.evidence, declared.shared_id = named, "declared", False
    elif not declared.session_id and (common := headers.get("x-session-id")):
        # Many clients send this one, each with its own idea of a session.
        declared.session_id, declared.shared_id = common, True
    if parent := headers.get(PARENT_HEADER):
        declared.parent_id, declared.relation = parent, None

    declared.session_id = declared.session_id and session_id_from(declared.session_id)
    declared.parent_id = declared.parent_id and session_id_from(declared.parent_id)
    declared.turn_id = declared.turn_id and session_id_from(declared.turn_id)
    declared.window = declared.window and session_id_from(declared.window)
    declared.attended = headers.get(ATTENDED_HEADER, "").lower() != "false"
    declared.side |= headers.get(KIND_HEADER, "").lower() == "side"
    declared.retry = headers.get("x-stainless-retry-count", "0") != "0"
    return declared


def read_request(headers: Headers, path_session: str | None, prompt: Prompt) -> Request:
    declared = read_declarations(headers, path_session)
    if prompt.conversation and not declared.session_id:
        declared.session_id, declared.evidence = session_id_from(prompt.conversation), "conversation"
    return Request(prompt, declared, RequestWording(prompt, _agent(headers)))
