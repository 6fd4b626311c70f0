"""What is kept of a conversation's words, so that it is known when they come back. Only hashes."""

from itertools import filterfalse, groupby
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from agenthint_proxy.facts.history import DIGEST_SIZE, HUMAN, RESULT, TEXT, Piece
from agenthint_proxy.facts.phrases import (
    HEAD_LENGTH,
    SAMPLED_LENGTH,
    Phrases,
    edges_of_templates,
    first_phrase,
    own_phrases,
    phrase_hash,
    sample_phrases,
)
from agenthint_proxy.facts.reply import Reply, ToolCall
from agenthint_proxy.sessions.flat_prompts import Point, with_replies

MAX_REPLY_DIGESTS = 4096 * DIGEST_SIZE
MAX_RESPONSE_IDS = 256
PHRASES_PER_QUESTION, PHRASES_PER_REPLY, PHRASES_PER_TOOL_CALL = 2, 6, 4
FIRST_PHRASES, LAST_PHRASES = 2, 6  # a transcript may be cut at either end
KEPT_TOOL_CALLS = 16
EARLIER_ARGUMENT_PHRASES = 8  # a sub-agent in the background may start after its parent has gone on
MAX_SUMMARIES, PHRASES_PER_SUMMARY = 4, 10


def _added(kept: Phrases, new: Phrases) -> Phrases:
    phrases = (*kept, *filterfalse(kept.__contains__, new))
    return phrases[:FIRST_PHRASES] + phrases[FIRST_PHRASES:][-LAST_PHRASES:]


def _task_phrases(arguments: str) -> Phrases:
    """The longest string is the likeliest task, and a sub-agent's message may begin as that does."""
    longest = max(arguments[:SAMPLED_LENGTH].split('"'), key=len)
    phrases = sample_phrases(longest, 1) + sample_phrases(arguments, PHRASES_PER_TOOL_CALL)
    return (*dict.fromkeys(phrases), *edges_of_templates(arguments)[:PHRASES_PER_TOOL_CALL])


class Fingerprints(Struct, frozen=True, gc=False, omit_defaults=True):
    reply_digests: bytes = b""
    """Every piece that the model has sent to this session."""
    response_ids: tuple[bytes, ...] = ()
    tool_call_ids: Phrases = ()
    """Of its latest reply that had tool calls."""

    hook_id: int = 0
    """The hash of the id by which the agent's hooks know it, where that is not its own."""

    first_words: int = field(default=0, name="opening")  # its stored name
    """How its first question begins; see `first_words_hash`."""
    questions: Phrases = ()
    """From its first and latest texts in the user's role."""
    exchanges: Phrases = ()
    """One from each of its first and latest replies and tool results."""
    last_reply: Phrases = ()
    """From its latest reply, which may come back edited, or prove to have been a summary."""
    arguments: Phrases = ()
    """From the arguments of its recent tool calls, any of which may be a sub-agent's task."""

    summaries: Phrases = ()
    """From the replies to its side calls, any of which may come back as a summary. A 0 ends each."""
    summarised_at: int = 0
    """The call index at the latest of those."""
    side_exchange: bytes = b""
    """The last piece and the reply of its latest side call under other instructions, which may go on."""

    points: tuple[Point, ...] = ()
    """Its first and latest calls, where their prompts were flat."""

    @property
    def task(self) -> Phrases:
        """The first of `questions`, which stay."""
        return self.questions[:FIRST_PHRASES]

    def with_pieces(self, pieces: list[Piece]) -> Self:
        questions, exchanges = self.questions, self.exchanges
        for kind, text in pieces:
            if kind == HUMAN:
                questions = _added(questions, sample_phrases(text, PHRASES_PER_QUESTION, HEAD_LENGTH))
            elif kind in (RESULT, TEXT):
                exchanges = _added(exchanges, first_phrase(text))
        return replace(self, questions=questions, exchanges=exchanges, last_reply=())

    def with_digests(self, digests: bytes) -> Self:
        joined = self.reply_digests + digests
        return replace(self, reply_digests=joined[-MAX_REPLY_DIGESTS:])

    def with_response_id(self, response: bytes) -> Self:
        if not response:
            return self
        return replace(self, response_ids=(*self.response_ids, response)[-MAX_RESPONSE_IDS:])

    def with_reply(self, reply: Reply) -> Self:
        if reply.flat:
            return replace(self, points=with_replies(self.points, reply.flat))
        digests = b"".join([reply.digests, reply.references, *reply.other_choices])
        exchanges = _added(self.exchanges, first_phrase(reply.text)) if reply.text else self.exchanges
        kept = replace(self.with_digests(digests), exchanges=exchanges)
        if not reply.tool_calls:
            return replace(kept, last_reply=own_phrases(reply.text, PHRASES_PER_REPLY))
        ids = [phrase_hash(call.call_id) for call in reply.tool_calls[:KEPT_TOOL_CALLS] if call.call_id]
        return replace(kept.with_arguments(reply.tool_calls), tool_call_ids=tuple(ids))

    def with_arguments(self, calls: list[ToolCall]) -> Self:
        new = [phrase for call in calls[:KEPT_TOOL_CALLS] for phrase in _task_phrases(call.arguments)]
        earlier = [*filterfalse(new.__contains__, self.arguments)][-EARLIER_ARGUMENT_PHRASES:]
        return replace(self, arguments=(*earlier, *new))

    def without_echoes(self, quoted: frozenset[int]) -> Self:
        """Less what the latest reply has only copied from its request, such as one of a list of labels."""
        if quoted.isdisjoint(self.last_reply):
            return self
        return replace(self, last_reply=tuple([each for each in self.last_reply if each not in quoted]))

    def with_summary(self, phrases: Phrases, call_index: int) -> Self:
        kept = [*self.each_summary(), phrases][-MAX_SUMMARIES:]
        summaries = tuple([phrase for each in kept for phrase in (*each, 0)])
        return replace(self, summaries=summaries, summarised_at=call_index)

    def each_summary(self) -> list[Phrases]:
        return [tuple(phrases) for is_phrase, phrases in groupby(self.summaries, bool) if is_phrase]
