"""GitHub Copilot CLI sends no id, but says who caused each call and what it is for."""

from agenthint_proxy.agents.base import Agent, Headers
from agenthint_proxy.facts.request import Declarations

INITIATOR_IS_PERSON = {"user": True, "agent": False}
SIDE_TYPES = ("conversation-compaction", "conversation-background", "conversation-sampling")


def _read_headers(headers: Headers, declared: Declarations) -> None:
    declared.from_person = INITIATOR_IS_PERSON.get(headers["x-initiator"])
    declared.side = headers.get("x-interaction-type") in SIDE_TYPES


AGENT = Agent("copilot", id_header="x-initiator", read_headers=_read_headers)
