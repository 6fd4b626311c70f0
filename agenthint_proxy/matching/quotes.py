"""What a request's text holds, as hashes: the phrases and tool-call ids by which it may quote a session."""

import re

from msgspec import Struct

from agenthint_proxy.facts.history import (
    HUMAN,
    RESULT,
    SYSTEM,
    TEXT,
    UNIQUE_CALL,
    UNIQUE_ID_LENGTH,
    Piece,
    ends_of,
    history_of,
)
from agenthint_proxy.facts.lazy import lazy
from agenthint_proxy.facts.phrases import (
    Phrases,
    all_phrases,
    edges_of_sentences,
    first_words_hash,
    phrase_hash,
)
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.sessions.fingerprints import PHRASES_PER_SUMMARY
from agenthint_proxy.sessions.session import Session

SEARCHED = 16_000  # characters at each end of a text
BUDGET = 100_000  # and in all
MAX_TEXTS = 64
MAX_IDS = 64
REMEMBERED_PHRASES = 8000  # under 1 MB
REPLY_SHARE = 1 / 3  # of its phrases; agents trim a reply, or keep only some of its fields

_LIKE_AN_ID = re.compile(rf"[\w-]{{{UNIQUE_ID_LENGTH},}}", re.ASCII)
_COMMAND = re.compile(r"(?m)(?:(?<!>)\n|`)([a-z.][^\n`]{,200})(?<!\w[.?!])(?=`|$)")  # a line or code span
_in_system_prompts: Recent[set[int]] = Recent(REMEMBERED_PHRASES, lambda found: len(found) + 8)


class Quote(Struct, frozen=True, gc=False):
    """How much of one session a request quotes."""

    session: Session
    ids: int
    """Of its tool calls. Unlike a phrase, an id has one owner."""
    questions: int
    """Phrases of what was said to the model, and not passed on by it."""
    exchanges: int
    """Its replies and tool results."""
    arguments: int
    """Phrases of its recent tool calls."""
    has_whole_task: bool

    @property
    def parts(self) -> int:
        return bool(self.questions) + self.exchanges + bool(self.arguments)

    @property
    def weight(self) -> tuple[int, int]:
        return self.ids, self.questions + self.exchanges + self.arguments


def most_quoted(quotes: list[Quote]) -> list[Session]:
    """Of quotes that come the weightiest first."""
    return [quote.session for quote in quotes if quote.weight == quotes[0].weight and any(quote.weight)]


def holds_reply(phrases: set[int], reply: Phrases) -> bool:
    return bool(reply) and len(phrases.intersection(reply)) >= REPLY_SHARE * len(reply)


def holds_summary(phrases: set[int], summary: Phrases, is_long: bool = False) -> bool:
    """Other tasks' summaries share stock sentences, so a short one is known only as a whole."""
    if is_long or len(summary) >= PHRASES_PER_SUMMARY:
        return len(phrases.intersection(summary)) > len(summary) // 2
    return bool(summary) and phrases.issuperset(summary)


def _phrases_of(kind: bytes, text: str) -> set[int]:
    """Every conversation of an agent begins with one system prompt, so what is in it is remembered."""
    if kind != SYSTEM:
        return all_phrases(text, SEARCHED)
    key = phrase_hash(ends_of(text, SEARCHED))
    if (found := _in_system_prompts.get(key)) is None:
        found = all_phrases(text, SEARCHED)
        _in_system_prompts.put(key, found)
    return found


class RequestPhrases:
    """Reads the text on first use, and within a budget. An ordinary next call never needs it."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt

    @lazy
    def _searched(self) -> dict[Piece, set[int]]:
        """What was said comes first, then the system prompt, then the results in the opening."""
        opening = self._prompt.source.opening()
        said = [piece for piece in self._prompt.latest[::-1] + opening if piece[0] in (HUMAN, TEXT)]
        others = [piece for kind in (SYSTEM, RESULT) for piece in opening if piece[0] == kind]
        searched: dict[Piece, set[int]] = {}
        budget = BUDGET
        for piece in said[:MAX_TEXTS] + others[:MAX_TEXTS]:
            if budget > 0 and piece not in searched:
                searched[piece] = _phrases_of(*piece)
                budget -= min(len(piece[1]), 2 * SEARCHED)
        return searched

    def of(self, piece: Piece) -> set[int]:
        return self._searched.get(piece, set())

    def _of_kinds(self, kinds: bytes) -> set[int]:
        return set().union(*[found for (kind, _), found in self._searched.items() if kind in kinds])

    @lazy
    def by_user(self) -> set[int]:
        """With the edges of a first request's last sentences, which may have come from a template."""
        is_first = self._prompt.ends_in_user_text and not self._prompt.replied
        return self._of_kinds(HUMAN).union(edges_of_sentences(self._prompt.last_text) if is_first else ())

    @lazy
    def anywhere(self) -> set[int]:
        return self._of_kinds(TEXT + SYSTEM + RESULT) | self.by_user

    @lazy
    def outside_system(self) -> set[int]:
        return self.anywhere - self._of_kinds(SYSTEM)

    @lazy
    def ids(self) -> list[bytes]:
        """The digest that each of the last long words in its messages would have as a tool call's id."""
        texts = [ends_of(text, SEARCHED) for kind, text in self._searched if kind != SYSTEM]
        words = _LIKE_AN_ID.findall(" ".join(texts))[-MAX_IDS:]
        return [history_of([(UNIQUE_CALL, word)]) for word in dict.fromkeys(words)]

    @lazy
    def in_commands(self) -> set[int]:
        """People and their projects' notes name the commands that agents run, and a task is prose."""
        texts = [ends_of(text, SEARCHED) for kind, text in self._searched if kind == HUMAN]
        return all_phrases("\n".join([each for text in texts for each in _COMMAND.findall(text)]), BUDGET)

    @lazy
    def first_words(self) -> list[int]:
        """How each of its first texts in the user's role begins."""
        pieces = self._prompt.source.opening()[:MAX_TEXTS]
        return [first_words_hash(text) for kind, text in pieces if kind == HUMAN]

    def quote_of(self, session: Session) -> Quote:
        kept, phrases = session.fingerprints, self.anywhere
        arguments = phrases.intersection(kept.arguments)
        ids = sum([digest in kept.reply_digests for digest in self.ids])
        questions = len(phrases.intersection(kept.questions) - arguments)
        if not questions:  # a model repeats the set phrases of its system prompt, which is then no transcript
            phrases = self.outside_system
        exchanges = len(phrases.intersection(kept.exchanges)) or holds_reply(phrases, kept.last_reply)
        return Quote(session, ids, questions, exchanges, len(arguments), questions >= len(kept.task))

    def may_tell(self, quote: Quote) -> bool:
        """Not if a tool's result is merely in the system prompt too, as a project's notes often are."""
        kept = quote.session.fingerprints
        return any(quote.weight) or not self.anywhere.isdisjoint(kept.summaries + kept.last_reply)
