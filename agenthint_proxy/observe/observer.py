"""Stands between the relay and everything that reads traffic. No failure here reaches a call."""

import asyncio
import contextlib
import copy
from typing import Self

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.agents.declarations import read_declarations, read_request
from agenthint_proxy.apis import prompt_readers
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.codings import inflated
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.sizes import QUICK_BYTES
from agenthint_proxy.apis.worker import Worker
from agenthint_proxy.config.environment import TENANT_HEADER
from agenthint_proxy.config.keys import LARGE_BYTES, Config, Limits
from agenthint_proxy.facts.labels import label_from
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM, Declarations, Prompt, ReplyForm, Request
from agenthint_proxy.facts.tenants import scoped_id
from agenthint_proxy.hint.composer import Composer
from agenthint_proxy.hint.encoding import HEADER
from agenthint_proxy.observe import tickets
from agenthint_proxy.observe.call import CallObservation, Shared
from agenthint_proxy.observe.correlation import trace_id_in
from agenthint_proxy.observe.explaining import Explainers
from agenthint_proxy.observe.gates import Gate, Gates
from agenthint_proxy.observe.memory_budget import MemoryBudget
from agenthint_proxy.observe.reply_reading import ReplyReading, Resources
from agenthint_proxy.observe.tracker import Attempt, Tracker
from agenthint_proxy.scheduling.shape import Shape
from agenthint_proxy.scheduling.ticket import Ticket
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log


