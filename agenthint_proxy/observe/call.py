"""One model call's observation, from its placing to its single ending."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.observe.correlation import request_id_in
from agenthint_proxy.observe.explaining import Explainer
from agenthint_proxy.observe.replicas import Commits
from agenthint_proxy.observe.reply_reading import News, ReplyReading
from agenthint_proxy.observe.tracker import Attempt, Tracker
from agenthint_proxy.telemetry.calls import CallListener
from agenthint_proxy.telemetry.logs import Log

_FAILURES = {
    Outcome.FAILED: "the reply reported an error",
    Outcome.INCOMPLETE: "the reply ended before it was finished",
    Outcome.ABANDONED: "the client left",
}

Barrier = Callable[[], Awaitable[None]]
"""What the relay must await before the client gets the head, chunk or failure that it was returned for.

Meanwhile the observation is told nothing more, unless the client leaves: then the barrier is cancelled, and
`end` follows. A barrier does not raise.
"""


class Shared(NamedTuple):
    """What all observations have in common."""

    tracker: Tracker
    explaining: Explainer
    log: Log


class CallObservation:
    """Follows one call's reply. No method raises, and it ends once, however often it is told to."""

    def __init__(self, shared: Shared, attempt: Attempt, reading: ReplyReading) -> None:
        self.record = attempt.record
        self.session_id = header_value(attempt.session.id) if attempt.session else None
        self.asks_for_stream = False
        self.has_news = False
        """`read` must be called before the next chunk is taken."""
        self.fault_in_reply: str | None = None
        """Why a reply that arrived in good order was no answer after all."""
        self._tracker, self._explaining, self._log = shared
        self._attempt, self._reading, self._commits = attempt, reading, Commits()
        self._is_uploaded = self._ended = False
        self._reply_headers: Headers = {}

    def let_go(self) -> None:
        """The call was held until now. It is about to be sent, or its client has left and `end` follows."""
        self.record.sent = self._tracker.clock()

    def request_sent(self) -> None:
        """The place for work that the hint does not need: the model is thinking, and nobody waits for us.

        A reply that comes before the upload is over brings this moment forward.
        """
        if not (self._is_uploaded or self._ended):
            self._is_uploaded = True
            self._reading.start("")  # few replies are compressed
            if (session := self._attempt.session) and self._attempt.call and self._attempt.call.tools:
                self._tracker.open_streams.add(self._reading.tool_calls_so_far, session)

    def reply_started(self, status: int, headers: Headers) -> Barrier | None:
        self.request_sent()
        self.record.status, self.record.request_id = status, request_id_in(headers)
        self._reply_headers = headers
        if not 200 <= status < 300:
            self.end(Outcome.FAILED, f"the upstream answered HTTP {status}")
        elif content_encoding := headers.get("Content-Encoding"):
            self._reading.start(content_encoding)
        return self._barrier_for_replicas()

    def take(self, chunk: bytes, is_last: bool = False) -> Barrier | None:
        news = self._reading.take(chunk, is_last)
        if not (news or is_last):  # nearly every read
            return None
        if news is News.SLOW:  # or the client's next request could overtake the reading
            return self._read_in_worker
        self.has_news = True
        if not self._tracker.sessions.is_remote:
            return None
        if is_last:
            self.end()
        else:
            self.read()
        return self._barrier_for_replicas()

    def failed(self, failure: str) -> Barrier | None:
        """The client is about to get a cut, or an error of ours."""
        self.end(Outcome.FAILED, failure)
        return self._barrier_for_replicas()

    def read(self) -> None:
        self.has_news = False
        is_over = self._reading.parse()
        self._note_first_token()
        if is_over:  # a client may send its next request on the last event, before the stream is closed
            self.end()

    def end(self, interruption: Outcome | None = None, failure: str | None = None) -> None:
        """`interruption` is FAILED when the upstream broke off, ABANDONED when the client left."""
        if self.has_news:
            self.read()
        if not self._ended:
            self._finish(self._reading.finish(interruption), failure)

    def _barrier_for_replicas(self) -> Barrier | None:
        return self._commits.wait if self._commits.pending else None

    async def _read_in_worker(self) -> None:
        reply = await self._reading.parse_in_worker()
        self._note_first_token()
        if reply:
            self._finish(reply)
            await self._commits.wait()

    def _note_first_token(self) -> None:
        if self._reading.has_spoken and self.record.first_token is None:
            self.record.first_token = self._tracker.clock()
            self._tell(self._tracker.first_token_listeners)

    def _finish(self, reply: Reply, failure: str | None = None) -> None:
        self._ended, record, now = True, self.record, self._tracker.clock()
        self._tracker.open_streams.remove(self._reading.tool_calls_so_far)
        record.failure = failure or _FAILURES.get(reply.outcome)
        # A background response is unfinished too, but by design, and without a first token.
        stopped_short = reply.outcome is Outcome.INCOMPLETE and record.first_token is not None
        if not failure and (stopped_short or reply.outcome is Outcome.FAILED):
            self.fault_in_reply = record.failure
        sent_prompt = self._explaining.explain(self._attempt, reply, self._reply_headers, now)
        try:
            self._commits.pending = self._tracker.finish(self._attempt, reply, now, sent_prompt)
        except Exception as error:
            self._log.fault("session_lookup", error)
        self._tell(self._tracker.ending_listeners)

    def _tell(self, listeners: list[CallListener]) -> None:
        for listener in listeners:
            try:
                listener(self.record)
            except Exception as error:
                self._log.fault("call_listener", error)
