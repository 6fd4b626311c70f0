"""What a request quotes: a summary coming back, a conversation laid out as text, a delegated task."""

import re
from collections.abc import Hashable, Iterable
from functools import cached_property

from agenthint_proxy.facts.history import (
    DIGEST_SIZE,
    RESULT,
    SYSTEM,
    TEXT,
    UNIQUE_CALL,
    UNIQUE_ID_LENGTH,
    USER_TEXT,
    Piece,
    digests_in,
    ends_of,
    history_of,
)
from agenthint_proxy.facts.request import Chore, Prompt
from agenthint_proxy.sessions.index import Index, Shelf
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.phrases import all_marks, opening_mark
from agenthint_proxy.sessions.session import Call, Session

SEARCHED = 16_000  # characters at each end of a message
BUDGET = 100_000  # and in all
RECENT_MS = 600_000
QUOTED_IDS = 64

_LIKE_AN_ID = re.compile(rf"[\w-]{{{UNIQUE_ID_LENGTH},}}", re.ASCII)


def _is_quoted(marks: tuple[int, ...], among: set[int]) -> bool:
    """A third will do, as agents cut the model's notes to itself out of a summary."""
    return bool(marks) and 3 * len(among.intersection(marks)) >= len(marks)


def _by_hits(shelf: Shelf, marks: Iterable[Hashable]) -> list[tuple[Session, int]]:
    hits: dict[Session, int] = {}
    for mark in marks if shelf else ():
        for session in shelf.get(mark):
            hits[session] = hits.get(session, 0) + 1
    return sorted(hits.items(), key=lambda hit: (hit[1], hit[0].seen), reverse=True)


class Quotes:
    """Reads the text on first use. An ordinary next call never needs it."""

    def __init__(self, prompt: Prompt, index: Index) -> None:
        self._prompt, self._index = prompt, index

    @cached_property
    def _marks(self) -> dict[Piece, tuple[int, ...]]:
        marks: dict[Piece, tuple[int, ...]] = {}
        budget = BUDGET
        for piece in self._prompt.latest[::-1] + self._prompt.source.opening():
            kind, text = piece
            is_said = kind in USER_TEXT or kind == TEXT or not self._prompt.history
            if budget > 0 and is_said and piece not in marks:
                marks[piece] = all_marks(text, SEARCHED)
                budget -= min(len(text), 2 * SEARCHED)
        return marks

    @cached_property
    def by_user(self) -> set[int]:
        return {mark for (kind, _), marks in self._marks.items() if kind != TEXT for mark in marks}

    @cached_property
    def _by_anyone(self) -> set[int]:
        return {mark for marks in self._marks.values() for mark in marks}

    @cached_property
    def _anywhere(self) -> set[int]:
        """Some agents put the summary in a system message or a tool result."""
        others = [text for kind, text in self._prompt.source.opening() if kind in (SYSTEM, RESULT)]
        return self._by_anyone.union(*(all_marks(text, SEARCHED) for text in others[:4]))

    def carries(self, piece: Piece, marks: tuple[int, ...]) -> bool:
        return not set(marks).isdisjoint(self._marks.get(piece, ()))

    def has_summary_of(self, session: Session) -> bool:
        """The reply to one of the session's side calls has come back. One of several is enough."""
        return bool(session.summaries) and not self._anywhere.isdisjoint(session.summaries)

    def has_last_words_of(self, session: Session) -> bool:
        """The session's latest reply has come back, and not as that conversation's next message."""
        call = session.call
        history = self._prompt.history
        if (
            call is None
            or history.startswith(call.history)
            or call.history[-DIGEST_SIZE:] + call.reply in history
        ):
            return False
        return _is_quoted(session.last_words, self._by_anyone if call.chore > Chore.NO else self.by_user)

    def summarised(self) -> list[Session]:
        """Sessions whose summary this may hold, likeliest first."""
        index = self._index
        # Reading the system prompt is only worth it while some summary is outstanding.
        ranked = _by_hits(index.summaries, self._anywhere) if index.summaries else []
        return [session for session, _ in ranked + _by_hits(index.last_words, self._by_anyone)]

    @cached_property
    def callers(self) -> list[Session]:
        """The session whose tool-call ids the text holds most. Unlike a phrase, an id has one owner."""
        ids = [found for _, text in self._marks for found in _LIKE_AN_ID.findall(ends_of(text, SEARCHED))]
        digests = digests_in(history_of((UNIQUE_CALL, found) for found in dict.fromkeys(ids[-QUOTED_IDS:])))
        ranked = _by_hits(self._index.replies, digests)
        return [session for session, hits in ranked if hits == ranked[0][1]]

    @cached_property
    def _last_said(self) -> Piece:
        return next((piece for piece in reversed(self._prompt.latest) if piece[0] == TEXT), (TEXT, ""))

    def with_reply_edited(self) -> list[Session]:
        """Sessions whose latest reply is in what the model is last shown to say, likeliest first."""
        marks = set(self._marks.get(self._last_said, ()))
        return [s for s, _ in _by_hits(self._index.last_words, marks) if _is_quoted(s.last_words, marks)]

    def begins_with_reply_of(self, call: Call) -> bool:
        return history_of([(TEXT, self._last_said[1][: call.reply_length])]) == call.reply

    def relays_a_reply(self, session: Session) -> bool:
        """The last message is another agent's latest reply, as in a group chat."""
        text = self._prompt.latest[-1][1] if self._prompt.latest else ""
        speakers = [each for mark in opening_mark(text) for each in self._index.last_words.get(mark)]
        return any(each is not session and each.life.waiting for each in speakers)

    def subjects(self, now: float) -> tuple[list[Session], int]:
        """The sessions that the request quotes most, and how many of their phrases."""
        ranked = _by_hits(self._index.phrases, self.by_user)
        most = ranked[0][1] if ranked else 0
        if len(self.callers) == 1:
            return self.callers, most
        # One phrase may be no more than the same question asked again another day.
        return [s for s, hits in ranked if hits == most and (hits > 1 or now - s.seen < RECENT_MS)], most

    def is_delegated(self) -> bool:
        """It repeats an argument of a tool call that some session is waiting on."""
        errands = self._index.errands
        return any(s.life.state is State.TOOL for mark in self.by_user for s in errands.get(mark))
