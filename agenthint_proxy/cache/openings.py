"""Compares a session's first call with those of recent sessions, whose beginning it might have shared."""

from array import array
from bisect import bisect_left
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.counting import BYTES_PER_TOKEN
from agenthint_proxy.cache.difference import SHORTEST_OPENING, differences_in_opening
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence, Where
from agenthint_proxy.cache.misses import no_marker
from agenthint_proxy.config.keys import KIB
from agenthint_proxy.facts.outline import HASH_SIZE, Outline, Sentences
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Outcome, Usage

REMEMBERED_BYTES, ENTRY_BYTES = 512 * KIB, 600
COMPARED = 6  # the last different openings at one provider
LONGEST_RECENT_S = 3600  # where the cache has no lifetime
MUCH_THE_SAME = 0.7
FEWEST_TOKENS_PER_BYTE = 1 / 12
MARGIN = 0.2  # of the common text, as its tokens are only an estimate


class _Seen(Struct, gc=False):
    session_id: str
    outline: Outline
    sentences: Sentences
    ended: float

    @property
    def bytes(self) -> int:
        tools = self.outline.tools
        return (
            sum(map(len, (*self.sentences, self.outline.opening.spans, tools.digests, tools.names)))
            + ENTRY_BYTES
        )


class Openings:
    def __init__(self) -> None:
        self._seen: Recent[list[_Seen]] = Recent(
            REMEMBERED_BYTES, lambda seen: sum([each.bytes for each in seen])
        )

    def explain(self, provider_key: object, call: EndedCall, usage: Usage) -> Explanation | None:
        """None when there was nothing to share, or it was shared."""
        new = call.outline
        if new.tools.size + new.opening.size < SHORTEST_OPENING or call.reply.outcome is not Outcome.COMPLETE:
            return None
        oldest = call.sent - 1000 * (call.provider.lifetime_s(new) or LONGEST_RECENT_S)
        recent = [each for each in self._seen.get(provider_key) or () if each.ended >= oldest]
        same = [each for each in recent if _is_the_same(each.outline, new)]
        sentences = new.details.sentences if new.details and new.details.sentences else Sentences(b"", b"")
        seen = _Seen(call.session_id, Outline(new.model, new.tools, new.opening), sentences, call.ended)
        self._seen.put(provider_key, [seen, *[each for each in recent if each not in same]][:COMPARED])
        is_unmarked = call.provider.caches_on_request(new) and not new.lifetime_s
        if same:
            lost = _lost(call, usage, new.tools.size + new.opening.size, new.tools.size + new.opening.size)
            if lost and is_unmarked:
                return replace(no_marker(call), lost_tokens=lost)
            if lost and _marks_only_its_own_text(call) and same[0].ended <= call.sent:
                evidence = MissEvidence(like_session=same[0].session_id)
                return Explanation(
                    Cause.PREFIX_NOT_SHARED, lost, Where("message", new.leading), evidence=evidence
                )
            return None
        if new.markers:  # what a marker writes can be read only once its call is being answered
            recent = [each for each in recent if each.ended <= call.sent]
        own = frozenset(array("q", sentences.hashes))
        for other in sorted(recent, key=lambda each: -_in_common_at_start(each.outline, new)):
            if common := _common_sizes(other, seen, own):
                found = _not_shared(other, call, usage, *common)
                return replace(found, also=(*found.also, no_marker(call))) if found and is_unmarked else found
        return None


def _marks_only_its_own_text(call: EndedCall) -> bool:
    """Such a provider stores a prompt only as far as a marker, so a beginning without one is never shared."""
    new, markers = call.outline, call.outline.markers
    if not (markers and call.provider.caches_on_request(new) and new.opening.size) or markers.on_instructions:
        return False
    return markers.messages > new.leading and len(markers.blocks) == 1


def _is_the_same(old: Outline, new: Outline) -> bool:
    return old.tools.digests == new.tools.digests and old.opening.spans == new.opening.spans


def _in_common_at_start(old: Outline, new: Outline) -> int:
    if old.tools.digests != new.tools.digests:
        return -1
    spans, others = new.opening.spans, old.opening.spans
    return bisect_left(range(len(spans)), True, key=lambda size: not others.startswith(spans[: size + 1]))


def _common_sizes(old: _Seen, new: _Seen, new_sentences: frozenset[int]) -> tuple[float, float] | None:
    """The bytes of the new tools and system text that the old have too. None unless that is most of each."""
    tools, opening = new.outline.tools, new.outline.opening
    old_tools, new_tools = array("I", old.outline.tools.digests), array("I", tools.digests)
    of_tools = len(set(old_tools).intersection(new_tools)) / (len(tools.digests) // HASH_SIZE or 1)
    lengths, is_common = (
        array("H", old.sentences.lengths),
        map(new_sentences.__contains__, array("q", old.sentences.hashes)),
    )
    new_length = sum(array("H", new.sentences.lengths))
    of_system = min(1, sum(compress(lengths, is_common)) / (new_length or 1))
    if (new_tools and of_tools < MUCH_THE_SAME) or (new_length and of_system < MUCH_THE_SAME):
        return None
    return of_tools * tools.size, of_system * opening.size


def _not_shared(
    other: _Seen, call: EndedCall, usage: Usage, tools: float, system: float
) -> Explanation | None:
    new, cached = call.outline, usage.cached or 0
    if not (found := differences_in_opening(other.outline, new)):
        return None
    first, *rest = [each.explanation for each in found]
    after = tools + system
    if first.where and first.where.part == "system":
        after = max(0, system - (first.where.offset or 0) * new.opening.size / (new.opening.characters or 1))
        # Some templates put the tools after the system text. After a hit, the count shows what was served.
        after += tools if cached or 2 * after > system else 0
    lost = _lost(call, usage, tools + system, after)
    # A sub-agent is meant to have other tools, so those are worth a word only where the counts show a cost.
    if lost == 0 or (lost is None and (first.added or first.removed)):
        return None
    evidence = MissEvidence(like_session=other.session_id)
    also = tuple([replace(each, cause=Cause.PREFIX_NOT_SHARED, evidence=evidence) for each in rest])
    return replace(first, cause=Cause.PREFIX_NOT_SHARED, lost_tokens=lost, evidence=evidence, also=also)


def _lost(call: EndedCall, usage: Usage, common_bytes: float, bytes_at_stake: float) -> int | None:
    """0 when it is too little to be sure of, and None when it would be enough but there are no counts."""
    tokens, cached, granularity = usage.input or 0, usage.cached or 0, call.provider.granularity
    # A test's mock gives any count, and the bytes of an image are not those of text.
    is_text = tokens > FEWEST_TOKENS_PER_BYTE * call.outline.size
    if cached and not is_text:
        return 0
    rate = tokens / call.outline.size if is_text else 1 / BYTES_PER_TOKEN
    common = rate * common_bytes
    lost = min(common - cached, rate * bytes_at_stake)
    if common < granularity.minimum or lost <= max(MARGIN * common, granularity.slack(cached or 1, True)):
        return 0
    return round(lost) if is_text and usage.cached is not None else None
