"""One model call's observation, from its placing to its single ending."""

import asyncio
from collections.abc import Awaitable, Callable

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.reply import DELIVERED, Outcome, Reply
from agenthint_proxy.facts.request import ReplyForm
from agenthint_proxy.observe.correlation import request_id_in
from agenthint_proxy.observe.explaining import Explainer
from agenthint_proxy.observe.reply_reading import News, ReplyReading
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.scheduling.ticket import Ticket
from agenthint_proxy.telemetry.calls import CallListener

_WHY_IT_FAILED = {
    Outcome.FAILED: "the reply reported an error",
    Outcome.INCOMPLETE: "the reply ended before it was finished",
    Outcome.ABANDONED: "the client left",
}

Barrier = Callable[[], Awaitable[None]]
"""What the relay must await before the client gets the head, chunk or failure that it was returned for.

Meanwhile the observation is told nothing more, unless the client leaves: then the barrier is cancelled, and
`end` follows. A barrier does not raise.
"""


class CallObservation:
    """Follows one call's reply. No method raises, and it ends once, however often it is told to."""

    def __init__(
        self, shared: Shared, explainer: Explainer, attempt: Attempt, api: Endpoint, form: ReplyForm
    ) -> None:
        self.record = attempt.record
        self.session_id = header_value(attempt.session.id) if attempt.session else None
        self.ticket: Ticket | None = None
        self.has_news = False
        """`read` must be called before the next chunk is taken."""
        # See `health.SentCall`.
        self.asks_for_stream, self.heard_at, self.content_type = False, 0.0, ""
        self.fault_in_reply: str | None = None
        self._tracker, self._log, self._explainer = shared.tracker, shared.log, explainer
        self._clock = shared.tracker.clock
        self._attempt, self._reading = attempt, ReplyReading(shared, api, form)
        self._commits: list[asyncio.Future[object]] = []  # on their way to the replicas' store
        self._reply_headers: Headers = {}
        self._ended = False

    def let_go(self) -> None:
        """The call was held until now. It is about to be sent, or its client has left and `end` follows."""
        self.record.sent = self._clock()

    def reply_started(self, status: int, headers: Headers) -> Barrier | None:
        self.record.status, self.record.request_id = status, request_id_in(headers)
        self.content_type = headers.get("Content-Type", "").lower()
        self._reply_headers, session, call = headers, self._attempt.session, self._attempt.call
        if not 200 <= status < 300:
            return self.failed(f"the upstream answered HTTP {status}")
        self._reading.start(headers.get("Content-Encoding", ""))
        if session and call and call.tools:
            self._tracker.open_streams.add(self._reading.tool_calls_so_far, session)
        return None

    def take(self, chunk: bytes, is_last: bool = False) -> Barrier | None:
        self.heard_at, news = self._clock(), self._reading.take(chunk, is_last)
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
        """The client is about to get a cut or an error."""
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
        """Another replica may get the next request, so the client hears of an ending after they have."""
        return self._wait_for_commits if self._commits else None

    async def _wait_for_commits(self) -> None:
        commits, self._commits = self._commits, []
        if commits:
            await asyncio.wait(commits)

    async def _read_in_worker(self) -> None:
        reply = await self._reading.parse_in_worker()
        self._note_first_token()
        if reply:
            self._finish(reply)
            await self._wait_for_commits()

    def _note_first_token(self) -> None:
        if self._reading.has_spoken and self.record.first_token is None:
            self.record.first_token = self._clock()
            self._tell(self._tracker.first_token_listeners)

    def _finish(self, reply: Reply, failure: str | None = None) -> None:
        self._ended, record, now = True, self.record, self._clock()
        self._tracker.open_streams.remove(self._reading.tool_calls_so_far)
        record.failure = failure or _WHY_IT_FAILED.get(reply.outcome)
        # A background response is unfinished too, but by design, and without a first token.
        stopped_short = reply.outcome is Outcome.INCOMPLETE and record.first_token is not None
        if not failure and (stopped_short or reply.outcome is Outcome.FAILED):
            self.fault_in_reply = record.failure
        sent_prompt = self._explainer.explain(self._attempt, reply, self._reply_headers, now)
        try:
            self._commits = self._tracker.finish(self._attempt, reply, now, sent_prompt)
        except Exception as error:
            self._log.fault("session_lookup", error)
        if self.ticket:
            self.ticket.ends_turn = reply.outcome in DELIVERED and not reply.keeps_agent_working
        self._tell(self._tracker.ending_listeners)

    def _tell(self, listeners: list[CallListener]) -> None:
        for listener in listeners:
            try:
                listener(self.record)
            except Exception as error:
                self._log.fault("call_listener", error)
