"""The keys under which a session can be found. They follow from the session alone."""

import enum
from collections.abc import Iterable, Iterator
from functools import partial

from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts.flat_text import STEPS
from agenthint_proxy.facts.history import DIGEST_SIZE, digests_in
from agenthint_proxy.facts.tenants import Tenant
from agenthint_proxy.sessions.flat_prompts import Point
from agenthint_proxy.sessions.session import Call, Session

# A fork shares its parent's beginning, so the replies between that and the latest need no key.
FIRST_REPLIES, LAST_REPLIES = 2 * DIGEST_SIZE, 16 * DIGEST_SIZE
FIRST_PIECES = 10 * DIGEST_SIZE

Key = int | bytes
"""One of the hashes below, a phrase's hash, or the digest of a reply or a response id."""

request_key = xxh3_64_intdigest  # of a history
answered_key = partial(xxh3_64_intdigest, seed=1)  # of a history and its reply
last_exchange_key = partial(xxh3_64_intdigest, seed=2)  # of a history's last piece and its reply
side_thread_key = partial(xxh3_64_intdigest, seed=4)  # the same, of a side call


def failed_key(previous: bytes, history: bytes) -> int:
    return xxh3_64_intdigest(previous + history, 3)


def answered_without_ids_key(request: int, reply_without_ids: int) -> int:
    """`request` is the key of the request that was answered."""
    return request ^ reply_without_ids


class Role(enum.IntEnum):
    """What a key for a flat prompt or reply says of its session. The lower numbers index `STEPS`."""

    WAITING = 3
    """That is its latest call, which has ended."""
    WAITING_AFTER_BEGINNING = 4
    PASSED = 5
    """It has made another call since."""


def flat_key(role: int, text: int, after: int = 0) -> int:
    """From the hash of a prompt, or from that of a reply and of the prompt that it came `after`."""
    return role ^ text ^ (after >> 1)


def _point_keys(point: Point, role: Role) -> Iterator[int]:
    prompt = point.prompt.exact
    yield from map(flat_key, range(len(STEPS)), point.prompt.hashes)
    for reply in point.replies:
        yield from [flat_key(level, each, prompt) for level, each in enumerate(reply.hashes)]
        yield flat_key(role, reply.exact, prompt)
    if not point.replies:
        yield flat_key(role, prompt)


def _flat_keys(points: tuple[Point, ...], call: Call) -> Iterator[int]:
    *passed, latest = points
    for point in passed:
        yield from _point_keys(point, Role.PASSED)
    if not call.is_open:
        prompt = latest.prompt.exact
        yield from _point_keys(latest, Role.WAITING)
        yield from [flat_key(Role.WAITING_AFTER_BEGINNING, each, prompt) for each in latest.beginnings]
        if call.index > 1:  # only a first prompt could be the mere beginning of another task's
            yield flat_key(Role.WAITING, prompt)


def _call_keys(call: Call) -> list[int]:
    keys = [last_exchange_key(call.history[-DIGEST_SIZE:] + reply) for reply in call.replies]
    if not call.partial:
        request = request_key(call.history)
        keys += [request, *[answered_key(call.history + reply) for reply in call.replies]]
        if call.reply and call.reply_without_ids:
            keys.append(answered_without_ids_key(request, call.reply_without_ids))
    if call.failed:
        keys.append(failed_key(call.previous, call.history))
    return keys


def _reply_keys(replies: bytes, history: bytes) -> Iterable[bytes]:
    if len(replies) <= FIRST_REPLIES + LAST_REPLIES:
        return digests_in(replies)
    at_the_start = [digest for digest in digests_in(history[:FIRST_PIECES]) if digest in replies]
    return digests_in(replies[:FIRST_REPLIES] + replies[-LAST_REPLIES:]) + at_the_start


def keys_of(session: Session) -> set[Key]:
    kept, call = session.fingerprints, session.call
    if call is None:
        return set()
    keys: set[Key] = {*_call_keys(call), *_reply_keys(kept.reply_digests, call.history), *kept.response_ids}
    keys.update(kept.tool_call_ids, kept.arguments)
    keys.update(kept.questions, kept.exchanges, kept.last_reply, *kept.each_summary())
    if kept.points:
        keys.update(_flat_keys(kept.points, call))
    if kept.side_exchange:
        keys.add(side_thread_key(kept.side_exchange))
    if kept.hook_id:
        keys.add(kept.hook_id)
    return set(for_tenant(keys, session.tenant)) if session.tenant else keys


def for_tenant(keys: Iterable[Key], tenant: Tenant) -> list[Key]:
    """Tenants' sessions never stand under one key, so one tenant cannot crowd another out."""
    if not tenant:
        return list(keys)
    return [(int.from_bytes(key) if isinstance(key, bytes) else key) ^ tenant for key in keys]
