"""Where every request arrives. It is checked, and handed to the control API or to an upstream's relay."""

from aiohttp import web

from agenthint_proxy.config.addresses import control_endpoint
from agenthint_proxy.control.access import Access
from agenthint_proxy.control.endpoints import Control, Readiness
from agenthint_proxy.control.status import ProxyStatus
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.relay.aiohttp_internals import close_after_reply
from agenthint_proxy.relay.forward_proxy import ROUTINE_FOR_TOOLS, ForwardProxy


class Dispatcher:
    def __init__(self, status: ProxyStatus, forward_proxy: ForwardProxy | None) -> None:
        self.access = Access(status.settings.config.allowed_hosts)
        self.readiness = Readiness()
        self._control = Control(status, self.access, self.readiness)
        self._status, self._forward_proxy = status, forward_proxy
        if forward_proxy:
            forward_proxy.on_failed_call = self._note

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        endpoint = control_endpoint(target := request.raw_path)
        if self.readiness.is_draining:
            close_after_reply(request)
        try:
            if self._forward_proxy and self._forward_proxy.takes(request):
                return await self._forward_proxy.handle(request, self.handle)
            if target.startswith("/"):  # any other form names the upstream, which the relay checks
                self.access.check_host(request)
            if endpoint is not None:
                return await self._control.handle(request, endpoint)
            self.access.check_relayed(request)
            return await self._status.relays.choose(request).handle(request)
        except Refusal as refusal:
            if endpoint is None and refusal.code not in ROUTINE_FOR_TOOLS:
                self._note(refusal)
            return refusal.response()

    def _note(self, refusal: Refusal) -> None:
        counters = self._status.counters
        counters.relay_errors[refusal.code] += 1
        counters.last_relay_error, counters.last_relay_error_at = str(refusal), self._status.tracker.clock()
        is_routine = refusal.status == 426 or refusal.is_upstreams_fault  # its health logs those
        self._status.log("debug" if is_routine else "warning", str(refusal), status=refusal.status)
