"""How a request's history stands to a session's latest call.

Only *solid* pieces count as history that can be lost: tool calls, tool results, text that the model
really sent, and a message that stands alone between two of its replies. Agents reword, move and
invent the rest from one call to the next.
"""

import enum
import re
from collections import Counter
from itertools import compress

from msgspec import Struct

from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    FROM_MODEL,
    HUMAN,
    MEDIA,
    TEXT,
    UNIQUE_CALL,
    common_length,
    digests_in,
    kinds_of,
    last_reply_end,
    last_reply_in,
)
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Call, Exchange, Session

_REPLY = re.compile(b"[%b]+" % FROM_MODEL)


class Relation(enum.Enum):
    EXTENDS = enum.auto()  # nothing is lost
    REWRITES = enum.auto()  # it goes on from the latest call, and something earlier is lost
    BRANCHES = enum.auto()  # it goes back to an earlier point
    REPLACES = enum.auto()  # none of these


class Alignment(Struct, frozen=True, gc=False):
    session: Session
    relation: Relation
    common: int
    """Pieces from the start that are equal, the reply included."""
    shared: int
    """Pieces in both, wherever they stand."""
    unique_ids: int
    """Tool calls in both whose ids are unique."""
    shares_user_text: bool
    at_last_exchange: bool
    """The request's last reply is the session's latest, and follows the piece that it answered."""

    @property
    def continues(self) -> bool:
        return self.relation in (Relation.EXTENDS, Relation.REWRITES)


def latest_call(session: Session) -> Call:
    assert session.call is not None  # a session has no keys until it has made a call
    return session.call


def is_busy(session: Session) -> bool:
    return latest_call(session).is_open or session.status.state is State.TOOL


def reply_starts(history: bytes) -> list[int]:
    """The offsets where the model begins to speak. Its pieces come in runs, one run a reply."""
    return [run.start() * DIGEST_SIZE for run in _REPLY.finditer(kinds_of(history))]


def count_replies(history: bytes) -> int:
    return len(_REPLY.findall(kinds_of(history)))


def returned_reply(call: Exchange, history: bytes) -> bytes:
    """The call's reply as the history has it: in one of its forms, or item by item in any of them."""
    if not call.other_replies:
        return call.reply
    last = last_reply_in(history)
    if last and set(digests_in(last)).issubset(digests_in(b"".join(call.replies))):
        return last
    return max(call.replies, key=lambda reply: sum([digest in history for digest in digests_in(reply)]))


def align(session: Session, new: bytes) -> Alignment:
    call, from_model = latest_call(session), session.fingerprints.reply_digests
    old, reply = call.history, returned_reply(call, new)
    exchange = old[-DIGEST_SIZE:] + reply
    common = common_length(old + reply, new, DIGEST_SIZE)
    start = min(common * DIGEST_SIZE, len(old))
    rest, spare = digests_in(old[start:]), Counter(digests_in(new[start:]))

    def take(digest: bytes) -> bool:
        spare[digest] -= 1
        return spare[digest] >= 0

    # Replies repeat ("Done."), so the one that follows its own question is claimed first.
    returned = list(filter(take, digests_in(reply))) if exchange in new else []
    present = list(map(take, rest))
    returned = returned or list(filter(take, digests_in(reply)))

    sent = set(digests_in(from_model)) if rest else set()
    solid = list(compress(present, _which_are_solid(rest, old[:start][-DIGEST_SIZE:], sent)))
    kept = [*compress(rest, present), *returned]
    kinds = kinds_of(old[:start] + b"".join(kept))
    unique_ids = kinds_of(old[:start]).count(UNIQUE_CALL) + len({d for d in kept if d[:1] == UNIQUE_CALL})

    if _takes_another_reply(old + reply, common, from_model, new):
        relation = Relation.BRANCHES
    else:
        relation = _relation(call, new, common, solid, bool(returned))
    at_last_exchange = bool(reply) and new.endswith(exchange, 0, last_reply_end(new))
    return Alignment(session, relation, common, len(kinds), unique_ids, HUMAN in kinds, at_last_exchange)


def _which_are_solid(digests: list[bytes], preceding: bytes, sent: set[bytes]) -> list[bool]:
    """`preceding` is the digest before the first of them, if there is one."""
    was_sent = [digest in sent for digest in (preceding, *digests, b"")]
    from_user, text = HUMAN + MEDIA, TEXT[0]
    return [
        was_sent[at] and was_sent[at + 2] if digest[0] in from_user else digest[0] != text or was_sent[at + 1]
        for at, digest in enumerate(digests)
    ]


def _relation(call: Call, new: bytes, common: int, solid: list[bool], reply_returned: bool) -> Relation:
    old = call.history
    lost = not all(solid) or (not common and _head_is_cut(old + call.reply, new))
    if call.is_open:  # whatever this is, it cannot follow a reply that has not ended
        return Relation.BRANCHES if common else Relation.REPLACES
    if reply_returned:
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


def _takes_another_reply(known: bytes, common: int, from_model: bytes, new: bytes) -> bool:
    """Where the two part, the request has another choice, or the reply to an earlier sending of that call."""
    following = new[common * DIGEST_SIZE :][:DIGEST_SIZE]
    return 0 < common * DIGEST_SIZE < len(known) and following in from_model and following not in known


def calls_since(last: Call, history: bytes) -> int:
    """How many replies the history has gained since that call was sent."""
    if history.startswith(last.history):
        return count_replies(history[len(last.history) :])
    if last.reply and (at := history.rfind(last.reply)) >= 0:
        return count_replies(history[at:])
    places = {digest: place for place, digest in enumerate(digests_in(history)) if digest[:1] == UNIQUE_CALL}
    for digest in reversed(digests_in(last.history)):
        if digest in places:
            return count_replies(history[places[digest] * DIGEST_SIZE :]) - 1
    return 1
