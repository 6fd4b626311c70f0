"""Routes the requests under /agenthint."""

import asyncio
import importlib
import re
from dataclasses import dataclass
from urllib.parse import unquote

import orjson
from aiohttp import web

from agenthint_proxy.config.addresses import CONTROL_PATH, PAGE_PATH
from agenthint_proxy.config.environment import EVENTS_TOKEN, READ_TOKEN, TENANT_HEADER
from agenthint_proxy.control import page
from agenthint_proxy.control.access import Access
from agenthint_proxy.control.bodies import Bodies
from agenthint_proxy.control.events import declare, declare_blindly
from agenthint_proxy.control.hooks import Hooks
from agenthint_proxy.control.senders import Sender
from agenthint_proxy.control.status import SESSIONS_SHOWN, ProxyStatus, Search
from agenthint_proxy.facts.durations import duration_ms
from agenthint_proxy.facts.ids import session_id_from
from agenthint_proxy.facts.labels import NAME, name_to_add_up_by
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.store.call_storage import PAGE, BadCursor, Filter, Unavailable

MAX_SESSIONS_SHOWN = 1000


def _json(content: object) -> web.Response:
    return web.Response(body=orjson.dumps(content), content_type="application/json", headers=page.AS_IT_IS)


def _whole_number(request: web.BaseRequest, name: str, default: int) -> int:
    given = request.query.get(name) or str(default)
    if not re.fullmatch("[0-9]{1,9}", given):
        raise Refusal(400, f"bad_{name}", f"{name} must be a whole number")
    return int(given)


def _session_and_age(request: web.BaseRequest) -> tuple[str | None, float | None]:
    session_id, since = request.query.get("session"), request.query.get("since")
    try:
        return session_id_from(session_id) if session_id else None, duration_ms(since) if since else None
    except ValueError as error:
        raise Refusal(400, "bad_since", f"since {error}") from None


def _filter(request: web.BaseRequest) -> Filter | None:
    upstream, failed, cause, label = (
        request.query.get(name) or None for name in ("upstream", "failed", "cause", "label")
    )
    if failed not in (None, "true"):
        raise Refusal(400, "bad_failed", "failed must be true, or be left out")
    name, _, value = (label or "").partition("=")
    if label and not (value and NAME.fullmatch(name)):
        raise Refusal(400, "bad_label", "label must be NAME=VALUE")
    wanted = Filter(upstream, bool(failed) or None, cause, name or None, value or None)
    return wanted if any(wanted) else None


@dataclass
class Readiness:
    is_draining: bool = False
    is_watched: bool = False
    """Someone has asked, so there may be a load balancer that needs time to see it change."""


