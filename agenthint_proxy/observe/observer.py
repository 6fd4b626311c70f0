"""Stands between one upstream's relay and everything that reads traffic. No failure here reaches a call."""

import asyncio
from functools import partial

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.agents.declarations import read_declarations, read_request
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import PLAIN_FORM, UNNAMED_UPSTREAM, Declarations, ReplyForm, Request
from agenthint_proxy.hint.composer import Composer
from agenthint_proxy.hint.encoding import HEADER
from agenthint_proxy.observe import attribution, replicas, tickets
from agenthint_proxy.observe.call import CallObservation
from agenthint_proxy.observe.correlation import trace_id_in
from agenthint_proxy.observe.gates import Gate
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.observe.tracker import Attempt
from agenthint_proxy.scheduling.shape import Shape
from agenthint_proxy.scheduling.ticket import Ticket

Observed = tuple[dict[str, str], CallObservation | None]
"""The headers to add to a call, and what follows its reply."""


class Observer:
    def __init__(
        self, shared: Shared, config: Config, upstream: str = UNNAMED_UPSTREAM, server: str = ""
    ) -> None:
        """`config` and the name `upstream` are the upstream's own. `server` is its URL."""
        self.shared, self._config, self._upstream, self._server = shared, config, upstream, server
        self.limits, self._tracker = config.limits, shared.tracker
        self.composer = Composer(config, shared.tracker.statistics, shared.tracker.clock)
        self._explainer = shared.explainers.of(server)

    @property
    def gate(self) -> Gate | None:
        """While its server is scheduled."""
        return self.shared.gates.of(self._server)

    async def observe(
        self, api: Endpoint, headers: Headers, body: bytes, path_session: str | None
    ) -> Observed:
        """Place a model call, and wait until it may go."""
        ticket = Ticket(Shape(), 0, body_bytes=len(body)) if self.gate else None
        added, observation = await self._place(api, headers, body, path_session, ticket)
        if ticket and observation and (gate := self.gate):
            record, observation.ticket = observation.record, ticket
            # A hint may have said what the headers do not, and a call that was not read has only headers.
            ticket.is_attended = record.attended = ticket.is_attended and bool(record.attended)
            try:
                await gate.wait_for_turn(record, ticket, observation.let_go)
            except asyncio.CancelledError:
                observation.end(Outcome.ABANDONED, "the client left while the call was held")
                raise
        return added, observation

    async def _place(
        self, api: Endpoint, headers: Headers, body: bytes, path_session: str | None, ticket: Ticket | None
    ) -> Observed:
        """It also fills in the ticket. The request's text is gone when it returns, so a hold keeps none."""
        stage, has_hint = "request_reading", HEADER in headers
        try:
            if has_hint and not ticket:
                raise Unreadable("header_present")
            prompt = await self.shared.requests.prompt(api, body, headers.get("Content-Encoding", ""))
            request = read_request(headers, path_session, prompt)
            is_scoped = self._complete(request.declared, headers)
            if ticket:
                ticket.shape = await self.shared.requests.shape(prompt)
                tickets.add_request(ticket, request, headers, self._config)
            if has_hint or not is_scoped:
                raise Unreadable("header_present" if has_hint else "restoring")
            stage, placing = "session_lookup", self._tracker.begin(request)
            if self._tracker.sessions.is_remote:
                placing = replicas.to_the_end(placing, partial(self._abandon, api, headers))
            if (attempt := await placing) is None:
                raise Unreadable("restoring")
        except Unreadable as cause:
            return self.skip_unread(api, headers, path_session, str(cause))
        except Exception as error:
            self.shared.log.fault(stage, error)
            return self.skip_unread(api, headers, path_session, "internal_error")
        observation = self._follow(api, headers, attempt, prompt.reply_form)
        observation.asks_for_stream = prompt.asks_for_stream
        self._explainer.begin(attempt, prompt)
        if ticket:
            tickets.add_session(ticket, attempt)
        return self._headers_for(attempt, request) if self._config.enabled else {}, observation

    def skip_unread(self, api: Endpoint, headers: Headers, path_session: str | None, cause: str) -> Observed:
        """A call that gets no hint, but the router's session header if its id is declared."""
        added, observation = {}, None
        if self._config.enabled:  # being switched off is not a skip
            self.shared.counters.skip(cause)
        try:
            declared = read_declarations(headers, path_session)
            is_scoped = self._complete(declared, headers)
            observation = self._follow(api, headers, self._tracker.begin_unplaced(cause, declared))
            if self._config.enabled:
                added = self.composer.batch_header(declared.attended)
                if is_scoped and declared.session_id and HEADER not in headers:
                    added |= self.composer.session_header(declared.session_id)
        except Exception as error:
            self.shared.log.fault("hint_building", error)
        return added, observation

    def _complete(self, declared: Declarations, headers: Headers) -> bool:
        """Add what the configuration says. False while tenants cannot be told apart."""
        declared.upstream = self._upstream
        declared.agent_type = self._config.agent_type or declared.agent_type
        declared.attended &= self._config.attended
        return attribution.scope(declared, headers, self._tracker.tenants)

    def _follow(
        self, api: Endpoint, headers: Headers, attempt: Attempt, form: ReplyForm = PLAIN_FORM
    ) -> CallObservation:
        record = attempt.record
        record.api, record.trace_id = api.name, trace_id_in(headers)
        if self._config.label_headers:
            record.labels = attribution.labels_in(headers, self._config, self._tracker.tenants)
        return CallObservation(self.shared, self._explainer, attempt, api, form)

    def _abandon(self, api: Endpoint, headers: Headers, attempt: Attempt) -> None:
        self._follow(api, headers, attempt).end(Outcome.ABANDONED)

    def _headers_for(self, attempt: Attempt, request: Request) -> dict[str, str]:
        counters = self.shared.counters
        try:
            if attempt.session is None:
                headers = self.composer.batch_header(request.declared.attended)
            else:
                headers = self.composer.headers(attempt.session, attempt.call, request)
        except Exception as error:
            self.shared.log.fault("hint_building", error)
            counters.skip("internal_error")
            return {}
        if hint := headers.get(HEADER):
            attempt.record.hint = counters.last_hint = hint
            counters.injected, counters.last_skip = counters.injected + 1, None
        else:
            counters.skip("over_size" if attempt.call else "side_call")
        return headers
