"""The members of a request, beside its tools and text, that bear on the prompt cache."""

from collections.abc import Iterator
from itertools import compress
from operator import attrgetter

from msgspec import Raw, Struct

from agenthint_proxy.apis import exact
from agenthint_proxy.apis.decoding import first_byte
from agenthint_proxy.facts.outline import HASH_SIZE


class Parameters(Struct, gc=False, kw_only=True):
    """Every API's request has them all, as gateways and engines pass them from one API to another."""

    # Rendered into the prompt.
    thinking: Raw = Raw()
    enable_thinking: Raw = Raw()
    reasoning: Raw = Raw()
    reasoning_effort: Raw = Raw()
    output_config: Raw = Raw()
    tool_choice: Raw = Raw()
    function_call: Raw = Raw()
    parallel_tool_calls: Raw = Raw()
    response_format: Raw = Raw()
    text: Raw = Raw()
    verbosity: Raw = Raw()
    chat_template: Raw = Raw()
    chat_template_kwargs: Raw = Raw()
    documents: Raw = Raw()
    web_search_options: Raw = Raw()
    # Choose the cache.
    prompt_cache_key: Raw = Raw()
    cache_salt: Raw = Raw()
    service_tier: Raw = Raw()
    speed: Raw = Raw()
    lora: Raw = Raw()
    # Ask for a lifetime.
    cache_control: Raw = Raw()
    prompt_cache_retention: Raw = Raw()
    prompt_cache_options: Raw = Raw()


class Body(Parameters, gc=False, kw_only=True):
    """What the requests of all APIs have in common."""

    stream: Raw = Raw()

    @property
    def asks_for_stream(self) -> bool:
        return first_byte(self.stream) == b"t"


_LIFETIMES = ("cache_control", "prompt_cache_retention", "prompt_cache_options")
_COMPARED = tuple(name for name in Parameters.__struct_fields__ if name not in _LIFETIMES)

_compared, _lifetimes = attrgetter(*_COMPARED), attrgetter(*_LIFETIMES)
_AUTO = (None, exact.value(Raw(b'"auto"')), exact.value(Raw(b'{"type":"auto"}')))
_DEFAULTS = {
    **dict.fromkeys(("tool_choice", "function_call", "service_tier"), _AUTO),
    "parallel_tool_calls": (None, exact.value(Raw(b"true"))),
}


class CacheTerms(Struct, frozen=True, gc=False):
    """What the parameters amount to. `Outline` explains the first three."""

    digests: str
    lifetime_s: int = 0
    explicit_mode: bool = False
    marks_end: bool = False
    """The request itself has a marker, which the provider puts on its last block."""


def cache_terms(parameters: Parameters) -> CacheTerms:
    digests = " ".join(_digests(parameters)) if any(_compared(parameters)) else ""
    marker, retention, options = _lifetimes(parameters)
    if not (marker or retention or options):
        return CacheTerms(digests)
    marked = exact.lifetime([marker])
    if b'"explicit"' in bytes(memoryview(options)[: exact.MAX_MARKER_BYTES]):
        return CacheTerms(digests, 0, True, bool(marked))
    if first_byte(options) == b"{":  # OpenAI's least lifetime, where the retention is its longest
        asked = marked or exact.seconds(options, exact.BREAKPOINT_LIFETIME_S)
    else:
        asked = exact.lifetime([marker, retention])
    return CacheTerms(digests, asked, False, bool(marked))


def _digests(parameters: Parameters) -> Iterator[str]:
    """One that spells out its default counts as absent."""
    for name in compress(_COMPARED, _compared(parameters)):
        raw = getattr(parameters, name)
        digest = b"off" if first_byte(raw) == b"f" else exact.value(raw)  # here `false` is not absence
        if digest and digest not in _DEFAULTS.get(name, ()):
            yield f"{name}={digest[:HASH_SIZE].hex()}"
