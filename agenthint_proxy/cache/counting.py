"""Finds the reading of a reply's counts under which they add up.

Some providers' input count includes the tokens that were read from the cache or written to it, and some
leave them apart. Gateways use either way on any API, so only the traffic can tell.
"""

from msgspec import Struct

from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.granularity import ROUNDING, TEMPLATE_TOKENS
from agenthint_proxy.cache.provider import Provider
from agenthint_proxy.facts.history import CALL, UNIQUE_CALL, kinds_of
from agenthint_proxy.facts.outline import Outline, Readings, SentPrompt
from agenthint_proxy.facts.reply import Reply, Usage

BYTES_PER_TOKEN = 4
CLOSER = 3  # the other reading must fit so many times better
MOST_DROPPED = 1 / 3  # of a prompt that only grew, as when a template leaves out old reasoning


class Counts(Struct, gc=False):
    usage: Usage
    """Of the request's own prompt. It is empty when the provider's counts do not tell."""
    readings: Readings | None = None
    earlier: int | None = None
    """The tokens of the session's earlier prompt."""


class Growth(Struct, gc=False):
    """From a session's earlier prompt to this one, at the same provider."""

    earlier: Readings
    size: int
    """The bytes that the request has gained."""
    only_added: bool
    is_all_seen: bool
    """The earlier request had no more tokens than bytes, so little of its prompt is kept elsewhere."""

    def is_too_large(self, usage: Usage) -> bool:
        """A count that sums up several steps is twice the prompt or more. No token is shorter than a byte."""
        earlier = self.earlier[usage.cache_apart]
        is_one_hit = abs((usage.cached or 0) - earlier) <= ROUNDING
        is_doubled = (usage.input or 0) > 2 * earlier + max(self.size, 0)
        return self.only_added and self.is_all_seen and is_doubled and not is_one_hit

    def is_too_small(self, usage: Usage) -> bool:
        return self.only_added and (usage.input or 0) < (1 - MOST_DROPPED) * self.earlier[usage.cache_apart]


def count(
    call: EndedCall, earlier: SentPrompt | None = None, has_changed: bool = False, is_compacted: bool = False
) -> Counts:
    """It also corrects the reply's usage, and the provider learns from it."""
    usage, provider, growth = call.reply.usage, call.provider, None
    if usage.first_step or _ran_hosted_tools(call.reply):
        settle(usage, provider)
        first_step, usage.first_step = usage.first_step, None
        usage = first_step if first_step and (first_step.input or 0) <= (usage.input or 0) else Usage()
    if earlier and earlier.upstream == call.upstream and earlier.outline.model == call.outline.model:
        provider.reports_cached |= earlier.reported_cached  # before a restart, or at another replica
        growth = None if is_compacted else _growth(earlier, call.outline, has_changed)
    readings = settle(usage, provider, call.outline.size, growth)
    counts = Counts(usage, readings, earlier.tokens if earlier else None)
    if usage.cached:
        provider.learn(usage.cached, call.outline, None if has_changed else counts.earlier)
    if growth and usage.input is not None:
        if growth.is_too_large(usage):
            return Counts(Usage())
        counts.earlier = None if growth.is_too_small(usage) else growth.earlier[usage.cache_apart]
    return counts


def _ran_hosted_tools(reply: Reply) -> bool:
    kinds = kinds_of(reply.digests)
    return kinds.count(CALL) + kinds.count(UNIQUE_CALL) > len(reply.tool_calls)


def _growth(earlier: SentPrompt, new: Outline, has_changed: bool) -> Growth | None:
    """None when the requests' sizes say nothing of their tokens."""
    old = earlier.outline
    if not (earlier.tokens and old.size and old.is_whole and new.is_whole):
        return None
    is_all_seen = earlier.tokens <= old.size
    if has_changed and not is_all_seen:
        return None
    readings = earlier.readings or (earlier.tokens, earlier.tokens)
    return Growth(readings, new.size - old.size, not has_changed, is_all_seen)


def settle(usage: Usage, provider: Provider, size: int = 0, growth: Growth | None = None) -> Readings | None:
    """Correct `usage` in place. `size` is the request's in bytes. Returns the readings, if they differ."""
    if usage.input is None:
        return None
    if usage.cached is not None:
        provider.reports_cached = True
    elif provider.reports_cached:  # vLLM leaves out a count of zero
        usage.cached = 0
    elif not (usage.cache_written or usage.surplus):
        return None
    in_cache, surplus = usage.read_or_written, usage.surplus
    on_messages = provider.api == "messages"
    given = usage.input - in_cache if usage.cache_apart else usage.input
    added = given + (surplus if surplus > in_cache else in_cache)
    readings, is_proven = (given, added), usage.cache_apart and (in_cache > given or not on_messages)
    if is_proven or (surplus and _is_a_sliver(given, added, size)):
        readings, provider.cache_apart = (added, added), True
    apart = usage.cache_apart if provider.cache_apart is None else provider.cache_apart
    is_sure = readings[0] == added or (on_messages and provider.cache_apart)
    if growth and not is_sure and _fits_the_other_way(readings, apart, usage.cached or 0, growth):
        apart = provider.cache_apart = not apart
    usage.input, usage.cache_apart, usage.surplus = readings[apart], apart, 0
    if apart and surplus > in_cache:
        usage.cache_written = usage.input - given - (usage.cached or 0)
    elif surplus and not apart and usage.output is not None:  # Gemini's thoughts are only in the total
        usage.output += surplus
    if usage.cache_written:  # some count what was read as written too
        usage.cache_written = min(usage.cache_written, usage.input - (usage.cached or 0))
    if usage.written_for_an_hour:
        usage.written_for_an_hour = min(usage.written_for_an_hour, usage.cache_written or 0)
    return readings if readings[0] != added else None


def _is_a_sliver(given: int, added: int, size: int) -> bool:
    """The input count is far too small for the request, and the rest of the total would be about right."""
    expected = size / BYTES_PER_TOKEN
    return 4 * given < expected < 2 * added < 4 * expected


def _fits_the_other_way(now: Readings, apart: bool, cached: int, growth: Growth) -> bool:
    before, expected = growth.earlier, growth.size / BYTES_PER_TOKEN
    believed, other = now[apart] - before[apart], now[not apart] - before[not apart]
    if growth.only_added:
        if other < -TEMPLATE_TOKENS:
            return False
        # A hit shows how large the earlier prompt was.
        if abs(cached - before[not apart]) <= ROUNDING < abs(cached - before[apart]) / CLOSER:
            return abs(other - expected) <= abs(believed - expected) + ROUNDING
    # Adding the cached tokens can only mend a count that is too low, and leaving them out one too high.
    excess = believed - expected if apart else expected - believed
    return excess > max(abs(expected), ROUNDING, CLOSER * abs(other - expected))
