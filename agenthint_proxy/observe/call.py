"""One model call's observation, from its placing to its single ending."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.pacing import Worker
from agenthint_proxy.apis.replies import QUICK_BYTES, SMALL_BYTES, ReplyReader
from agenthint_proxy.cache.explainer import EndedCall, Explainer
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.facts.request import ReplyForm
from agenthint_proxy.observe.correlation import request_id_in
from agenthint_proxy.observe.memory_budget import MemoryBudget, Reservation
from agenthint_proxy.observe.tracker import Attempt, Tracker
from agenthint_proxy.telemetry.calls import SIDE, UNPLACED
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log

_FAILURES = {
    Outcome.FAILED: "the reply reported an error",
    Outcome.INCOMPLETE: "the reply ended before it was finished",
    Outcome.ABANDONED: "the client left",
}

Hold = Callable[[], Awaitable[None]]
"""What the relay must await before the client gets the head, chunk or failure that it was returned for.

Meanwhile the observation is told nothing more, unless the client leaves: then the hold is cancelled, and
`end` follows. A hold does not raise.
"""


class Shared(NamedTuple):
    """What all observations have in common."""

    tracker: Tracker
    counters: Counters
    log: Log
    limits: Limits
    budget: MemoryBudget
    worker: Worker
    explainer: Explainer


class CallObservation:
    """Follows one call's reply. No method raises, and it ends once, however often it is told to."""

    def __init__(self, shared: Shared, api: Endpoint, attempt: Attempt, form: ReplyForm) -> None:
        self.session_id = header_value(attempt.session.id) if attempt.session else None
        self.has_news = False
        """`read` must be called before the next chunk is taken."""
        self.fault_in_reply: str | None = None
        """Why a reply that arrived in good order was no answer after all."""
        self._shared, self._api, self._attempt = shared, api, attempt
        self._form = form
        self._reservation = Reservation(shared.budget)
        self._reader: ReplyReader | None = None
        self._commits: list[asyncio.Future[object]] = []
        self._is_sent = self._has_last_chunk = self._ended = False

    def request_sent(self) -> None:
        """The place for work that the hint does not need: the model is thinking, and nobody waits for us.

        A reply that comes before the upload is over brings this moment forward.
        """
        if not (self._is_sent or self._ended):
            self._is_sent = True
            self._start_reading("")  # few replies are compressed
            try:
                self._shared.tracker.sessions.index.catch_up()
            except Exception as error:
                self._shared.log.fault("session_lookup", error)

    def reply_started(self, status: int, headers: Headers) -> Hold | None:
        self.request_sent()
        self._attempt.record.status, self._attempt.record.request_id = status, request_id_in(headers)
        if not 200 <= status < 300:
            self.end(Outcome.FAILED, f"the upstream answered HTTP {status}")
        elif content_encoding := headers.get("Content-Encoding"):
            self._start_reading(content_encoding)
        return self._hold_for_replicas()

    def _start_reading(self, content_encoding: str) -> None:
        limits = self._shared.limits
        try:
            self._reader = ReplyReader(
                self._api,
                content_encoding,
                limits.max_event_bytes,
                limits.max_inflated_bytes,
                self._form,
            )
        except Exception as error:
            self._stop_reading(error)

    def take(self, chunk: bytes, is_last: bool = False) -> Hold | None:
        try:
            if (reader := self._reader) and not (reader.take(chunk) or is_last):  # nearly every read
                return None
            hold = self._note_news(reader, chunk, is_last) if reader else None
        except Exception as error:
            hold = None
            self._stop_reading(error)
        if hold or not self._shared.tracker.sessions.is_remote:
            return hold
        if is_last:
            self.end()
        elif self.has_news:
            self.read()
        return self._hold_for_replicas()

    def _hold_for_replicas(self) -> Hold | None:
        """The client's next request may go to another replica, which must know of this ending by then."""
        return self._wait_for_commits if self._commits else None

    async def _wait_for_commits(self) -> None:
        commits, self._commits = self._commits, []
        if commits:
            await asyncio.wait(commits)

    def _note_news(self, reader: ReplyReader, chunk: bytes, is_last: bool) -> Hold | None:
        """A chunk that takes long to read is held back while a thread reads it, or the
        client's next request could overtake the reading."""
        self.has_news, self._has_last_chunk = True, is_last
        if reader.held_bytes <= QUICK_BYTES:  # nearly always
            return None
        self._reserve(reader)
        if reader.is_slow_to_parse or (reader.is_slow_to_finish and (is_last or reader.may_close(chunk))):
            return self._read_in_worker
        return None

    def failed(self, failure: str) -> Hold | None:
        """The client is about to get a cut, or an error of ours."""
        self.end(Outcome.FAILED, failure)
        return self._hold_for_replicas()

    def read(self) -> None:
        self.has_news = False
        try:
            if reader := self._reader:
                reader.parse()
                self._note_first_token(reader)
                # A client may send its next request on the last event, before the stream is closed.
                if reader.assembler.closed and not reader.is_slow_to_finish:
                    self.end()
        except Exception as error:
            self._stop_reading(error)

    async def _read_in_worker(self) -> None:
        reader, self._reader, self.has_news = self._reader, None, False  # the thread has it to itself
        assert reader is not None

        def parse() -> Reply | None:
            reader.parse()
            return reader.reply() if self._has_last_chunk or reader.assembler.closed else None

        try:
            reply = await self._shared.worker.run_in_thread(parse, reader.held_bytes)
            self._note_first_token(reader)
            if reply:
                self._finish(reply)
                await self._wait_for_commits()
            else:
                self._reserve(reader)
                self._reader = reader
        except Exception as error:
            self._stop_reading(error)

    def _reserve(self, reader: ReplyReader) -> None:
        if (beyond_small := reader.held_bytes - SMALL_BYTES) > 0 and not self._reservation.resize(
            beyond_small
        ):
            raise TooLarge

    def _note_first_token(self, reader: ReplyReader) -> None:
        record = self._attempt.record
        if reader.assembler.speaking and reader.is_stream and record.first_token is None:
            record.first_token = self._shared.tracker.clock()
            self._shared.counters.first_token.add(max(0, record.first_token - record.started) / 1000)

    def _stop_reading(self, error: Exception) -> None:
        self._reader = None
        self._reservation.release()
        if not isinstance(error, Unreadable):
            self._shared.log.fault("reply_reading", error)

    def end(self, interruption: Outcome | None = None, failure: str | None = None) -> None:
        """`interruption` is FAILED when the upstream broke off, ABANDONED when the client left."""
        if self.has_news:
            self.read()
        if self._ended:
            return
        reply = Reply(interruption or Outcome.UNREAD)
        try:
            if reader := self._reader:
                if interruption is not Outcome.FAILED and not reader.is_slow_to_finish:
                    read = reader.reply()
                    if interruption is None or read.outcome is Outcome.COMPLETE:
                        reply = read
                reply.response = reader.response
        except Exception as error:
            self._stop_reading(error)
        self._finish(reply, failure)

    def _finish(self, reply: Reply, failure: str | None = None) -> None:
        self._ended, self._reader = True, None
        self._reservation.release()
        record = self._attempt.record
        record.failure = failure or _FAILURES.get(reply.outcome)
        # A background response is unfinished too, but by design, and without a first token.
        stopped_short = reply.outcome is Outcome.INCOMPLETE and record.first_token is not None
        if not failure and (stopped_short or reply.outcome is Outcome.FAILED):
            self.fault_in_reply = record.failure
        try:
            self._commits = self._shared.tracker.finish(self._attempt, reply, self._explain(reply))
            if record.kind != UNPLACED:
                self._count(reply)
        except Exception as error:
            self._shared.log.fault("session_lookup", error)
        self._shared.tracker.recent_calls.finish(record)

    def _explain(self, reply: Reply) -> SentPrompt | None:
        """Fill in the record's `cache`. Returns what the session's next prompt is to be compared with."""
        attempt, record = self._attempt, self._attempt.record
        if record.kind == SIDE or attempt.call is None or attempt.outline is None:
            return None
        try:
            needs_markers, now = self._api.name == "messages", self._shared.tracker.clock()
            call = EndedCall(
                attempt.outline,
                record.upstream,
                needs_markers,
                record.started,
                now,
                reply.usage,
                reply.declined_to_cache,
            )
            record.cache = self._shared.explainer.explain(attempt.call.last_prompt, call)
            return call.as_sent()
        except Exception as error:
            self._shared.log.fault("cache_explaining", error)
            return None

    def _count(self, reply: Reply) -> None:
        counters, record, usage = self._shared.counters, self._attempt.record, reply.usage
        counters.calls[self._api.name, record.kind, reply.outcome] += 1
        if record.hint and record.status is None and reply.outcome is Outcome.FAILED:
            counters.unanswered_hints += 1
        counters.input_tokens += usage.input or 0
        counters.output_tokens += usage.output or 0
        if usage.cached is not None:
            counters.cached_tokens += usage.cached
            counters.input_tokens_with_cache_report += usage.input or 0
        if record.cache and record.cache.lost_tokens:
            counters.lost_tokens[record.cache.cause] += record.cache.lost_tokens
        if self._shared.log.verbose:
            self._shared.log(
                "debug",
                "call",
                session=self.session_id,
                upstream=record.upstream,
                call_index=record.call_index,
                epoch=record.epoch,
                kind=record.kind,
                evidence=record.evidence,
                outcome=reply.outcome.value,
            )
