"""Joins what changed in a prompt with what the provider reports. The report has the last word."""

from msgspec.structs import replace

from agenthint_proxy.apis.inspection import reply_digest
from agenthint_proxy.cache.counting import Counts, count
from agenthint_proxy.cache.difference import (
    SOMEWHERE_IN_SYSTEM,
    Difference,
    differences,
    edit_of,
    summary_replaces_history,
)
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence
from agenthint_proxy.cache.granularity import ROUNDING
from agenthint_proxy.cache.misses import causes_of_miss, left_to_the_provider
from agenthint_proxy.cache.openings import Openings
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.reply import Usage

LARGEST_MINIMUM = 4096  # Anthropic's, for some models
MAX_ALSO = 8
LONGEST_COMPARED_REPLY = 16_384  # tokens
# A place in tokens is estimated from one in bytes, and is taken to be right within these factors.
SURELY_PAST, SURELY_SHORT = 1.5, 0.75
LEAST_TOKENS_PER_BYTE = 1 / 6  # below this, a request's bytes are mostly media

# Most calls have one of these, so their records share them.
_HIT, _UNCOUNTED = Explanation(Cause.NONE, 0), Explanation(Cause.NONE)
_FIRST, _UNCOUNTED_FIRST = Explanation(Cause.FIRST_CALL, 0), Explanation(Cause.FIRST_CALL)
_COMPACTION = Explanation(Cause.COMPACTION)


def explain_first(call: EndedCall, openings: Openings) -> tuple[Explanation, SentPrompt]:
    """Like `explain`, for a call that has no earlier one in its session."""
    counts = count(call)
    plain = _UNCOUNTED_FIRST if counts.usage.cached is None else _FIRST
    return openings.explain(call, counts.usage) or plain, _as_sent(call, counts, "")


def explain(earlier: SentPrompt, call: EndedCall) -> tuple[Explanation, SentPrompt]:
    """Also corrects the reply's usage, and gives what the session's next prompt is to be compared with."""
    found = differences(earlier.outline, call.outline, call.details)
    upheaval = _upheaval(earlier, call, found)
    counts = count(call, earlier, bool(upheaval or found), is_compacted=upheaval is _COMPACTION)
    changes, harmless = [], earlier.harmless
    if upheaval:
        changes = [upheaval, *[each.explanation for each in found if upheaval is not _COMPACTION]]
    elif found:
        changes, harmless = _not_served(found, earlier, call.outline.size, counts.usage)

    sent, lost = _as_sent(call, counts, harmless), _lost_tokens(earlier, call, counts, only_grew=not changes)
    if lost is None and not changes:
        return _UNCOUNTED, sent
    cached, tokens, earlier_tokens = counts.usage.cached or 0, counts.usage.input or 0, counts.earlier or 0
    # A short summary loses next to nothing, and still the earlier prompt was not served.
    has_shrunk = upheaval is _COMPACTION and tokens < earlier_tokens
    if lost == 0 and not has_shrunk and (cached or not changes):
        if not found:
            call.traffic.learn_from_hit(call.session_id, earlier_tokens, cached)
        return _changed_reply(earlier, call, counts) or _HIT, sent
    if lost and not upheaval:
        changes += causes_of_miss(earlier, call, cached)
    first, *also = changes or [left_to_the_provider(earlier, call, cached, tokens)]
    return replace(first, lost_tokens=lost, also=tuple(also[:MAX_ALSO])), sent


def _as_sent(call: EndedCall, counts: Counts, harmless: str) -> SentPrompt:
    usage, provider, reply, long_reply = counts.usage, call.provider, call.reply, None
    output = reply.usage.output or 0
    if provider.caches_replies and ROUNDING < output <= LONGEST_COMPARED_REPLY and not reply.other_choices:
        long_reply = reply_digest(provider.api, reply.text, reply.tool_calls), output
    return SentPrompt(
        call.outline,
        call.upstream,
        call.sent if provider.takes_markers else call.ended,  # Anthropic counts from a call's start
        usage.input,
        declined=usage.cached == usage.cache_written == 0,
        readings=counts.readings,
        reported_cached=provider.reports_cached,
        in_cache=usage.read_or_written if call.outline.markers else 0,
        host=call.host,
        harmless=harmless,
        reply=long_reply,
    )


