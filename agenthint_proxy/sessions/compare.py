"""How a request's history stands to a session's latest call.

Only *solid* digests count as history that can be lost: tool calls, tool results, and text that the
model really sent. Agents reword, move and invent the rest from one call to the next.
"""

import enum
import re
from bisect import bisect_left
from collections import Counter

from msgspec import Struct

from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    FROM_MODEL,
    HUMAN,
    MEDIA,
    TEXT,
    UNIQUE_CALL,
    USER_TEXT,
    digests_in,
    kinds_of,
    last_reply_end,
)
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.sessions.session import Call

_REPLY = re.compile(b"[%b]+" % FROM_MODEL)
_LOOSE = USER_TEXT + MEDIA


class Relation(enum.Enum):
    EXTENDS = enum.auto()  # nothing is lost
    REWRITES = enum.auto()  # it goes on from the latest call, and something earlier is lost
    BRANCHES = enum.auto()  # it goes back to an earlier point
    REPLACES = enum.auto()  # none of these


class Overlap(Struct, gc=False):
    relation: Relation
    common: int
    """Units from the start that are equal, the reply included."""
    shared: int
    """Units in both, wherever they stand."""
    minted: int = 0
    """Unique tool-call ids in both."""
    same_person: bool = True
    """Something that a person wrote is in both."""

    @property
    def continues(self) -> bool:
        return self.relation in (Relation.EXTENDS, Relation.REWRITES)


def common_units(one: bytes, other: bytes) -> int:
    view = memoryview(other)
    counts = range(1, min(len(one), len(other)) // DIGEST_SIZE + 1)
    return bisect_left(counts, True, key=lambda count: not one.startswith(view[: count * DIGEST_SIZE]))


def reply_starts(history: bytes) -> list[int]:
    """Where the model begins to speak, in digests. Its digests come in runs, one run a reply."""
    return [run.start() for run in _REPLY.finditer(kinds_of(history))]


def count_replies(history: bytes) -> int:
    return len(_REPLY.findall(kinds_of(history)))


def compare(call: Call, heard: bytes, prompt: Prompt) -> Overlap:
    """`heard` is every unit that the model has sent to the call's session."""
    old, new = call.history, prompt.history
    if new.startswith(whole := old + call.reply) and call.outcome is not Outcome.OPEN:
        return Overlap(Relation.EXTENDS, len(whole) // DIGEST_SIZE, len(whole) // DIGEST_SIZE)
    common = common_units(whole, new)
    start = min(common * DIGEST_SIZE, len(old))
    rest, spare = digests_in(old[start:]), Counter(digests_in(new[start:]))

    def take(unit: bytes) -> bool:
        spare[unit] -= 1
        return spare[unit] >= 0

    # Replies repeat ("Done."), so the one that follows its own question is claimed first.
    reply = digests_in(call.reply)
    in_place = bool(reply) and old[-DIGEST_SIZE:] + call.reply in new
    echoed = [unit for unit in reply if take(unit)] if in_place else []
    present = [take(unit) for unit in rest]
    echoed = echoed or [unit for unit in reply if take(unit)]

    solid = [
        found
        for unit, found in zip(rest, present, strict=True)
        if unit[0] not in _LOOSE and (unit[:1] != TEXT or unit in heard)
    ]
    kept = [unit for unit, found in zip(rest, present, strict=True) if found] + echoed
    kinds = kinds_of(old[:start] + b"".join(kept))
    minted = kinds.count(UNIQUE_CALL, 0, start // DIGEST_SIZE) + len(
        {u for u in kept if u[:1] == UNIQUE_CALL}
    )
    relation = _relation(call, new, common, solid, bool(echoed))
    if relation is Relation.EXTENDS and new.startswith(old) and _answered_otherwise(call, heard, new):
        relation = Relation.BRANCHES
    return Overlap(relation, common, len(kinds), minted, HUMAN in kinds)


def _relation(call: Call, new: bytes, common: int, solid: list[bool], echoed: bool) -> Relation:
    old = call.history
    lost = not all(solid) or (not common and _head_is_cut(old, new))
    if call.outcome is Outcome.OPEN:  # whatever this is, it cannot follow a reply that has not ended
        return Relation.BRANCHES if common else Relation.REPLACES
    if echoed:
        return Relation.REWRITES if lost else Relation.EXTENDS
    if not lost:
        # The reply is missing. It failed, or the agent dropped or reworded it, or a person went back.
        went_on = new.startswith(old) or not call.reply or count_replies(new) > count_replies(old)
        return Relation.EXTENDS if went_on else Relation.BRANCHES
    # With no reply to look for, the last tool call shows whether the history still reaches its end.
    last_said = old[: last_reply_end(old)][-DIGEST_SIZE:]
    if (solid and solid[-1]) or (not call.reply and last_said[:1] == UNIQUE_CALL and last_said in new):
        return Relation.REWRITES
    went_back = (common or (solid and solid[0])) and solid == sorted(solid, reverse=True)
    return Relation.BRANCHES if went_back else Relation.REPLACES


def _head_is_cut(old: bytes, new: bytes) -> bool:
    """A window has slid. A leading reminder that goes away leaves the first question in place."""
    cut = old.find(new[:DIGEST_SIZE])
    return cut > 0 and count_replies(old[: cut + DIGEST_SIZE]) > 0


def _answered_otherwise(call: Call, heard: bytes, new: bytes) -> bool:
    """The request was sent twice, and this history goes on from the earlier reply."""
    following = new[len(call.history) : len(call.history) + DIGEST_SIZE]
    return bool(call.reply and following) and following in heard and following not in call.reply


def calls_since(last: Call, prompt: Prompt) -> int:
    """How many replies the history has gained since that call was sent."""
    history = prompt.history
    if history.startswith(last.history):
        return count_replies(history[len(last.history) :])
    if last.reply and (at := history.rfind(last.reply)) >= 0:
        return count_replies(history[at:])
    places = {unit: place for place, unit in enumerate(digests_in(history)) if unit[:1] == UNIQUE_CALL}
    for unit in reversed(digests_in(last.history)):
        if unit in places:
            return count_replies(history[places[unit] * DIGEST_SIZE :]) - 1
    return 1
