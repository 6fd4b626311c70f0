"""Joins what changed in a prompt with what the provider reports. The report has the last word."""

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.difference import first_change, summary_replaces_history
from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.cache.granularity import Granularity
from agenthint_proxy.facts.outline import Outline, SentPrompt
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Usage

REMEMBERED_MODELS = 256
LARGEST_MINIMUM = 4096  # Anthropic's, for some models

# Most calls have one of these, so their records share them.
_PLAIN = {(cause, lost): Explanation(cause, lost) for cause in Cause for lost in (0, None)}


class EndedCall(Struct, gc=False):
    outline: Outline
    upstream: str
    needs_markers: bool
    """It is of the Messages API, which caches only on request, and counts a lifetime from a call's start."""
    started: float
    ended: float
    usage: Usage
    declined_to_cache: bool = False

    def as_sent(self) -> SentPrompt:
        cached_at = self.started if self.needs_markers else self.ended
        return SentPrompt(self.outline, self.upstream, cached_at, self.usage.input, self.declined_to_cache)


class Explainer:
    def __init__(self) -> None:
        self._granularities: Recent[Granularity] = Recent(REMEMBERED_MODELS)

    def explain(self, earlier: SentPrompt | None, call: EndedCall) -> Explanation:
        granularity = self._granularity_of(call)
        granularity.learn(call.usage.cached or 0)
        if earlier is None:
            return _PLAIN[Cause.FIRST_CALL, None if call.usage.cached is None else 0]
        change = _change(earlier, call)
        lost = _lost_tokens(earlier, call, granularity, only_grew=change is None)
        if change and (lost != 0 or _is_compacted_away(change, earlier, call)):
            return replace(change, lost_tokens=lost)
        return Explanation(_cause_of_miss(earlier, call), lost) if lost else _PLAIN[Cause.NONE, lost]

    def _granularity_of(self, call: EndedCall) -> Granularity:
        key = call.upstream, call.outline.model
        if (granularity := self._granularities.get(key)) is None:
            self._granularities.put(key, granularity := Granularity())
        return granularity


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


def _is_compacted_away(change: Explanation, earlier: SentPrompt, call: EndedCall) -> bool:
    """A short summary loses next to nothing, and still the earlier prompt was not served."""
    return change.cause is Cause.COMPACTION and (call.usage.input or 0) < (earlier.tokens or 0)


def _lost_tokens(
    earlier: SentPrompt, call: EndedCall, granularity: Granularity, only_grew: bool
) -> int | None:
    cached = call.usage.cached
    if cached is None or call.usage.input is None or earlier.tokens is None:
        return None
    reusable = min(earlier.tokens, call.usage.input)
    if only_grew and not cached:
        was_declined = earlier.declined and earlier.outline.lifetime_s
        if reusable < (LARGEST_MINIMUM if was_declined else granularity.minimum):
            return 0
    lost = reusable - cached
    return lost if lost > granularity.slack(cached, only_grew) else 0


def _cause_of_miss(earlier: SentPrompt, call: EndedCall) -> Cause:
    asked = earlier.outline.lifetime_s
    on_request = call.needs_markers or call.outline.explicit_mode
    if on_request and not (asked or call.outline.lifetime_s):
        return Cause.NO_CACHE_MARKER
    if asked and call.started - earlier.cached_at > 1000 * asked:
        return Cause.EXPIRED
    return Cause.PROVIDER_MISSED
