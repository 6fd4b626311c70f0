"""`POST /agenthint/hooks/{agent}`: finds the session that a native hook speaks of."""

import contextlib

from agenthint_proxy.agents import BY_NAME, hooks
from agenthint_proxy.agents.base import Agent
from agenthint_proxy.apis.base import Unreadable
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.pacing import Worker
from agenthint_proxy.apis.recent import Recent
from agenthint_proxy.facts.event import Event
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.sessions.events import Events, UnknownSession
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Session

MAX_ALIASES = 4096

_HOOKED = {name: agent for name, agent in BY_NAME.items() if agent.hooks}
_payload = Decoder(hooks.Payload)


class Hooks:
    def __init__(self, events: Events, registry: Registry) -> None:
        self._events, self._registry = events, registry
        self._worker = Worker()
        self._aliases: Recent[str] = Recent(MAX_ALIASES)
        """From an id that only the agent's hooks use to the session it stands for."""

    async def take(self, agent_name: str, body: bytes) -> None:
        agent = _HOOKED.get(agent_name)
        if agent is None:
            raise Refusal(404, "unknown_agent", f"hooks are taken from: {', '.join(_HOOKED)}")
        try:
            payload = await self._worker.run(lambda: _payload(body), len(body))
            event = hooks.event_of(payload, agent)
        except Unreadable:
            raise Refusal(
                400, "malformed_hook", "the body must be a JSON object with hook_event_name"
            ) from None
        session = self._session(agent, event) if event else None
        # Qwen Code also submits a "prompt" when it returns tool results, and then the turn has not ended.
        if event and session and (event.name != "turn_start" or _may_start_turn(agent, session)):
            self._events.apply(session, event)

    def _session(self, agent: Agent, event: Event) -> Session | None:
        if agent.hooks_name_the_session:
            with contextlib.suppress(UnknownSession):
                return self._events.session_for(event)
        known = self._registry.get(event.session_id or "")
        if known is None and len(callers := self._events.with_tool_call(event.call_id)) == 1:
            self._aliases.put(event.session_id, callers[0].id)
            return callers[0]
        return known or self._registry.get(self._aliases.get(event.session_id) or "")


def _may_start_turn(agent: Agent, session: Session) -> bool:
    between_turns = session.life.waiting or session.life.state is State.FINALIZE
    return agent.hooks_name_the_session or between_turns
