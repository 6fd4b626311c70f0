"""One call's time at the server."""

from dataclasses import dataclass

from agenthint_proxy.cache.size import Layer
from agenthint_proxy.scheduling.picture import Footprint
from agenthint_proxy.scheduling.places import Member
from agenthint_proxy.scheduling.ticket import Ticket


@dataclass(slots=True)
class Visit:
    ticket: Ticket
    member: Member
    footprint: Footprint
    layers: list[Layer]
    was_held: bool
    sent: float
    uncached: int
    """Its tokens that the server lacked then, by our picture."""
    computed_before: int
    """All the prompt tokens that the server had computed by then."""
    batch_calls_ahead: int
    first_token_ms: float | None = None
    """From its sending. Only a stream shows it."""
