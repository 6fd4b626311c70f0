"""One request and its reply, from the client's first byte to a single ending."""

from aiohttp import web
from multidict import CIMultiDict

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.net.failures import Failed, Failure
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.call import CallObservation
from agenthint_proxy.observe.memory_budget import Reservation
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.relay.aiohttp_internals import leave_without_writing, was_cut_by_stopping
from agenthint_proxy.relay.download import Download
from agenthint_proxy.relay.routes import Route, Routes
from agenthint_proxy.relay.upload import Upload
from agenthint_proxy.relay.upstream import SMALL_BODY_BYTES, UpstreamClient
from agenthint_proxy.telemetry.health import UpstreamHealth


class Exchange:
    """Each way to fail has its own exception, which says whose side it was.

    Refusal          the client's upload
    Failed           the upstream, unless it was given up for the upload's sake
    ConnectionError  the client, found gone when written to
    CancelledError   the client, found gone at any other time, unless the proxy is stopping
    """

    def __init__(
        self,
        request: web.BaseRequest,
        routes: Routes,
        route: Route,
        api: Endpoint | None,
        upstream: UpstreamClient,
        observer: Observer,
        health: UpstreamHealth,
    ) -> None:
        """`api` is None for all but a model call."""
        self._request, self._route, self._api = request, route, api
        self._upstream, self._observer, self._health = upstream, observer, health
        limits, reservation = observer.limits, Reservation(observer.shared.budget) if self._api else None
        self._upload = Upload(request, limits.max_request_bytes, limits.upload_idle_ms, reservation)
        self._download = Download(request, lambda location: routes.location_for_client(location, route))
        self._observation: CallObservation | None = None
        self._breakdown: str | None = None
        """Why the upstream gave no answer, or no whole one."""

    async def run(self, headers: CIMultiDict[str]) -> web.StreamResponse:
        """`headers` are those for the upstream. Raises Refusal while nothing has been sent to the client."""
        interruption: Outcome | None = Outcome.ABANDONED
        try:
            await self._read_request(headers)
            response = await self._upstream.relay(
                self._request.method, self._route.url, headers, self._upload, self._download
            )
            interruption = None
            return response
        except Failed as failed:
            raise await self._give_up(failed.failure) from None
        except ConnectionError:
            raise leave_without_writing() from None
        finally:
            self._upload.release()
            if interruption and self._download.status:
                self._download.cut()
            self._end(interruption)

    def _end(self, interruption: Outcome | None) -> None:
        if observation := self._observation:
            if interruption and was_cut_by_stopping(self._request):
                observation.end(Outcome.FAILED, "the proxy was stopped before the reply ended")
            else:
                observation.end(interruption)
            self._health.call_ended(observation, self._breakdown)
        elif self._breakdown:
            self._health.log_failure(self._breakdown)

    async def _read_request(self, headers: CIMultiDict[str]) -> None:
        upload, observer = self._upload, self._observer
        sent, path_session = self._request.headers, self._route.session_id
        if self._api is None:
            await upload.buffer(SMALL_BODY_BYTES)
            return
        if await upload.buffer(observer.limits.max_inspect_bytes):
            added, self._observation = await observer.observe(self._api, sent, upload.buffered, path_session)
        else:
            added, self._observation = observer.skip_unread(
                self._api, sent, path_session, "memory_full" if upload.found_no_room else "too_large"
            )
        if self._observation:  # only model calls count: a server may list its models while it can run none
            self._health.call_sent(self._observation)
        self._download.observation = self._observation
        for name, value in added.items():
            headers.setdefault(name, value)

    async def _give_up(self, failure: Failure) -> BaseException:
        """The exception to leave with: a Refusal, unless the reply has begun."""
        self._upload.release()
        ours, observation = self._upload.refusal, self._observation
        refusal = Refusal(ours.status, ours.code, str(ours)) if ours else self._upstream.refusal_for(failure)
        if was_cut := self._download.status and not ours:
            self._observer.shared.counters.relay_errors["upstream_cut"] += 1
            self._breakdown = "it broke off a reply"
        elif refusal.is_upstreams_fault:
            self._breakdown = self._upstream.cause_of(failure)
        if observation:
            if observation.session_id:
                refusal.headers = {SESSION_HEADER: observation.session_id}
            if barrier := observation.failed("the upstream broke off its reply" if was_cut else str(refusal)):
                await barrier()
        return leave_without_writing() if self._download.status else refusal
