"""What each agent module provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from agenthint_proxy.facts.event_names import EventName
from agenthint_proxy.facts.request import Declarations

Hooks = Mapping[str, EventName | None]
Headers = Mapping[str, str]
"""Looked up without regard to letter case."""


@dataclass(frozen=True)
class Agent:
    name: str
    """The hint's `agent_type`."""
    user_agents: tuple[str, ...] = ()
    """How its User-Agent begins, in lower case."""
    id_header: str | None = None
    """A header that only this agent sends."""
    read_headers: Callable[[Headers, Declarations], None] | None = None
    program: str = ""
    """The command that starts it. `setup` and the hooks' endpoint take this as another name."""
    hooks: Hooks = field(default_factory=dict)
    """Its native hooks that say something of the lifecycle, and the event that each stands for.

    `Hook:variant` overrides `Hook` for payloads with that source, reason, trigger or notification type.
    """
    question_tools: tuple[str, ...] = ()
    """Tools whose permission request is a question to the person, and no approval."""
    hooks_name_the_session: bool = True
    """Their `session_id` is also on its model calls."""
    probes: bool = False
    """It asks for one token only to try a key or to warm a cache."""
    side_wording: tuple[str, ...] = ()
    """How the last message of its side calls begins, or what stands near the start of their system prompt."""
    note_wording: tuple[str, ...] = ()
    """How the user-role messages begin that it writes itself."""
    system_prompts: tuple[str, ...] = ()
    """How its system prompts begin: where no header names the agent, this shows the wording to be its own."""