class Control:
    def __init__(self, status: ProxyStatus, access: Access, readiness: Readiness) -> None:
        self._status, self._tracker, self._access = status, status.tracker, access
        self._readiness = readiness
        self._hooks, self._bodies = Hooks(status.tracker), Bodies(status.limits.upload_idle_ms)
        self._endpoints = {
            "": ("GET", self._overview),
            "healthz": ("GET", self._health),
            "readyz": ("GET", self._ready),
            "sessions": ("GET", self._session),
            "sessions/": ("GET", self._session),
            "calls": ("GET", self._calls),
            "report": ("GET", self._report),
            "schedule": ("GET", self._schedule),
            "metrics": ("GET", self._metrics),
            "ui": ("GET", self._ui),
            "ui/": ("GET", self._ui),
            "events": ("POST", self._event),
            "hooks/": ("POST", self._hook),
        }

    async def handle(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        name, slash, argument = path.partition("/")
        job = EVENTS_TOKEN if name in ("events", "hooks") else READ_TOKEN
        if path not in ("healthz", "readyz"):
            try:
                self._access.check_control(request, job)
            except Refusal as refusal:
                if refusal.code.startswith("token_") and page.is_opened_in_browser(request):
                    return page.locked(request)
                raise
        if name + slash not in self._endpoints:
            raise Refusal(404, "not_found", f"no such endpoint; GET {CONTROL_PATH} gives the status")
        method, endpoint = self._endpoints[name + slash]
        if request.method.replace("HEAD", "GET") != method:
            raise Refusal(405, "method_not_allowed", f"this endpoint takes {method}", {"Allow": method})
        try:
            return await endpoint(request, unquote(argument, errors="backslashreplace"))
        except BadCursor:
            raise Refusal(400, "bad_after", "after must be the next of an earlier page") from None
        except Unavailable as error:
            raise Refusal(503, "store_unavailable", f"the call log cannot be read: {error}") from None

    async def _overview(self, request: web.BaseRequest, _: str) -> web.Response:
        if page.is_opened_in_browser(request):
            return web.Response(status=302, headers={"Location": PAGE_PATH, **page.AS_IT_IS})
        limit = min(_whole_number(request, "limit", SESSIONS_SHOWN), MAX_SESSIONS_SHOWN)
        skip = _whole_number(request, "offset", 0)
        search = Search(request.query.get("id", ""), _filter(request), "whole_id_first" in request.query)
        return _json(await self._status.overview(limit, search, skip))

    async def _health(self, request: web.BaseRequest, _: str) -> web.Response:
        if "upstreams" in request.query and self._status.has_failing_upstream():
            raise Refusal(503, "upstream_failing", "an upstream is failing; the status says which, and why")
        return _json({"status": "ok"})

    async def _ready(self, request: web.BaseRequest, _: str) -> web.Response:
        """No upstream or store has a say: all replicas share those, and would be taken out together."""
        self._readiness.is_watched = True
        if self._readiness.is_draining:
            raise Refusal(503, "draining", "this proxy is shutting down")
        return _json({"status": "ok"})

    async def _session(self, request: web.BaseRequest, session_id: str) -> web.Response:
        # A browser cannot put every id in a path: it resolves "." and "..", however they are escaped.
        session_id = session_id_from(session_id or request.query.get("id", ""))
        if (session := await self._tracker.sessions.find(session_id)) is None:
            raise Refusal(404, "unknown_session", "no session has this id")
        return _json(await self._status.session(session))

    async def _calls(self, request: web.BaseRequest, _: str) -> web.Response:
        limit = min(_whole_number(request, "limit", PAGE), PAGE)
        if not limit:
            raise Refusal(400, "bad_limit", "limit must be 1 or more")
        after = request.query.get("after")
        return _json(await self._status.page_of_calls(*_session_and_age(request), after, limit))

    async def _report(self, request: web.BaseRequest, _: str) -> web.Response:
        try:
            by = name_to_add_up_by(given) if (given := request.query.get("by")) else None
        except ValueError as error:
            raise Refusal(400, "bad_by", f"by {error}") from None
        return _json(await self._status.calls.report(*_session_and_age(request), by))

    async def _schedule(self, request: web.BaseRequest, _: str) -> web.Response:
        return _json(self._status.schedules())

    async def _metrics(self, request: web.BaseRequest, _: str) -> web.Response:
        # Imported on first use, to keep start-up short, and in a thread, to keep streams flowing.
        metrics = await asyncio.to_thread(importlib.import_module, "agenthint_proxy.telemetry.metrics")
        status, overview = self._status, await self._status.overview(0)
        healths = [relay.health for relay in status.relays]
        body = metrics.render(overview, status.counters, healths, status.relays.gates.statistics())
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _ui(self, request: web.BaseRequest, name: str) -> web.Response:
        return page.file(name or "index.html")

    def _sender(self, request: web.BaseRequest) -> Sender:
        name = self._tracker.tenants.header
        if name is None or TENANT_HEADER in request.headers:
            return request.headers.get(TENANT_HEADER) or None
        # Where a token of ours is in use, it takes that header.
        is_taken = name.lower() == "authorization" and self._access.guards_events
        return None if is_taken else request.headers.get(name)

    async def _event(self, request: web.BaseRequest, _: str) -> web.Response:
        async with self._bodies.read(request, self._status.limits.max_control_bytes) as body:
            take = declare_blindly if self._access.may_only_send_events(request) else declare
            return _json(await take(body, self._sender(request), self._tracker))

    async def _hook(self, request: web.BaseRequest, agent: str) -> web.Response:
        async with self._bodies.read(request, self._status.limits.max_hook_bytes) as body:
            await self._hooks.take(agent, body, self._sender(request))
        return _json({})  # an agent reads the answer as the hook's verdict, and this one is "carry on"
