"""Stands between the relay and everything that reads traffic. No failure here reaches a call."""

import asyncio
from typing import Any

from agenthint_proxy.agents.base import Headers
from agenthint_proxy.agents.declarations import read_declarations
from agenthint_proxy.apis import APIS
from agenthint_proxy.apis.base import Api, TooLarge, Unreadable
from agenthint_proxy.apis.codings import inflater_for
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.replies import ReplyReader
from agenthint_proxy.config.keys import LARGE_BYTES, Config, Limits
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.hint.composer import Composer
from agenthint_proxy.hint.encoding import HEADER
from agenthint_proxy.sessions.tracker import Attempt, Tracker
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log

DISCONNECT_S = 0.002


class Observer:
    def __init__(
        self, config: Config, tracker: Tracker, composer: Composer, counters: Counters, log: Log
    ) -> None:
        self.tracker, self.counters, self.log = tracker, counters, log
        self.limits: Limits = config.limits
        self._config, self._composer = config, composer
        self._prompts = {api.name: PromptReader(api, config.limits.max_messages) for api in APIS}

    async def observe(
        self, api: Api[Any], headers: Headers, body: bytes | None, path_session: str | None
    ) -> "CallObservation | None":
        """Place a model call and compose its headers. `body` is None when it was too large to hold."""
        stage = "request_reading"
        try:
            if HEADER in headers:
                raise Unreadable("header_present")
            if body is None:
                raise TooLarge
            prompt = await self._read(api, body, headers.get("Content-Encoding", ""))
            declared = read_declarations(headers, path_session, prompt)
            declared.agent_type = self._config.agent_type or declared.agent_type
            stage = "session_lookup"
            if self.tracker.repeats_open_call(prompt):  # a retry can overtake the news that its client left
                await asyncio.sleep(DISCONNECT_S)
            attempt = self.tracker.begin(prompt, declared)
        except Exception as error:
            if not isinstance(error, Unreadable):
                self.log.fault(stage, error)
            self._skip(str(error) if isinstance(error, Unreadable) else "internal_error")
            return None
        if attempt is None:
            self._skip("restoring")
            return None
        observation = CallObservation(self, api, attempt, prompt.in_thread)
        if self._config.enabled:
            try:
                observation.headers = self._compose(attempt, prompt)
            except Exception as error:
                self.log.fault("hint_building", error)
                self._skip("internal_error")
        return observation

    async def _read(self, api: Api[Any], body: bytes, coding: str) -> Prompt:
        limit = self.limits.max_inflated_bytes
        if len(body) <= LARGE_BYTES:
            try:
                return self._inflate_and_read(api, body, coding, min(limit, LARGE_BYTES))
            except TooLarge:
                if not coding:
                    raise
        return await asyncio.to_thread(self._inflate_and_read, api, body, coding, limit)

    def _inflate_and_read(self, api: Api[Any], body: bytes, coding: str, limit: int) -> Prompt:
        inflater = inflater_for(coding, limit) if coding else None
        return self._prompts[api.name].read(inflater.feed(body) if inflater else body)

    def _compose(self, attempt: Attempt, prompt: Prompt) -> dict[str, str]:
        if attempt.session is None:
            self._skip("side_call")
            return {}
        hint = self._composer.facts(attempt.session, attempt.call, prompt)
        headers = self._composer.other_headers(hint)
        if (value := self._composer.value(hint)) is None:
            self._skip("over_size" if attempt.call else "side_call")
        else:
            counters = self.counters
            headers[HEADER] = attempt.record.hint = counters.last_hint = value
            counters.injected, counters.last_skip = counters.injected + 1, None
        return headers

    def _skip(self, cause: str) -> None:
        if self._config.enabled:  # being switched off is not a skip
            self.counters.skip(cause)


class CallObservation:
    """Follows one call's reply. It ends exactly once, however often it is told to."""

    def __init__(self, observer: Observer, api: Api[Any], attempt: Attempt, in_thread: bool) -> None:
        self.headers: dict[str, str] = {}
        self.session_id = header_value(attempt.session.id) if attempt.session else None
        self._observer, self._api, self._attempt = observer, api, attempt
        self._in_thread = in_thread
        self._reader: ReplyReader | None = None
        self._ended = False

    def reply_started(self, status: int, content_encoding: str) -> None:
        self._attempt.record.status = status
        if not 200 <= status < 300:
            self.end(Outcome.FAILED)
            return
        limits = self._observer.limits
        try:
            self._reader = ReplyReader(
                self._api,
                content_encoding,
                limits.max_event_bytes,
                limits.max_inflated_bytes,
                self._in_thread,
            )
        except Exception as error:
            self._stop_reading(error)

    def feed(self, chunk: bytes) -> None:
        try:
            if (reader := self._reader) and reader.feed(chunk):
                if reader.assembler.speaking and self._attempt.record.first_token is None:
                    self._first_token()
                # A client may send its next request on the last event, before the stream is closed.
                if reader.assembler.closed:
                    self.end()
        except Exception as error:
            self._stop_reading(error)

    def _first_token(self) -> None:
        record = self._attempt.record
        record.first_token = self._observer.tracker.clock()
        self._observer.counters.first_token(max(0, record.first_token - record.started) / 1000)

    def _stop_reading(self, error: Exception) -> None:
        self._reader = None
        if not isinstance(error, Unreadable):
            self._observer.log.fault("reply_reading", error)

    def end(self, interruption: Outcome | None = None) -> None:
        """`interruption` is FAILED when the upstream broke off, ABANDONED when the client left."""
        if self._ended:
            return
        self._ended = True
        reply = Reply(interruption or Outcome.UNREAD)
        try:
            if self._reader and interruption is not Outcome.FAILED:
                read = self._reader.reply()
                if interruption is None or read.outcome is Outcome.COMPLETE:
                    reply = read
            if self._reader:
                reply.response = self._reader.response
        except Exception as error:
            self._stop_reading(error)
        self._reader = None
        try:
            self._observer.tracker.finish(self._attempt, reply)
            self._count(reply)
        except Exception as error:
            self._observer.log.fault("session_lookup", error)

    def _count(self, reply: Reply) -> None:
        counters, record, usage = self._observer.counters, self._attempt.record, reply.usage
        counters.calls[self._api.name, record.kind, reply.outcome] += 1
        counters.input_tokens += usage.input or 0
        counters.output_tokens += usage.output or 0
        if usage.cached is not None:
            counters.cached_tokens += usage.cached
            counters.input_tokens_with_cache_report += usage.input or 0
        if self._observer.log.verbose:
            self._observer.log(
                "debug",
                "call",
                session=self.session_id,
                call_index=record.call_index,
                epoch=record.epoch,
                kind=record.kind,
                evidence=record.evidence,
                outcome=reply.outcome.value,
            )
