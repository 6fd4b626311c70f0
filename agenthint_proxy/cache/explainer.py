"""Joins what changed in a prompt with what the provider reports. The report has the last word."""

from msgspec.structs import replace

from agenthint_proxy.apis.inspection import reply_form
from agenthint_proxy.cache.counting import ROUNDING, Growth, settle
from agenthint_proxy.cache.difference import Difference, differences, summary_replaces_history
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence, Where
from agenthint_proxy.cache.misses import causes_of_miss, left_to_the_provider
from agenthint_proxy.cache.openings import Openings
from agenthint_proxy.facts.history import CALL, DIGEST_SIZE, UNIQUE_CALL
from agenthint_proxy.facts.outline import HASH_SIZE, Outline, Readings, SentPrompt
from agenthint_proxy.facts.reply import Reply, Usage

LARGEST_MINIMUM = 4096  # Anthropic's, for some models
MAX_ALSO = 8
LONGEST_COMPARED_REPLY = 16_384  # tokens
# A place in tokens is estimated from one in bytes, and is taken to be right within these factors.
SURELY_PAST, SURELY_SHORT = 1.5, 0.75
LEAST_TOKENS_PER_BYTE = 1 / 6  # below this, a request's bytes are mostly media

# Most calls have one of these, so their records share them.
_PLAIN = {(cause, lost): Explanation(cause, lost) for cause in Cause for lost in (0, None)}
_HIT, _UNKNOWN = _PLAIN[Cause.NONE, 0], Usage()
_BY_GATEWAY = Explanation(Cause.UPSTREAM_CHANGED, evidence=MissEvidence(by_gateway=True))


def explain_first(
    call: EndedCall, openings: Openings, provider_key: object
) -> tuple[Explanation, SentPrompt]:
    """Like `explain`, for a call that has no earlier one in its session."""
    usage, readings, _ = _count(None, call, None)
    found = openings.explain(provider_key, call, usage)
    return found or _PLAIN[Cause.FIRST_CALL, None if usage.cached is None else 0], _as_sent(
        call, usage, readings, ""
    )


def explain(earlier: SentPrompt, call: EndedCall) -> tuple[Explanation, SentPrompt]:
    """Also corrects the reply's usage, and gives what the session's next prompt is to be compared with."""
    found, usage = differences(earlier.outline, call.outline), call.reply.usage
    if not found and _is_plain_hit(earlier, call):  # nearly always
        readings = settle(usage, call.provider)
        call.provider.learn(usage.cached or 0, call.outline, earlier.tokens)
        return _HIT, _as_sent(call, usage, readings, earlier.harmless)
    upheaval = _upheaval(earlier, call)
    usage, readings, earlier_tokens = _count(
        earlier, call, upheaval or (found[0].explanation if found else None)
    )
    harmless = earlier.harmless
    if upheaval:
        changes = [upheaval, *[each.explanation for each in found if upheaval.cause is not Cause.COMPACTION]]
    elif found:
        changes, harmless = _not_served(found, earlier, call.outline, usage)
    else:
        changes = []
    sent = _as_sent(call, usage, readings, harmless)
    lost = _lost_tokens(earlier, earlier_tokens, call, usage, only_grew=not changes)
    cached, tokens = usage.cached or 0, usage.input or 0
    # A short summary loses next to nothing, and still the earlier prompt was not served.
    is_compacted = upheaval and upheaval.cause is Cause.COMPACTION and tokens < (earlier_tokens or 0)
    if lost == 0 and not is_compacted and (cached or not changes):
        if call.traffic.hits_wanted > 0 and not found:
            call.traffic.learn(call.session_id, earlier_tokens or 0, cached, is_miss=False)
        return _changed_reply(earlier, earlier_tokens or 0, call, usage) or _HIT, sent
    if lost and not upheaval:
        changes += causes_of_miss(earlier, call, cached)
        changes = changes or [left_to_the_provider(earlier, call, cached, tokens)]
    if not changes:
        return _PLAIN[Cause.NONE, None], sent
    return replace(changes[0], lost_tokens=lost, also=tuple(changes[1 : 1 + MAX_ALSO])), sent


def _is_plain_hit(earlier: SentPrompt, call: EndedCall) -> bool:
    """The earlier prompt was served, the counts fit the request's growth, and they teach nothing new."""
    usage, tokens = call.reply.usage, earlier.tokens
    if not (tokens and usage.cached and usage.input) or usage.first_step or call.outline.details:
        return False
    return (
        tokens - ROUNDING <= usage.cached < SURELY_PAST * tokens
        and 0 <= usage.input - tokens <= call.outline.size - earlier.outline.size
        and call.traffic.hits_wanted <= 0
        and not _ran_hosted_tools(call.reply)
    )


def _as_sent(call: EndedCall, usage: Usage, readings: Readings | None, harmless: str) -> SentPrompt:
    outline, provider, reply = call.outline, call.provider, call.reply
    output = reply.usage.output or 0
    is_worth_comparing = ROUNDING < output <= LONGEST_COMPARED_REPLY and not reply.other_choices
    return SentPrompt(
        replace(outline, details=None) if outline.details else outline,
        call.upstream,
        call.sent if provider.takes_markers else call.ended,  # Anthropic counts from a call's start
        usage.input,
        usage.cached == usage.cache_written == 0,
        readings=readings if readings and readings[0] != readings[1] else None,
        reported_cached=provider.reports_cached,
        in_cache=usage.read_or_written if outline.markers else 0,
        host=call.host,
        harmless=harmless,
        reply=(reply_form(provider.api, reply.text, reply.tool_calls), output)
        if is_worth_comparing
        else None,
    )


