"""Finds sessions by digests of what they last sent and heard, never by a scan."""

from collections.abc import Hashable, Iterable
from itertools import islice

from xxhash import xxh3_64_intdigest

from agenthint_proxy.facts.history import DIGEST_SIZE, RESPONSE, digests_in
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.sessions.session import Call, Session

CANDIDATES = 8  # of the sessions under one key, the newest are tried
MAX_HEARD = 4096 * DIGEST_SIZE
FIRST_HEARD, LAST_HEARD, OPENING = 2 * DIGEST_SIZE, 16 * DIGEST_SIZE, 10 * DIGEST_SIZE
FIRST_PHRASES, LAST_PHRASES = 3, 9
MAX_SUMMARY_MARKS = 24


class Shelf:
    """Sessions by key. Nearly every key has one session, which is then kept without a container."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Session | dict[Session, None]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> list[Session]:
        entry = self._entries.get(key)
        if isinstance(entry, dict):
            return list(islice(reversed(entry), CANDIDATES))
        return [] if entry is None else [entry]

    def known(self, keys: Iterable[bytes]) -> list[bytes]:
        return list(filter(self._entries.__contains__, keys))

    def swap(self, session: Session, old: Iterable[Hashable], new: Iterable[Hashable]) -> None:
        entries = self._entries
        for key in old:
            entry = entries.get(key)
            if entry is session:
                del entries[key]
            elif isinstance(entry, dict):
                entry.pop(session, None)
                if len(entry) == 1:
                    entries[key] = next(iter(entry))
        for key in new:
            entry = entries.setdefault(key, session)
            if isinstance(entry, dict):
                entry.pop(session, None)
                entry[session] = None
            elif entry is not session:
                entries[key] = {entry: None, session: None}


def asked_key(history: bytes | memoryview) -> int:
    return xxh3_64_intdigest(history)


def answered_key(history_and_reply: bytes) -> int:
    return xxh3_64_intdigest(history_and_reply, 1)


def echo_key(last_unit_and_reply: bytes) -> int:
    return xxh3_64_intdigest(last_unit_and_reply, 2)


def failed_key(previous: bytes, history: bytes) -> int:
    return xxh3_64_intdigest(previous + history, 3)


def _tips(call: Call | None) -> tuple[int, ...]:
    if call is None:
        return ()
    keys = [] if call.partial else [asked_key(call.history)]
    if call.failed:
        keys.append(failed_key(call.previous, call.history))
    elif call.outcome is Outcome.COMPLETE and call.reply:
        keys.append(echo_key(call.history[-DIGEST_SIZE:] + call.reply))
        if not call.partial:
            keys.append(answered_key(call.history + call.reply))
    return tuple(keys)


def _stays_filed(session: Session, unit: bytes) -> bool:
    """A fork shares its parent's beginning, so the replies between that and the latest need no entry."""
    opening = session.call.history[:OPENING] if session.call else b""
    return (
        unit[:1] == RESPONSE
        or unit in opening
        or unit in session.heard[-LAST_HEARD:] + session.heard[:FIRST_HEARD]
    )


def _filed_replies(session: Session) -> list[bytes]:
    return [unit for unit in digests_in(session.heard) if _stays_filed(session, unit)]


class Index:
    def __init__(self) -> None:
        self.tips = Shelf()
        """By the latest call, and how it ended."""
        self.replies = Shelf()
        """By the first and latest digests that the model has sent it, and by every response id."""
        self.phrases = Shelf()
        """By phrases from its first and latest messages, which a side call may quote."""
        self.summaries = Shelf()
        """By phrases from the replies to its side calls, any of which may come back as a summary."""
        self.last_words = Shelf()
        """By phrases from its latest reply, which may come back edited, or prove to have been a summary."""
        self.handoffs = Shelf()
        """By its first phrase, while it waits on a tool that hands it to another agent."""
        self.errands = Shelf()
        """By the ids of its latest tool calls, and phrases from their arguments."""

    def add(self, session: Session) -> None:
        self.file_call(session)
        self.replies.swap(session, (), _filed_replies(session))
        for shelf, keys in self._marks(session):
            shelf.swap(session, (), keys)

    def remove(self, session: Session) -> None:
        self.tips.swap(session, session.tips, ())
        self.replies.swap(session, digests_in(session.heard), ())
        for shelf, keys in self._marks(session):
            shelf.swap(session, keys, ())

    def _marks(self, session: Session) -> list[tuple[Shelf, tuple[int, ...]]]:
        return [
            (self.phrases, session.phrases),
            (self.summaries, session.summaries),
            (self.last_words, session.last_words),
            (self.handoffs, session.handoff),
            (self.errands, session.errands),
        ]

    def file_call(self, session: Session) -> None:
        tips = _tips(session.call)
        self.tips.swap(session, session.tips, tips)
        session.tips = tips

    def file_reply(self, session: Session, digests: bytes) -> None:
        start = max(FIRST_HEARD, len(session.heard) - LAST_HEARD)
        session.heard += digests
        aged = digests_in(session.heard[start:-LAST_HEARD])
        self.replies.swap(session, (), digests_in(digests))
        self.replies.swap(session, [unit for unit in aged if not _stays_filed(session, unit)], ())
        if len(session.heard) > MAX_HEARD:
            self.replies.swap(session, digests_in(session.heard), ())
            session.heard = session.heard[-MAX_HEARD // 2 :]
            self.replies.swap(session, (), _filed_replies(session))

    def file_phrases(self, session: Session, marks: tuple[int, ...]) -> None:
        for mark in marks:
            phrases = session.phrases
            if mark not in phrases:
                full = len(phrases) >= FIRST_PHRASES + LAST_PHRASES
                self.phrases.swap(session, phrases[FIRST_PHRASES : FIRST_PHRASES + full], (mark,))
                session.phrases = (*phrases[:FIRST_PHRASES], *phrases[FIRST_PHRASES + full :], mark)

    def file_summaries(self, session: Session, marks: tuple[int, ...]) -> None:
        marks = marks[-MAX_SUMMARY_MARKS:]
        self.summaries.swap(session, session.summaries, marks)
        session.summaries = marks

    def file_last_words(self, session: Session, marks: tuple[int, ...]) -> None:
        self.last_words.swap(session, session.last_words, marks)
        session.last_words = marks

    def file_handoff(self, session: Session, marks: tuple[int, ...]) -> None:
        self.handoffs.swap(session, session.handoff, marks)
        session.handoff = marks

    def file_errands(self, session: Session, marks: tuple[int, ...]) -> None:
        self.errands.swap(session, session.errands, marks)
        session.errands = marks
