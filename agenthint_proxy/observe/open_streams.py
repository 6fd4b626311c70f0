"""Tool calls in replies that still stream. Some agents start a sub-agent as soon as its call is whole."""

from collections.abc import Callable, Iterator
from itertools import islice

from agenthint_proxy.facts.reply import ToolCall
from agenthint_proxy.facts.request import Request
from agenthint_proxy.sessions.session import Session

MAX_LOOKED_AT = 32

Look = Callable[[], list[ToolCall]]


class OpenStreams:
    """They are parsed only when a request comes that may be a sub-agent's first."""

    def __init__(self) -> None:
        self._sessions: dict[Look, Session] = {}

    def add(self, look: Look, session: Session) -> None:
        self._sessions[look] = session

    def remove(self, look: Look) -> None:
        self._sessions.pop(look, None)

    def new_tool_calls(self, request: Request) -> Iterator[tuple[str, list[ToolCall]]]:
        """By session, from the newest streams of other agents. Runs of one task cost each other nothing."""
        prompt, tenant = request.prompt, request.declared.tenant
        if not self._sessions or prompt.has_history or not prompt.ends_in_user_text:
            return
        others = (
            (look, session.id)
            for look, session in reversed(self._sessions.items())
            if session.tenant == tenant
            and session.call
            and session.system_and_tools != prompt.system_and_tools
        )
        for look, session_id in list(islice(others, MAX_LOOKED_AT)):
            if calls := look():
                yield session_id, calls