def _count(
    earlier: SentPrompt | None, call: EndedCall, change: Explanation | None
) -> tuple[Usage, Readings | None, int | None]:
    """The counts of this request's own prompt, their readings, and the earlier prompt's tokens."""
    usage, provider, growth = call.reply.usage, call.provider, None
    if earlier and earlier.upstream == call.upstream and earlier.outline.model == call.outline.model:
        provider.reports_cached |= earlier.reported_cached  # before a restart, or at another replica
        growth = _growth(earlier, call.outline, change)
    if usage.first_step or _ran_hosted_tools(call.reply):
        settle(usage, provider)
        first_step, usage.first_step = usage.first_step, None
        usage = first_step if first_step and (first_step.input or 0) <= (usage.input or 0) else _UNKNOWN
    readings = settle(usage, provider, call.outline.size, growth)
    if usage.cached:
        provider.learn(usage.cached, call.outline, earlier.tokens if earlier and not change else None)
    if not (growth and readings):
        return usage, readings, earlier.tokens if earlier else None
    if growth.is_too_large(usage):
        return _UNKNOWN, None, None
    return usage, readings, None if growth.is_too_small(usage) else growth.earlier[usage.cache_apart]


def _ran_hosted_tools(reply: Reply) -> bool:
    if len(reply.digests) <= DIGEST_SIZE * len(reply.tool_calls):
        return False
    kinds = reply.digests[::DIGEST_SIZE]
    return kinds.count(CALL) + kinds.count(UNIQUE_CALL) > len(reply.tool_calls)


def _growth(earlier: SentPrompt, new: Outline, change: Explanation | None) -> Growth | None:
    """None when the requests' sizes say nothing of their tokens."""
    old = earlier.outline
    if not (earlier.tokens and old.size and old.is_whole and new.is_whole):
        return None
    is_all_seen = earlier.tokens <= old.size
    if change and (change.cause is Cause.COMPACTION or not is_all_seen):
        return None
    readings = earlier.readings or (earlier.tokens, earlier.tokens)
    return Growth(readings, new.size - old.size, not change, is_all_seen)


def _upheaval(earlier: SentPrompt, call: EndedCall) -> Explanation | None:
    """What keeps the earlier prompt from being served, however alike the two are."""
    old, new = earlier.outline, call.outline
    if earlier.upstream != call.upstream:
        return _PLAIN[Cause.UPSTREAM_CHANGED, None]
    if old.model != new.model:
        return _PLAIN[Cause.MODEL_CHANGED, None]
    if earlier.host != call.host and earlier.host and call.host:
        return _BY_GATEWAY
    if earlier.summarised or summary_replaces_history(old, new):
        return _PLAIN[Cause.COMPACTION, None]
    if new.is_whole and not old.is_whole and not differences(old, new):  # that history was never seen whole
        return _PLAIN[Cause.FIRST_CALL, None]
    return None


def _not_served(
    found: list[Difference], earlier: SentPrompt, outline: Outline, usage: Usage
) -> tuple[list[Explanation], str]:
    """What was served cannot be the cause. Also returns the session's harmless differences."""
    cached, size, harmless = usage.cached or 0, outline.size, earlier.harmless.split()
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
            causes.append(Explanation(Cause.SYSTEM_CHANGED, where=Where("system")))
        elif each.key:
            served.append(each.key)
    return causes, " ".join(list(dict.fromkeys(harmless + served))[-MAX_ALSO:])


def _lost_tokens(
    earlier: SentPrompt, earlier_tokens: int | None, call: EndedCall, usage: Usage, only_grew: bool
) -> int | None:
    cached, granularity = usage.cached, call.provider.granularity
    if cached is None or usage.input is None or earlier_tokens is None:
        return None
    reusable = min(earlier_tokens, usage.input)
    if only_grew and not cached:
        was_declined = earlier.declined and earlier.outline.markers
        is_stuck = was_declined and was_declined.messages < len(earlier.outline.messages) // HASH_SIZE
        if reusable < (LARGEST_MINIMUM if was_declined and not is_stuck else granularity.minimum):
            return 0
    if (lost := reusable - cached) <= granularity.slack(cached, only_grew):
        return 0
    caches_blocks = only_grew and not (call.outline.markers or call.provider.server)
    return None if caches_blocks and granularity.may_be_rounding(lost) else lost


def _changed_reply(
    earlier: SentPrompt, earlier_tokens: int, call: EndedCall, usage: Usage
) -> Explanation | None:
    """An inference engine caches what it has written too, and finds it only if it comes back the same."""
    provider, details, cached = call.provider, call.outline.details, usage.cached or 0
    if not (details and details.changed_reply and earlier.reply and provider.caches_replies and cached):
        return None
    lost = min(earlier_tokens + earlier.reply[1], usage.input or 0) - cached
    if lost <= provider.granularity.slack(cached, only_grew=True):
        return None
    note = details.changed_reply
    where, evidence = Where("message", note.index), MissEvidence(reply_changed=True)
    return Explanation(Cause.HISTORY_EDITED, lost, where, role="assistant", tool=note.tool, evidence=evidence)