class Observer:
    def __init__(
        self, config: Config, tracker: Tracker, composer: Composer, counters: Counters, log: Log
    ) -> None:
        self.tracker, self.counters, self.log = tracker, counters, log
        self.limits: Limits = config.limits
        self.budget, self.worker = MemoryBudget(config.limits.max_held_bytes), Worker()
        self._explainers = Explainers(log)
        self._shared = Shared(tracker, self._explainers.of("", self._cache_tokens), log)
        # Replies have a worker of their own, so that no stream waits while a large request is read.
        self._resources = Resources(config.limits, self.budget, Worker(), log)
        tracker.first_token_listeners.append(counters.count_first_token)
        tracker.ending_listeners.append(counters.count_ending)
        self.upstream, self.config, self.composer = UNNAMED_UPSTREAM, config, composer
        self.gates, self._server = Gates(tracker, log), ""
        self._prompts = prompt_readers(config.limits.max_messages, self._outline_failed)

    def _outline_failed(self, error: Exception) -> None:
        if not isinstance(error, Unreadable):
            self.log.fault("cache_explaining", error)

    def for_upstream(self, name: str, server: str, config: Config) -> Self:
        """An observer that writes this upstream's headers. Sessions, memory and counters stay shared."""
        observer = copy.copy(self)
        observer.upstream, observer.config, observer.limits = name, config, config.limits
        observer.composer = Composer(config, self.tracker.statistics, self.tracker.clock)
        observer._server = server  # noqa: SLF001
        explaining = self._explainers.of(server, observer._cache_tokens)  # noqa: SLF001
        observer._shared = self._shared._replace(explaining=explaining)  # noqa: SLF001
        return observer

    def _cache_tokens(self) -> int | None:
        return gate.cache_tokens if (gate := self.gate) else self.config.cache_tokens

    @property
    def gate(self) -> Gate | None:
        """While its server is scheduled."""
        return self.gates.of(self._server)

    async def observe(
        self, api: Endpoint, headers: Headers, body: bytes, path_session: str | None
    ) -> tuple[dict[str, str], CallObservation | None]:
        """Place a model call, and wait until it may go. Returns the headers to add, and its observation."""
        if not self.gate:
            return await self._place(api, headers, body, path_session)
        ticket = Ticket(Shape(), 0, body_bytes=len(body))
        added, observation = await self._place(api, headers, body, path_session, ticket)
        if observation and (gate := self.gate):
            # A hint may have said what the headers do not, and a call that was not read has only headers.
            ticket.is_attended = observation.record.attended = ticket.is_attended and bool(
                observation.record.attended
            )
            try:
                await gate.wait_for_turn(observation.record, ticket, observation.let_go)
            except asyncio.CancelledError:
                observation.end(Outcome.ABANDONED, "the client left while the call was held")
                raise
        return added, observation

    async def _place(
        self,
        api: Endpoint,
        headers: Headers,
        body: bytes,
        path_session: str | None,
        ticket: Ticket | None = None,
    ) -> tuple[dict[str, str], CallObservation | None]:
        """It also fills in the ticket. The request's text is gone when it returns, so a hold keeps none."""

        def abandon(attempt: Attempt) -> None:
            self._follow(api, headers, attempt, ReplyForm()).end(Outcome.ABANDONED)

        stage = "request_reading"
        try:
            if HEADER in headers and not ticket:
                raise Unreadable("header_present")
            prompt = await self._read(api, body, coding := headers.get("Content-Encoding", ""))
            request = read_request(headers, path_session, prompt)
            request.declared.agent_type = self.config.agent_type or request.declared.agent_type
            request.declared.upstream = self.upstream
            request.declared.attended &= self.config.attended
            if ticket:
                ticket.shape = await self._shape(api, body, coding, prompt)
                tickets.add_request(ticket, request, headers, self.config)
            if HEADER in headers:
                raise Unreadable("header_present")
            stage = "session_lookup"
            is_scoped = self._scope(request.declared, headers)
            attempt = await self.tracker.begin(request, abandon) if is_scoped else None
        except Exception as error:
            if not isinstance(error, Unreadable):
                self.log.fault(stage, error)
            cause = str(error) if isinstance(error, Unreadable) else "internal_error"
            return self.skip_unread(api, headers, path_session, cause)
        if attempt is None:
            return self.skip_unread(api, headers, path_session, "restoring")
        added, observation = {}, self._follow(api, headers, attempt, prompt.reply_form)
        self._shared.explaining.begin(attempt, prompt)
        observation.asks_for_stream = prompt.asks_for_stream
        if ticket:
            tickets.add_session(ticket, attempt)
        attempt.record.agent_type = attempt.record.agent_type or request.declared.agent_type
        if self.config.enabled:
            try:
                added = self._compose(attempt, request)
            except Exception as error:
                self.log.fault("hint_building", error)
                self._skip("internal_error")
        return added, observation

    def skip_unread(
        self, api: Endpoint, headers: Headers, path_session: str | None, cause: str
    ) -> tuple[dict[str, str], CallObservation | None]:
        """A call that gets no hint, but the router's session header if its id is declared."""
        self._skip(cause)
        added, observation = {}, None
        try:
            declared = read_declarations(headers, path_session)
            declared.attended &= self.config.attended
            attempt = self.tracker.begin_unplaced(cause, declared.attended)
            attempt.record.agent_type = self.config.agent_type or declared.agent_type
            observation = self._follow(api, headers, attempt, ReplyForm())
            if self.config.enabled:
                added = self.composer.batch_header(declared.attended)
                if HEADER not in headers and self._scope(declared, headers) and declared.session_id:
                    added |= self.composer.session_header(declared.session_id)
        except Exception as error:
            self.log.fault("hint_building", error)
        return added, observation

    def _scope(self, declared: Declarations, headers: Headers) -> bool:
        """Make the declared ids the tenant's own. False while tenants cannot be told apart."""
        tenants = self.tracker.tenants
        if tenants.header is None:
            return True
        if (tenant := tenants.of(self._value_of(tenants.header, headers))) is None:
            return False
        declared.tenant = tenant
        declared.session_id, declared.parent_id, declared.possible_parent_id = (
            each and scoped_id(each, tenant)
            for each in (declared.session_id, declared.parent_id, declared.possible_parent_id)
        )
        return True

    def _value_of(self, name: str, headers: Headers) -> str:
        """Our own header stands in for the tenant's, also where that is a label."""
        is_tenants = name.lower() == (self.tracker.tenants.header or "").lower()
        return headers.get(name) or (headers.get(TENANT_HEADER, "") if is_tenants else "")

    def _follow(self, api: Endpoint, headers: Headers, attempt: Attempt, form: ReplyForm) -> CallObservation:
        record = attempt.record
        record.upstream, record.api, record.trace_id = self.upstream, api.name, trace_id_in(headers)
        record.labels = {
            name: label_from(value)
            for name, header in self.config.label_headers.items()
            if (value := self._value_of(header, headers).strip())
        } or None
        return CallObservation(self._shared, attempt, ReplyReading(self._resources, api, form))

    async def _read(self, api: Endpoint, body: bytes, coding: str) -> Prompt:
        reader, limit = self._prompts[api.name], self.limits.max_inflated_bytes
        if coding and len(body) <= QUICK_BYTES:
            with contextlib.suppress(TooLarge):
                body, coding = inflated(body, coding, min(limit, LARGE_BYTES)), ""
        if not coding and (prompt := reader.read_if_quick(body)):
            return prompt
        return await self.worker.run(lambda: reader.read(inflated(body, coding, limit)))

    async def _shape(self, api: Endpoint, body: bytes, coding: str, prompt: Prompt) -> Shape:
        def shape() -> Shape:
            return tickets.shape_in(api, inflated(body, coding, self.limits.max_inflated_bytes), prompt)

        try:
            return await self.worker.run(shape) if coding or len(body) > LARGE_BYTES else shape()
        except Exception as error:
            self.log.fault("scheduling", error)
            return Shape()  # with which the call goes at once

    def _compose(self, attempt: Attempt, request: Request) -> dict[str, str]:
        if attempt.session is None:
            self._skip("side_call")
            return self.composer.batch_header(request.declared.attended)
        hint = self.composer.facts(attempt.session, attempt.call, request)
        headers = self.composer.other_headers(hint)
        if (value := self.composer.value(hint)) is None:
            self._skip("over_size" if attempt.call else "side_call")
        else:
            counters = self.counters
            headers[HEADER] = attempt.record.hint = counters.last_hint = value
            counters.injected, counters.last_skip = counters.injected + 1, None
        return headers

    def _skip(self, cause: str) -> None:
        if self.config.enabled:  # being switched off is not a skip
            self.counters.skip(cause)
