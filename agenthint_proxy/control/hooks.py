"""`POST /agenthint/hooks/{agent}`: finds the session that a native hook speaks of."""

from agenthint_proxy.agents import BY_NAME, hooks
from agenthint_proxy.agents.base import Agent
from agenthint_proxy.apis.decoding import Decoder
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.pacing import Worker
from agenthint_proxy.apis.recent import Recent
from agenthint_proxy.facts.event import Event
from agenthint_proxy.matching.events import with_tool_call
from agenthint_proxy.net.refusal import Refusal
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session

MAX_ALIASES = 4096

_HOOKED = {name: agent for name, agent in BY_NAME.items() if agent.hooks}
_payload = Decoder(hooks.Payload)


class Hooks:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._registry = tracker, tracker.registry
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
        if event is None:
            return
        if session := self._session(agent, event):
            if event.name == "session_end" and session.call and not session.call.end_hook_is_final:
                event.name = "turn_end"
            # Qwen Code also submits a "prompt" when it returns tool results, and then the turn has not ended.
            if event.name != "turn_start" or _may_start_turn(agent, session):
                self._tracker.declare(session, event)
        elif event.name == "session_start" and agent.hooks_name_the_session:
            self._tracker.declare(None, event)

    def _session(self, agent: Agent, event: Event) -> Session | None:
        known = self._registry.get(event.session_id or "")
        if known is None and len(callers := with_tool_call(event.call_id, self._tracker.index)) == 1:
            self._aliases.put(event.session_id, callers[0].id)
            return callers[0]
        return known or self._registry.get(self._aliases.get(event.session_id) or "")


def _may_start_turn(agent: Agent, session: Session) -> bool:
    between_turns = session.status.waiting or session.status.state is State.FINALIZE
    return agent.hooks_name_the_session or between_turns
