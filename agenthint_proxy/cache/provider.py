"""What a provider's own replies have shown of its cache."""

from msgspec import Struct, field

from agenthint_proxy.cache.granularity import Granularity


class Provider(Struct, gc=False):
    """One model behind one API of an upstream, as one tenant has met it. It holds no table of models."""

    on_messages: bool
    granularity: Granularity = field(default_factory=Granularity)
    reports_cached: bool = False
    cache_apart: bool | None = None
    """Whether its input count leaves out the tokens that were read or written. None until that shows."""
