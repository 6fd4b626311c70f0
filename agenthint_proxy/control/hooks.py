"""`POST /agenthint/hooks/{agent}`: finds the session that a native hook speaks of."""

from functools import partial

from msgspec.structs import replace

from agenthint_proxy.agents import BY_NAME, hooks
from agenthint_proxy.agents.base import Agent
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.sizes import is_quick
from agenthint_proxy.control.senders import Sender, tenant_of
from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.tenants import Tenant
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.observe.worker import Worker
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session

_HOOKED = {name: agent for name, agent in BY_NAME.items() if agent.hooks}
_payload = Decoder(hooks.Payload, is_shallow=True)


class Hooks:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._worker = tracker, Worker()

    async def take(self, agent_name: str, body: bytes, sender: Sender) -> None:
        agent = _HOOKED.get(agent_name)
        if agent is None:
            raise Refusal(404, "unknown_agent", f"hooks are taken from: {', '.join(_HOOKED)}")
        try:
            payload = _payload(body) if is_quick(body) else await self._worker.run(lambda: _payload(body))
            event = hooks.event_of(payload, agent)
        except Unreadable:
            message = "the body must be a JSON object with hook_event_name"
            raise Refusal(400, "malformed_hook", message) from None
        if event is None:
            return
        tenant, amend = await tenant_of(event, sender, self._tracker), partial(_meaning, agent, event)
        if agent.hooks_name_the_session and await self._tracker.declare(event, tenant, amend):
            return
        known = not agent.hooks_name_the_session and await self._tracker.sessions.find(event.session_id or "")
        if not known:
            event.session_id, event.hook_id = None, event.session_id
        found = await self._tracker.declare(event, tenant, amend)
        # Qwen Code asks for an approval before any hook has named the tool call, or so the session.
        is_unplaced = not found and not agent.hooks_name_the_session and event.name == "human_wait_start"
        if is_unplaced and (call_id := self._only_open_call(event.tool, tenant)):
            await self._tracker.declare(replace(event, call_id=call_id), tenant, amend)

    def _only_open_call(self, tool_name: str | None, tenant: Tenant) -> str | None:
        """Of that tool, if just one session has any. A replica sees too few sessions to know that."""
        registry = self._tracker.registry
        calls = {
            session.id: tool.call_id
            for session in (() if registry.keeps_copies else registry.live.values())
            for tool in session.status.tools
            if tool.name == tool_name and session.tenant == tenant
        }
        return calls.popitem()[1] if len(calls) == 1 else None


def _meaning(agent: Agent, event: Event, session: Session) -> Event | None:
    if event.name == "session_end" and session.call and not session.call.end_hook_is_final:
        return replace(event, name="turn_end")
    # Qwen Code also submits a "prompt" when it returns tool results, and then the turn has not ended.
    between_turns = session.status.waiting or session.status.state is State.FINALIZE
    return event if event.name != "turn_start" or agent.hooks_name_the_session or between_turns else None
