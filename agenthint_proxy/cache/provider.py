"""What a provider's own replies have shown of its cache."""

import re
from typing import Self

from msgspec import Struct, field

from agenthint_proxy.apis.exact import BREAKPOINT_LIFETIME_S
from agenthint_proxy.cache.granularity import TEMPLATE_TOKENS, Granularity
from agenthint_proxy.facts.outline import Outline

LLAMA_CPP = "llama.cpp"

_CLAUDE = re.compile(r"claude", re.IGNORECASE)
_OF_OPENAI = re.compile(r"(?:openai/)?(?:gpt-[4-9]|o[1-9]\b)")


class Provider(Struct, gc=False, eq=False):
    """One model behind one API of an upstream, as one tenant has met it."""

    api: str
    takes_markers: bool
    """It is of Anthropic's kind, which caches only up to a marker, unless its counts show otherwise."""
    usual_lifetime_s: int = 0
    granularity: Granularity = field(default_factory=Granularity)
    server: str | None = None
    reports_cached: bool = False
    cache_apart: bool | None = None
    """Whether its input count leaves out the tokens that were read or written. None until that shows."""
    caches_unasked: bool = False
    caches_replies: bool = False

    @classmethod
    def of(cls, api: str, model: str | None) -> Self:
        takes_markers = api == "messages" or bool(_CLAUDE.search(model or ""))
        return cls(api, takes_markers, BREAKPOINT_LIFETIME_S if _OF_OPENAI.match(model or "") else 0)

    def learn(self, cached: int, outline: Outline, earlier_tokens: int | None) -> None:
        """From a call that found some of its prompt cached."""
        self.granularity.learn(cached)
        if self.takes_markers and not outline.lifetime_s:
            self.caches_unasked = True
        if earlier_tokens and cached > earlier_tokens + TEMPLATE_TOKENS:
            self.caches_replies = True

    def note_llama_cpp(self) -> None:
        self.server, self.caches_unasked, self.caches_replies = LLAMA_CPP, True, True

    def caches_on_request(self, outline: Outline) -> bool:
        return (self.takes_markers or outline.explicit_mode) and not self.caches_unasked

    def lifetime_s(self, outline: Outline) -> int:
        """0 when there is none: an inference engine keeps a prompt until it needs the room."""
        return 0 if self.server else outline.lifetime_s or self.usual_lifetime_s
