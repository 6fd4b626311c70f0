"""Compares a session's first call with those of recent sessions, whose beginning it might have shared."""

from array import array
from itertools import compress
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.counting import BYTES_PER_TOKEN
from agenthint_proxy.cache.difference import differences_in_opening
from agenthint_proxy.cache.ended_call import EndedCall
from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence, Where
from agenthint_proxy.cache.misses import no_marker
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.facts.details import Sentences
from agenthint_proxy.facts.history import common_length
from agenthint_proxy.facts.outline import Outline
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.reply import Outcome, Usage

REMEMBERED_BYTES, ENTRY_BYTES = 512 * KIB, 600
SHORTEST_OPENING = 1000  # bytes; less is not worth sharing between sessions
OPENINGS_COMPARED = 6  # the last different openings at one provider
LONGEST_RECENT_S = 3600  # where the cache has no lifetime
MUCH_THE_SAME = 0.7
LEAST_CREDIBLE_RATE = 1 / 12  # tokens a byte
UNSURE_SHARE = 0.2  # of the common text, as its tokens are only an estimate


class _Seen(Struct, gc=False):
    session_id: str
    outline: Outline
    sentences: Sentences
    ended: float

    @property
    def memory(self) -> int:
        tools, system = self.outline.tools, self.outline.system
        return ENTRY_BYTES + sum(map(len, (*self.sentences, system.spans, tools.digests, tools.names)))


class Openings:
    def __init__(self) -> None:
        self._by_provider: Recent[list[_Seen]] = Recent(
            REMEMBERED_BYTES, lambda seen: sum([each.memory for each in seen])
        )

    def explain(self, call: EndedCall, usage: Usage) -> Explanation | None:
        """None when there was nothing to share, or it was shared."""
        new, provider = call.outline, call.provider
        if new.opening_size < SHORTEST_OPENING or call.reply.outcome is not Outcome.COMPLETE:
            return None
        oldest = call.sent - 1000 * (provider.lifetime_s(new) or LONGEST_RECENT_S)
        recent = [each for each in self._by_provider.get(provider) or () if each.ended >= oldest]
        for each in recent:
            if _is_the_same(each.outline, new):
                found = _beside_the_same(each, call, usage)
                each.session_id, each.ended = call.session_id, call.ended
                return found
        recent.sort(key=lambda each: -each.ended)
        opening = Outline(new.model, new.tools, new.system)
        seen = _Seen(call.session_id, opening, call.details.sentences, call.ended)
        self._by_provider.put(provider, [seen, *recent][:OPENINGS_COMPARED])
        if new.markers:  # what a marker writes can be read only once its call is being answered
            recent = [each for each in recent if each.ended <= call.sent]
        for other in sorted(recent, key=lambda each: -_in_common_at_start(each.outline, new)):
            if common := _common_sizes(other, seen):
                return _beside_a_like_one(other, call, usage, *common)
        return None


def _is_the_same(old: Outline, new: Outline) -> bool:
    return old.tools.digests == new.tools.digests and old.system.spans == new.system.spans


def _beside_the_same(other: _Seen, call: EndedCall, usage: Usage) -> Explanation | None:
    """A provider that caches on request stores a prompt only as far as a marker, so an opening needs one."""
    new, markers = call.outline, call.outline.markers
    if not (call.provider.caches_on_request(new) and (lost := _lost(call, usage, new.opening_size))):
        return None
    if not new.lifetime_s:
        return replace(no_marker(call), lost_tokens=lost)
    if not (markers and new.system.size) or markers.on_instructions or other.ended > call.sent:
        return None
    if markers.messages <= new.leading or len(markers.blocks) != 1:
        return None
    evidence = MissEvidence(like_session=other.session_id)
    return Explanation(Cause.PREFIX_NOT_SHARED, lost, Where("message", new.leading), evidence=evidence)


def _in_common_at_start(old: Outline, new: Outline) -> int:
    return common_length(new.system.spans, old.system.spans) if old.tools.digests == new.tools.digests else -1


def _common_sizes(old: _Seen, new: _Seen) -> tuple[float, float] | None:
    """The bytes of the new tools and system text that the old have too. None unless that is most of each."""
    old_tools, new_tools = array("I", old.outline.tools.digests), array("I", new.outline.tools.digests)
    of_tools = len(set(old_tools).intersection(new_tools)) / (len(new_tools) or 1)
    is_common = map(set(array("q", new.sentences.hashes)).__contains__, array("q", old.sentences.hashes))
    new_length = sum(array("H", new.sentences.lengths))
    of_system = min(1, sum(compress(array("H", old.sentences.lengths), is_common)) / (new_length or 1))
    if (new_tools and of_tools < MUCH_THE_SAME) or (new_length and of_system < MUCH_THE_SAME):
        return None
    return of_tools * new.outline.tools.size, of_system * new.outline.system.size


def _beside_a_like_one(
    other: _Seen, call: EndedCall, usage: Usage, tools: float, system: float
) -> Explanation | None:
    """`tools` and `system` are the bytes that they have in common."""
    new, evidence = call.outline, MissEvidence(like_session=other.session_id)
    if not (found := differences_in_opening(other.outline, new)):
        return None
    first, *also = [
        replace(each.explanation, cause=Cause.PREFIX_NOT_SHARED, evidence=evidence) for each in found
    ]
    after = tools + system
    if first.where and first.where.part == "system":
        after = max(0, system - (first.where.offset or 0) * new.system.bytes_per_character)
        # Some templates put the tools after the system text. After a hit, the count shows what was served.
        after += tools if usage.cached or 2 * after > system else 0
    lost = _lost(call, usage, tools + system, after)
    # A sub-agent is meant to have other tools, so those are worth a word only where the counts show a cost.
    if lost == 0 or (lost is None and (first.added or first.removed)):
        return None
    if call.provider.caches_on_request(new) and not new.lifetime_s:
        also.append(no_marker(call))
    return replace(first, lost_tokens=lost, also=tuple(also))


def _lost(call: EndedCall, usage: Usage, common_bytes: float, bytes_at_stake: float = inf) -> int | None:
    """0 when it is too little to be sure of, and None when it would be enough but there are no counts."""
    tokens, cached, granularity = usage.input or 0, usage.cached or 0, call.provider.granularity
    # A test's mock gives any count, and the bytes of an image are not those of text.
    is_text = tokens > LEAST_CREDIBLE_RATE * call.outline.size
    if cached and not is_text:
        return 0
    rate = tokens / call.outline.size if is_text else 1 / BYTES_PER_TOKEN
    common = rate * common_bytes
    lost = min(common - cached, rate * bytes_at_stake)
    too_little = max(UNSURE_SHARE * common, granularity.slack(cached or 1, only_grew=True))
    if common < granularity.minimum or lost <= too_little:
        return 0
    return round(lost) if is_text and usage.cached is not None else None