def _upheaval(earlier: SentPrompt, call: EndedCall, found: list[Difference]) -> Explanation | None:
    """What keeps the earlier prompt from being served, however alike the two are."""
    old, new = earlier.outline, call.outline
    if earlier.upstream != call.upstream:
        return Explanation(Cause.UPSTREAM_CHANGED)
    if old.model != new.model:
        return Explanation(Cause.MODEL_CHANGED)
    if earlier.host != call.host and earlier.host and call.host:
        return Explanation(Cause.UPSTREAM_CHANGED, evidence=MissEvidence(by_gateway=True))
    if earlier.summarised or (found and summary_replaces_history(old, new)):
        return _COMPACTION
    if not old.is_whole and new.is_whole and not found:  # that history was never seen whole
        return _UNCOUNTED_FIRST
    return None


def _not_served(
    found: list[Difference], earlier: SentPrompt, size: int, usage: Usage
) -> tuple[list[Explanation], str]:
    """What was served cannot be the cause. Also returns the session's harmless differences."""
    cached, harmless = usage.cached or 0, earlier.harmless.split()
    if not (cached and size and usage.input):
        return [each.explanation for each in found if each.key not in harmless], earlier.harmless
    rate = usage.input / size if usage.input > LEAST_TOKENS_PER_BYTE * size else 2 * LEAST_TOKENS_PER_BYTE
    is_hit = earlier.tokens is not None and cached + ROUNDING >= earlier.tokens
    causes, served = [], []
    for each in found:
        # A count that no text of this size could have, or a parameter, leaves the last difference standing.
        may_be_cleared = each is not found[-1] or (rate <= 1 and not each.explanation.parameter)
        margin = 1 if is_hit or each.key in harmless else SURELY_PAST
        if not (may_be_cleared and each.begins_by and cached > margin * rate * each.begins_by + ROUNDING):
            causes.append(each.explanation)
        elif cached < SURELY_SHORT * rate * each.ends_by:  # text that has moved hides a further change
            causes.append(SOMEWHERE_IN_SYSTEM)
        elif each.key:
            served.append(each.key)
    return causes, " ".join(list(dict.fromkeys(harmless + served))[-MAX_ALSO:])


def _lost_tokens(earlier: SentPrompt, call: EndedCall, counts: Counts, only_grew: bool) -> int | None:
    cached, granularity = counts.usage.cached, call.provider.granularity
    if cached is None or counts.usage.input is None or counts.earlier is None:
        return None
    reusable = min(counts.earlier, counts.usage.input)
    if only_grew and not cached:
        markers = earlier.outline.markers
        was_too_short = earlier.declined and markers and markers.messages >= earlier.outline.message_count
        if reusable < (LARGEST_MINIMUM if was_too_short else granularity.minimum):
            return 0
    if (lost := reusable - cached) <= granularity.slack(cached, only_grew):
        return 0
    caches_blocks = only_grew and not (call.outline.markers or call.provider.server)
    return None if caches_blocks and granularity.may_be_rounding(lost) else lost


def _changed_reply(earlier: SentPrompt, call: EndedCall, counts: Counts) -> Explanation | None:
    """An inference engine caches what it has written too, and finds it only if it comes back the same."""
    note, cached = call.details.changed_reply, counts.usage.cached
    if not (note and earlier.reply and cached):
        return None
    lost = min((counts.earlier or 0) + earlier.reply[1], counts.usage.input or 0) - cached
    if lost <= call.provider.granularity.slack(cached, only_grew=True):
        return None
    evidence = MissEvidence(reply_changed=True)
    return replace(edit_of(note), lost_tokens=lost, role="assistant", evidence=evidence)
