"""The one set of facts that every dialect and router header is written from."""

from msgspec import Struct

from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.prediction.statistics import Estimates
from agenthint_proxy.sessions.session import Call, Priority, Session


class StrictPriority(Struct, frozen=True):
    level: int
    reason: str = ""


class Hint(Struct):
    """A member is None where it is unknown or switched off."""

    session: Session
    call: Call | None
    """None for a side call."""
    prompt: Prompt
    unix_offset: float
    """What turns the session's times into Unix times."""
    priority: Priority | None = None
    strict_priority: StrictPriority | None = None
    ttl_s: int | None = None
    estimates: Estimates | None = None
