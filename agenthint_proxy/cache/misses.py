"""Why a provider missed a prompt that only grew. The evidence in the traffic comes before the blame."""

from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence, Where
from agenthint_proxy.cache.granularity import ROUNDING
from agenthint_proxy.facts.outline import Markers, SentPrompt

MARKER_REACH = 20  # Anthropic looks at so many blocks, from a marker backwards


def causes_of_miss(earlier: SentPrompt, call: EndedCall, cached: int) -> list[Explanation]:
    """Those that the requests themselves show, whether or not the prompt has changed as well."""
    was_served = 0 < earlier.in_cache <= cached + ROUNDING  # all that the earlier markers covered
    expired = None if was_served else _expiry(earlier, call)
    unmarked = _marking(earlier, call, was_served or not earlier.in_cache or bool(expired))
    # A marker that keeps a little behind the end does not account for a loss of what it did cover.
    if expired and unmarked and unmarked.where and not _is_stuck(earlier, call):
        return [expired, unmarked]
    return list(filter(None, (unmarked, expired)))


def no_marker(call: EndedCall) -> Explanation:
    evidence = MissEvidence(explicit_mode=True) if call.outline.explicit_mode else None
    return Explanation(Cause.NO_CACHE_MARKER, evidence=evidence)


def _marking(earlier: SentPrompt, call: EndedCall, is_rest_explained: bool) -> Explanation | None:
    """`is_rest_explained`: nothing that the earlier markers covered was lost without a reason."""
    old, new = earlier.outline, call.outline
    if not call.provider.caches_on_request(new):
        return None
    if not (old.lifetime_s and new.lifetime_s):
        return no_marker(call)
    if not (old.markers and new.markers and old.is_whole and new.is_whole):
        return None
    if old.markers.messages < old.message_count and (is_rest_explained or _is_stuck(earlier, call)):
        return _misplaced(old.markers, old.leading)
    if old.markers.blocks and not new.explicit_mode and new.messages.startswith(old.messages):
        last = old.markers.blocks[-1]
        if not (later := [block for block in new.markers.blocks if block >= last]):
            return _misplaced(new.markers, new.leading)
        if later[0] - last >= MARKER_REACH:
            return Explanation(Cause.MARKER_MISPLACED, evidence=MissEvidence(blocks_apart=later[0] - last))
    return None


def _is_stuck(earlier: SentPrompt, call: EndedCall) -> bool:
    old, new = earlier.outline.markers, call.outline.markers
    return bool(old and new and old.messages == new.messages)


def _misplaced(markers: Markers, leading: int) -> Explanation:
    """`where` is the place of the last marker."""
    where = Where("message", markers.messages - 1) if markers.messages > leading else Where("system")
    return Explanation(Cause.MARKER_MISPLACED, where=where)


def _expiry(earlier: SentPrompt, call: EndedCall) -> Explanation | None:
    lifetime_s, idle_s = call.provider.lifetime_s(earlier.outline), (call.sent - earlier.cached_at) / 1000
    if not 0 < lifetime_s < idle_s:
        return None
    return Explanation(Cause.EXPIRED, evidence=MissEvidence(idle_s=round(idle_s), lifetime_s=lifetime_s))


def left_to_the_provider(earlier: SentPrompt, call: EndedCall, cached: int, tokens: int) -> Explanation:
    provider, traffic = call.provider, call.traffic
    # At a new turn, many chat templates write the last one again without its reasoning.
    may_be_template = call.opens_turn and 2 * cached > tokens
    is_hosted = provider.usual_lifetime_s or provider.caches_on_request(call.outline)
    if not (is_hosted or may_be_template):
        traffic.learn_from_miss(call.session_id, min(earlier.tokens or 0, tokens), cached)
    others, their_tokens = traffic.since(call.session_id) or (0, 0)
    size, needed = traffic.cache_tokens, their_tokens + tokens
    # A slot of llama.cpp holds one conversation, so any other can take its place.
    is_evicted = others and ((size and needed > size) or (provider.server and not may_be_template))
    evidence = MissEvidence(
        calls_between=others,
        working_set=None if is_hosted and not size else needed,
        cache_tokens=size,
        server=provider.server,
        opens_turn=may_be_template,
    )
    return Explanation(Cause.EVICTED if is_evicted else Cause.PROVIDER_MISSED, evidence=evidence)
