"""Reads what a request says of itself: our headers first, then the agent's own."""

from functools import lru_cache

from agenthint_proxy.agents import AGENTS, wording
from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.request import Declarations, Prompt

SESSION_HEADER = "X-Agent-Session"
PARENT_HEADER = "X-Agent-Parent-Session"
KIND_HEADER = "X-Agent-Call-Kind"

_BY_HEADER = {agent.id_header: agent for agent in AGENTS if agent.id_header}


@lru_cache(maxsize=64)
def _by_user_agent(user_agent: str) -> Agent | None:
    return next((agent for agent in AGENTS if user_agent.lower().startswith(agent.user_agents)), None)


def _agent(headers: Headers) -> Agent | None:
    for name, agent in _BY_HEADER.items():
        if name in headers:
            return agent
    return _by_user_agent(headers.get("User-Agent", "")[:48])


def _from_headers(headers: Headers, path_session: str | None) -> Declarations:
    declared = Declarations(evidence="agent_header")
    if agent := _agent(headers):
        declared.agent_type = agent.name
        if agent.read_headers:
            agent.read_headers(headers, declared)

    if named := headers.get(SESSION_HEADER) or path_session:
        if named != declared.session_id:  # what the agent said was about another id
            declared.parent_id = declared.relation = declared.window = None
        declared.session_id, declared.evidence, declared.shared_id = named, "declared", False
    elif not declared.session_id and (common := headers.get("x-session-id")):
        # Many clients send this one, each with its own idea of a session.
        declared.session_id, declared.shared_id = common, True
    return declared


def declared_session_id(headers: Headers, path_session: str | None) -> str | None:
    """The id of a request whose body is not read."""
    named = _from_headers(headers, path_session).session_id
    return session_id_from(named) if named else None


def read_declarations(headers: Headers, path_session: str | None, prompt: Prompt) -> Declarations:
    declared = _from_headers(headers, path_session)
    if not declared.session_id and prompt.conversation:
        declared.session_id, declared.evidence = prompt.conversation, "conversation"
    if parent := headers.get(PARENT_HEADER):
        declared.parent_id, declared.relation = parent, None

    declared.session_id = declared.session_id and session_id_from(declared.session_id)
    declared.parent_id = declared.parent_id and session_id_from(declared.parent_id)
    declared.side |= headers.get(KIND_HEADER, "").lower() == "side"
    declared.retry = headers.get("x-stainless-retry-count", "0") != "0"
    wording.mark_notes(prompt)
    wording.read_chore(prompt, declared)
    return declared
