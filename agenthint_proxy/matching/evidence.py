"""One request, held against the sessions. Each answer is worked out once, when a rule first needs it."""

from collections.abc import Iterable
from operator import attrgetter

from agenthint_proxy.facts.history import DIGEST_SIZE, FROM_AGENT, SYSTEM, TEXT, digests_in, kinds_of
from agenthint_proxy.facts.lazy import lazy
from agenthint_proxy.facts.request import Request
from agenthint_proxy.matching import commands
from agenthint_proxy.matching.alignment import Alignment, align, latest_call
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import Key, answered_without_ids_key, last_exchange_key, request_key
from agenthint_proxy.matching.quotes import Quote, RequestPhrases
from agenthint_proxy.sessions.session import Exchange, Session

RECENT_PIECES = 64 * DIGEST_SIZE
MAX_ALIGNED = 24
MAX_QUOTED = 64
LIVE_MS = 600_000  # the same words on another day are more likely the same question again
AT_ONCE_MS = 3000  # no person reads a reply and sends it on as fast as this


class Evidence:
    def __init__(self, request: Request, candidates: Candidates, now: float) -> None:
        self.declared, self.wording, self.candidates = request.declared, request.wording, candidates
        self.prompt, self.now = request.prompt, now
        # Words put in the model's mouth at the end of a request are the start of its reply, not history.
        kinds, last = kinds_of(self.prompt.history[-2 * DIGEST_SIZE :]), self.prompt.history[-DIGEST_SIZE:]
        if kinds[1:] == TEXT and kinds[0] in FROM_AGENT and not self.find(last):
            self.prompt = self.prompt.without_prefill()
        self.history, self.replied = self.prompt.history, self.prompt.replied
        self.last_reply = self.prompt.last_reply
        self.last_exchange = self.history[: self.replied][-len(self.last_reply) - DIGEST_SIZE :]
        """The last reply, after the piece that it answered."""
        self.phrases = RequestPhrases(self.prompt)
        self._alignments: dict[str, Alignment] = {}

    def find(self, key: Key) -> list[Session]:
        """The sessions under a key, those with the request's system prompt and tools first."""
        return self.find_each((key,)).get(key, [])

    def find_each(self, keys: Iterable[Key]) -> dict[Key, list[Session]]:
        return self.candidates.by_keys(list(keys), self.prompt.system_and_tools)

    def find_all(self, keys: Iterable[Key]) -> list[Session]:
        """The sessions under any of the keys, those of the most telling keys first."""
        found = sorted(self.find_each(keys).values(), key=len)
        return list({session.id: session for sessions in found for session in sessions}.values())

    def has_same_system(self, session: Session) -> bool:
        return latest_call(session).system == self.prompt.system

    def has_same_tools(self, session: Session) -> bool:
        return latest_call(session).tools == self.prompt.tools

    def has_same_system_and_tools(self, call: Exchange) -> bool:
        return call.system_and_tools == self.prompt.system_and_tools

    def has_other_system_and_tools(self, call: Exchange) -> bool:
        return call.system != self.prompt.system and call.tools != self.prompt.tools

    def stands_where(self, call: Exchange) -> bool:
        """It has that call's system prompt, tools and replies, so at most its last messages differ."""
        begins_alike = call.history.startswith(self.history[: self.replied])
        lacks_a_reply = kinds_of(call.history)[self.replied // DIGEST_SIZE :].strip(FROM_AGENT)
        return self.has_same_system_and_tools(call) and begins_alike and not lacks_a_reply

    def holds_exchange(self, call: Exchange) -> bool:
        return call.history[-DIGEST_SIZE:] + call.reply in self.history

    def shares_system_or_tools(self, call: Exchange) -> bool:
        """Two that offer no tools do not share any."""
        return call.system == self.prompt.system or call.tools == self.prompt.tools != 0

    def is_live(self, session: Session) -> bool:
        return bool(session.open_requests) or self.now - session.last_seen < LIVE_MS

    def follows_at_once(self, session: Session) -> bool:
        """Too soon for a person to have sent it, if it is about what the session has just done."""
        return self.now - session.last_seen <= AT_ONCE_MS

    def begins_like(self, session: Session) -> bool:
        """It has a message that begins as the session's first one did."""
        return session.fingerprints.first_words in self.phrases.first_words

    def continues_side_call_of(self, session: Session) -> bool:
        exchange = session.fingerprints.side_exchange
        return bool(exchange) and exchange in self.history

    def alignment(self, session: Session) -> Alignment:
        if session.id not in self._alignments:
            self._alignments[session.id] = align(session, self.history)
        return self._alignments[session.id]

    @lazy
    def knows_last_reply(self) -> bool:
        return bool(self.find(self.last_reply[-DIGEST_SIZE:]))

    @lazy
    def last_reply_without_ids(self) -> int:
        """It parses the reply's messages again, so it is only for where digests do not decide."""
        if not kinds_of(self.last_reply).strip(TEXT):
            return 0
        digests_after = (len(self.prompt.history) - self.replied) // DIGEST_SIZE + self.prompt.had_prefill
        return self.prompt.source.reply_without_ids(self.last_reply, digests_after)

    def answered_with_the_same_calls(self) -> list[Session]:
        """The sessions that sent all before the last reply, and got that reply, whatever its ids."""
        request = request_key(self.history[: self.replied - len(self.last_reply)])
        if not self.find(request) or not self.last_reply_without_ids:
            return []
        return self.find(answered_without_ids_key(request, self.last_reply_without_ids))

    @property
    def has_system_prompt(self) -> bool:
        return bool(self.prompt.first_text(SYSTEM))

    @lazy
    def ends_in_output(self) -> bool:
        """Of a command that an agent without tools has run."""
        return not self.prompt.tools and commands.ends_in_output(self.prompt.latest, self.prompt.first_text)

    @lazy
    def relatives(self) -> list[Alignment]:
        """The sessions that were sent one of this history's replies, closest first."""
        if not self.replied:
            return []
        recent = max(0, self.replied - RECENT_PIECES)
        by_recent = self.find_all(digests_in(self.history[recent : self.replied])[::-1])
        found = self.find(last_exchange_key(self.last_exchange))
        found += by_recent or self.find_all(digests_in(self.history[:recent]))
        sessions = list({session.id: session for session in found}.values())[:MAX_ALIGNED]
        return sorted(map(self.alignment, sessions), key=attrgetter("shared", "continues"), reverse=True)

    @lazy
    def is_unrelated(self) -> bool:
        """It has no reply of the model's, and quotes no session. Few rules can say anything of it."""
        return not (self.prompt.has_history or self.quotes)

    @lazy
    def quotes(self) -> list[Quote]:
        """The sessions whose words or ids the request's text holds, the most quoted first."""
        sessions = self.find_all([*self.phrases.ids, *self.phrases.anywhere])[:MAX_QUOTED]
        sessions.sort(key=attrgetter("last_seen"), reverse=True)
        quotes = filter(self.phrases.may_tell, map(self.phrases.quote_of, sessions))
        return sorted(quotes, key=attrgetter("weight"), reverse=True)
