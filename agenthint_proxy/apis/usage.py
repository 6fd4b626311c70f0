"""Token counts, under the names that providers give them."""

from typing import Any

from agenthint_proxy.facts.reply import Usage

MAX_TOKEN_COUNT = 10**9

_CACHED = (
    "cached_tokens",  # Kimi, Together
    "prompt_cache_hit_tokens",  # DeepSeek
    "cache_read_input_tokens",  # gateways in front of Anthropic
)


def token_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_TOKEN_COUNT else None


def _first_count(*values: Any) -> int | None:
    for value in values:
        if value is not None and (count := token_count(value)) is not None:
            return count
    return None


def _reported(input_tokens: int | None, output: int | None, cached: int | None) -> Usage:
    """No prompt is empty, so zeros throughout are a gateway's way of not knowing."""
    if input_tokens == 0 and not cached:
        return Usage(None, output, None)
    return Usage(input_tokens, output, cached)


def openai_usage(usage: dict[str, Any], timings: Any = None) -> Usage:
    """Chat and Responses name the counts differently, and gateways mix the two."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    cached = details.get("cached_tokens") if isinstance(details, dict) else None
    timed = _from_timings(timings) if isinstance(timings, dict) else Usage()
    return _reported(
        _first_count(usage.get("prompt_tokens"), usage.get("input_tokens"), timed.input),
        _first_count(usage.get("completion_tokens"), usage.get("output_tokens"), timed.output),
        _first_count(cached, *map(usage.get, _CACHED), timed.cached),
    )


def _from_timings(timings: dict[str, Any]) -> Usage:
    """llama.cpp's `prompt_n` leaves out the cached tokens, which its older builds do not report."""
    fresh, cached = token_count(timings.get("prompt_n")), token_count(timings.get("cache_n"))
    total = None if fresh is None or cached is None else fresh + cached
    return Usage(total, token_count(timings.get("predicted_n")), cached)


class AnthropicUsage:
    """Gathers the counts that a stream spreads over its first and last events."""

    _NAMES = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def add(self, usage: dict[str, Any] | None, opening: bool = False) -> None:
        if not usage:
            return
        counts = self._counts
        # A reply that is only a summary has its counts among the iterations.
        steps = usage.get("iterations")
        if not usage.get("output_tokens") and isinstance(steps, list) and steps:
            usage = steps[-1] if isinstance(steps[-1], dict) else usage
        # Some gateways fill the last event's input counts with zeros.
        has_input = not counts or any(map(usage.get, self._NAMES[:-1]))
        for name in self._NAMES if has_input else self._NAMES[-1:]:
            if (count := token_count(usage.get(name))) is not None:
                counts[name] = count
        if opening:  # a placeholder until the last event
            counts.pop("output_tokens", None)

    @property
    def declined_to_cache(self) -> bool:
        return (
            self._counts.get("cache_creation_input_tokens")
            == self._counts.get("cache_read_input_tokens")
            == 0
        )

    def total(self) -> Usage:
        fresh, written, cached, output = map(self._counts.get, self._NAMES)
        # The input count leaves out what was read from the cache or written to it.
        return _reported(None if fresh is None else fresh + (written or 0) + (cached or 0), output, cached)
