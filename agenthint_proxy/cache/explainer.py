"""Joins what changed in a prompt with what the provider reports. The report has the last word."""

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.counting import Growth, settle
from agenthint_proxy.cache.difference import first_change, summary_replaces_history
from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.cache.provider import Provider
from agenthint_proxy.facts.history import CALL, DIGEST_SIZE, UNIQUE_CALL
from agenthint_proxy.facts.outline import Outline, Readings, SentPrompt
from agenthint_proxy.facts.reply import Reply, Usage

LARGEST_MINIMUM = 4096  # Anthropic's, for some models

# Most calls have one of these, so their records share them.
_PLAIN = {(cause, lost): Explanation(cause, lost) for cause in Cause for lost in (0, None)}
_UNKNOWN = Usage()


class EndedCall(Struct, gc=False):
    outline: Outline
    upstream: str
    provider: Provider
    sent: float
    ended: float
    reply: Reply


def explain(earlier: SentPrompt | None, call: EndedCall) -> tuple[Explanation, SentPrompt]:
    """Also corrects the reply's usage, and gives what the session's next prompt is to be compared with."""
    change = _change(earlier, call) if earlier else None
    usage, readings, earlier_tokens = _count(earlier, call, change)
    call.provider.granularity.learn(usage.cached or 0)
    sent = SentPrompt(
        call.outline,
        call.upstream,
        call.sent if call.provider.on_messages else call.ended,  # Anthropic counts from a call's start
        usage.input,
        usage.cached == usage.cache_written == 0,
        readings=readings if readings and readings.included != readings.apart else None,
        reported_cached=call.provider.reports_cached,
    )
    if earlier is None:
        return _PLAIN[Cause.FIRST_CALL, None if usage.cached is None else 0], sent
    lost = _lost_tokens(earlier, earlier_tokens, call, usage, only_grew=change is None)
    # A short summary loses next to nothing, and still the earlier prompt was not served.
    is_compacted = change and change.cause is Cause.COMPACTION and (usage.input or 0) < (earlier_tokens or 0)
    if change and (lost != 0 or is_compacted or not usage.cached):
        return replace(change, lost_tokens=lost), sent
    return Explanation(_cause_of_miss(earlier, call), lost) if lost else _PLAIN[Cause.NONE, lost], sent


def _count(
    earlier: SentPrompt | None, call: EndedCall, change: Explanation | None
) -> tuple[Usage, Readings | None, int | None]:
    """The counts of this request's own prompt, their readings, and the earlier prompt's tokens."""
    usage, provider, growth = call.reply.usage, call.provider, None
    if earlier and (earlier.upstream, earlier.outline.model) == (call.upstream, call.outline.model):
        provider.reports_cached |= earlier.reported_cached  # before a restart, or at another replica
        growth = _growth(earlier, call.outline, change)
    if usage.first_step or _ran_hosted_tools(call.reply):
        settle(usage, provider)
        usage, usage.first_step = usage.first_step or _UNKNOWN, None
    readings = settle(usage, provider, call.outline.size, growth)
    if not (growth and readings):
        return usage, readings, earlier.tokens if earlier else None
    if growth.is_too_large(usage):
        return _UNKNOWN, None, None
    return usage, readings, None if growth.is_too_small(usage) else growth.earlier[usage.cache_apart]


def _ran_hosted_tools(reply: Reply) -> bool:
    kinds = reply.digests[::DIGEST_SIZE]
    return kinds.count(CALL) + kinds.count(UNIQUE_CALL) > len(reply.tool_calls)


def _growth(earlier: SentPrompt, new: Outline, change: Explanation | None) -> Growth | None:
    """None when the requests' sizes say nothing of their tokens."""
    old = earlier.outline
    if not (earlier.tokens and old.size and old.is_whole and new.is_whole):
        return None
    if change and (change.cause is Cause.COMPACTION or earlier.tokens > old.size):
        return None
    return Growth(
        earlier.readings or Readings(earlier.tokens, earlier.tokens), new.size - old.size, not change
    )


def _change(earlier: SentPrompt, call: EndedCall) -> Explanation | None:
    old, new = earlier.outline, call.outline
    if earlier.upstream != call.upstream:
        return _PLAIN[Cause.UPSTREAM_CHANGED, None]
    if old.model != new.model:
        return _PLAIN[Cause.MODEL_CHANGED, None]
    if earlier.summarised or summary_replaces_history(old, new):
        return _PLAIN[Cause.COMPACTION, None]
    change = first_change(old, new)
    if change is None and new.is_whole and not old.is_whole:  # the earlier history was never seen whole
        return _PLAIN[Cause.FIRST_CALL, None]
    return change


def _lost_tokens(
    earlier: SentPrompt, earlier_tokens: int | None, call: EndedCall, usage: Usage, only_grew: bool
) -> int | None:
    cached, granularity = usage.cached, call.provider.granularity
    if cached is None or usage.input is None or earlier_tokens is None:
        return None
    reusable = min(earlier_tokens, usage.input)
    if only_grew and not cached:
        was_declined = earlier.declined and earlier.outline.markers
        if reusable < (LARGEST_MINIMUM if was_declined else granularity.minimum):
            return 0
    if (lost := reusable - cached) <= granularity.slack(cached, only_grew):
        return 0
    caches_blocks = only_grew and not call.outline.markers
    return None if caches_blocks and granularity.may_be_rounding(lost) else lost


def _cause_of_miss(earlier: SentPrompt, call: EndedCall) -> Cause:
    asked = earlier.outline.lifetime_s
    on_request = call.provider.on_messages or call.outline.explicit_mode
    if on_request and not (asked or call.outline.lifetime_s):
        return Cause.NO_CACHE_MARKER
    if asked and call.sent - earlier.cached_at > 1000 * asked:
        return Cause.EXPIRED
    return Cause.PROVIDER_MISSED
