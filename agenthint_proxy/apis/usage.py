"""Token counts, under the names that providers give them, and checked against each other."""

from typing import Any

from agenthint_proxy.facts.reply import Usage

MAX_TOKEN_COUNT = 10**9

_CACHED = (
    "cached_tokens",  # Kimi, Together
    "prompt_cache_hit_tokens",  # DeepSeek
    "cache_read_input_tokens",  # gateways in front of Anthropic
)
_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NOTHING: dict[str, Any] = {}


def token_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_TOKEN_COUNT else None


def _first_count(*values: Any) -> int | None:
    for value in values:
        if value is not None and (count := token_count(value)) is not None:
            return count
    return None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else _NOTHING


def _for_an_hour(usage: dict[str, Any]) -> int:
    return token_count(_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")) or 0


def openai_usage(usage: dict[str, Any], timings: Any = None) -> Usage:
    """Chat and Responses name the counts differently, and gateways mix the two."""
    details = _object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    given, output, cached = (
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
        details.get("cached_tokens"),
    )
    counts = Usage(
        token_count(usage.get("input_tokens") if given is None else given),
        token_count(usage.get("output_tokens") if output is None else output),
        _first_count(*map(usage.get, _CACHED)) if cached is None else token_count(cached),
        token_count(details.get("cache_write_tokens", usage.get("cache_creation_input_tokens"))),
    )
    if isinstance(timings, dict):
        _add_timings(counts, timings)
    if counts.cache_written:
        counts.written_for_an_hour = _for_an_hour(usage)
    return _checked(counts, usage, cache_apart=False)


def _add_timings(counts: Usage, timings: dict[str, Any]) -> None:
    """llama.cpp's `prompt_n` leaves out the cached tokens, which its older builds do not report."""
    fresh, cached = token_count(timings.get("prompt_n")), token_count(timings.get("cache_n"))
    counts.input = _first_count(counts.input, None if fresh is None or cached is None else fresh + cached)
    counts.output = _first_count(counts.output, timings.get("predicted_n"))
    counts.cached = _first_count(counts.cached, cached)
    counts.prefill_ms = token_count(timings.get("prompt_ms"))


def _checked(counts: Usage, usage: dict[str, Any], cache_apart: bool) -> Usage:
    """`cache_apart` is the API's own way of counting, which holds unless the figures rule it out."""
    given, in_cache = counts.input, counts.read_or_written
    if given is None:
        return counts
    if not (given or in_cache):  # no prompt is empty, so these zeros are a gateway's way of not knowing
        return Usage(output=counts.output)
    total = token_count(usage.get("total_tokens"))
    if total is not None and counts.output is not None:
        if (surplus := total - given - counts.output) > 0:
            details = _object(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
            reasoning = token_count(details.get("reasoning_tokens")) or 0
            if reasoning and surplus - reasoning in (0, in_cache):  # xAI leaves them out of the output
                counts.output, surplus = counts.output + reasoning, surplus - reasoning
            counts.surplus = surplus
        if in_cache and surplus in (0, in_cache):
            cache_apart = surplus > 0 or (cache_apart and in_cache > given)
    if cache_apart or max(counts.cached or 0, counts.cache_written or 0) > given:
        counts.input, counts.cache_apart = given + in_cache, True
    return counts


def _anthropic_usage(usage: dict[str, Any]) -> Usage:
    given, cached, written = map(token_count, map(usage.get, _ANTHROPIC_INPUTS))
    counts = Usage(given, token_count(usage.get("output_tokens")), cached, written, _for_an_hour(usage))
    return _checked(counts, usage, cache_apart=True)


class AnthropicUsage:
    """Gathers the counts that a stream spreads over its first and last events."""

    def __init__(self) -> None:
        self._opening = self._usage = _NOTHING

    def add(self, usage: dict[str, Any] | None, opening: bool = False) -> None:
        if not usage:
            return
        if opening:  # its output is a placeholder
            self._opening = self._usage = usage | {"output_tokens": None, "total_tokens": None}
            return
        # A reply that is only a summary has its counts among the iterations.
        if not usage.get("output_tokens") and (steps := _steps(usage)):
            usage = steps[-1]
        if self._usage and not any(map(usage.get, _ANTHROPIC_INPUTS)):  # some gateways end with zeros
            usage = {"output_tokens": usage.get("output_tokens")}
        self._usage = self._usage | {name: value for name, value in usage.items() if value is not None}

    def total(self) -> Usage:
        usage = _anthropic_usage(self._usage)
        steps = [step for step in _steps(self._usage) if step.get("type") == "message"]
        if len(steps) > 1:
            usage.first_step = _anthropic_usage(steps[0])
        elif any(map(token_count, _object(self._usage.get("server_tool_use")).values())):
            usage.first_step = _anthropic_usage(self._opening)
        return usage


def _steps(usage: dict[str, Any]) -> list[dict[str, Any]]:
    steps = usage.get("iterations")
    return [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
