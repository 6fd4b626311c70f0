"""One request and its reply, from the client's first byte to a single ending."""

from aiohttp import web
from multidict import CIMultiDict

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.apis import api_at
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.call import CallObservation
from agenthint_proxy.observe.memory_budget import Reservation
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.aiohttp_internals import leave_without_writing, response_with_held_head
from agenthint_proxy.relay.headers import LOCATIONS, NOT_DOWNSTREAM, end_to_end
from agenthint_proxy.relay.routes import Route, Routes
from agenthint_proxy.relay.upload import Upload
from agenthint_proxy.relay.upstream import SMALL_BODY_BYTES, Upstream, UpstreamBrokeOff, UpstreamReply


class Exchange:
    """Each way to fail has its own exception, which says whose side it was.

    Refusal           before the reply: the client's upload (4xx) or the upstream (5xx)
    UpstreamBrokeOff  the upstream, in mid-reply
    ConnectionError   the client, found gone when written to
    CancelledError    the client, found gone at any other time
    """

    def __init__(
        self, request: web.BaseRequest, routes: Routes, route: Route, upstream: Upstream, observer: Observer
    ) -> None:
        self._request, self._routes, self._route = request, routes, route
        self._upstream, self._observer = upstream, observer
        self._api = api_at(route.path) if request.method == "POST" else None
        limits, reservation = observer.limits, Reservation(observer.budget) if self._api else None
        self._upload = Upload(request, limits.max_request_bytes, limits.upload_idle_ms, reservation)
        self._reply: UpstreamReply | None = None
        self._observation: CallObservation | None = None
        self.is_model_call, self.was_cut = self._api is not None, False

    @property
    def status(self) -> int | None:
        """The upstream's, once it has answered."""
        return self._reply.status if self._reply else None

    async def run(self, headers: CIMultiDict[str]) -> web.StreamResponse:
        """`headers` are those for the upstream. Raises Refusal while nothing has been sent to the client."""
        interruption: Outcome | None = Outcome.ABANDONED
        failure = None
        try:
            await self._read_request(headers)
            self._reply = await self._upstream.send(
                self._request.method, self._route.url, headers, self._upload
            )
            response = await self._pass_on(self._reply)
            interruption = None
            return response
        except Refusal as refusal:
            interruption, failure = Outcome.FAILED, str(refusal)
            if self._observation and self._observation.session_id:
                refusal.headers = {SESSION_HEADER: self._observation.session_id}
            raise
        except UpstreamBrokeOff:
            interruption, failure = Outcome.FAILED, "the upstream broke off its reply"
            self._cut_client_off()
            raise leave_without_writing() from None
        except ConnectionError:
            raise leave_without_writing() from None
        finally:
            self._end(interruption, failure)

    async def _read_request(self, headers: CIMultiDict[str]) -> None:
        upload, observer, sent, path_session = (
            self._upload,
            self._observer,
            self._request.headers,
            self._route.session_id,
        )
        if self._api is None:
            await upload.hold(SMALL_BODY_BYTES)
            return
        if await upload.hold(observer.limits.max_inspect_bytes):
            added, self._observation = await observer.observe(self._api, sent, upload.held, path_session)
        else:
            added, self._observation = observer.skip_unread(
                self._api, sent, path_session, "memory_full" if upload.found_no_room else "too_large"
            )
        for name, value in added.items():
            headers.setdefault(name, value)

    async def _pass_on(self, reply: UpstreamReply) -> web.StreamResponse:
        """Each chunk as it arrives. It is read afterwards, so that reading adds nothing to the wait."""
        request, observation, headers = self._request, self._observation, self._reply_headers(reply)
        if observation:
            observation.reply_started(reply.status, headers)

        chunk = await reply.read(wait=False)  # what has already arrived goes out with the head
        if observation and observation.take(chunk, reply.has_ended):
            await observation.read_in_worker()
        if reply.has_ended:
            whole = web.Response(
                status=reply.status, reason=reply.reason, headers=headers, body=chunk or None
            )
            await whole.prepare(request)
            await whole.write_eof()
            return whole

        response = response_with_held_head(request, reply.status, reply.reason, headers)
        writer = await response.prepare(request)
        assert writer is not None
        if chunk:
            await writer.write(chunk)
        writer.send_headers()
        while not reply.has_ended:
            if observation and observation.has_news:
                observation.read()
            chunk = await reply.read()
            if observation and observation.take(chunk, reply.has_ended):
                await observation.read_in_worker()
            await (writer.write_eof(chunk) if reply.has_ended else writer.write(chunk))
        return response

    def _reply_headers(self, reply: UpstreamReply) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers, NOT_DOWNSTREAM)
        for name in LOCATIONS:
            if name in headers:
                headers[name] = self._routes.location_for_client(headers[name], self._route)
        if self._observation and self._observation.session_id:
            headers[SESSION_HEADER] = self._observation.session_id
        return headers

    def _cut_client_off(self) -> None:
        """Close without the last chunk. A tidy ending would pass a broken reply off as whole."""
        if transport := self._request.transport:
            transport.close()
        self._observer.counters.relay_errors["upstream_cut"] += 1
        self.was_cut = True

    def _end(self, interruption: Outcome | None, failure: str | None) -> None:
        self._upload.release()
        if self._reply:
            self._reply.close()
        if self._observation:
            self._observation.end(interruption, failure)
