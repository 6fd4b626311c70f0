"""All that is known of a main call when its cache is explained."""

from msgspec import Struct

from agenthint_proxy.cache.provider import Provider
from agenthint_proxy.cache.traffic import Traffic
from agenthint_proxy.facts.details import Details
from agenthint_proxy.facts.outline import Outline
from agenthint_proxy.facts.reply import Reply


class EndedCall(Struct, gc=False):
    session_id: str
    outline: Outline
    details: Details
    upstream: str
    provider: Provider
    traffic: Traffic
    sent: float
    ended: float
    reply: Reply
    host: int = 0
    """A digest of where a gateway says that it has sent the call; 0 when it does not say."""
    opens_turn: bool = False
