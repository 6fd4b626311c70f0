"""The keys under which a session can be found. They follow from the session alone."""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts.history import DIGEST_SIZE, digests_in
from agenthint_proxy.sessions.session import Call, Session

# A fork shares its parent's beginning, so the replies between that and the latest need no key.
FIRST_REPLIES, LAST_REPLIES = 2 * DIGEST_SIZE, 16 * DIGEST_SIZE
OPENING = 10 * DIGEST_SIZE

Key = int | bytes
"""One of the hashes below, a phrase's hash, or the digest of a reply or a response id."""


def request_key(history: bytes | memoryview) -> int:
    return xxh3_64_intdigest(history)


def answered_key(history_and_reply: bytes) -> int:
    return xxh3_64_intdigest(history_and_reply, 1)


def last_exchange_key(last_piece_and_reply: bytes) -> int:
    return xxh3_64_intdigest(last_piece_and_reply, 2)


def failed_key(previous: bytes, history: bytes) -> int:
    return xxh3_64_intdigest(previous + history, 3)


def side_thread_key(last_piece_and_reply: bytes) -> int:
    return xxh3_64_intdigest(last_piece_and_reply, 4)


def _call_keys(call: Call) -> list[int]:
    keys = [last_exchange_key(call.history[-DIGEST_SIZE:] + reply) for reply in call.replies]
    if not call.partial:
        keys += [request_key(call.history), *[answered_key(call.history + reply) for reply in call.replies]]
    if call.failed:
        keys.append(failed_key(call.previous, call.history))
    return keys


def _reply_keys(replies: bytes, history: bytes) -> Iterable[bytes]:
    if len(replies) <= FIRST_REPLIES + LAST_REPLIES:
        return digests_in(replies)
    in_opening = [digest for digest in digests_in(history[:OPENING]) if digest in replies]
    return digests_in(replies[:FIRST_REPLIES] + replies[-LAST_REPLIES:]) + in_opening


def keys_of(session: Session) -> set[Key]:
    kept, call = session.fingerprints, session.call
    if call is None:
        return set()
    keys: set[Key] = {
        *_call_keys(call),
        *_reply_keys(kept.reply_digests, call.history),
        *kept.response_ids,
        *kept.tool_call_ids,
        *kept.questions,
        *kept.exchanges,
        *kept.last_reply,
        *kept.arguments,
        *kept.summaries,
    }
    if kept.side_exchange:
        keys.add(side_thread_key(kept.side_exchange))
    return keys
