"""What a session is doing now: its state, its open tools and its open question to a person."""

import enum
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.sessions.lifecycle import STATES, Signal, State

MAX_OPEN_TOOLS = 256


class Reason(enum.StrEnum):
    TOOL = "await_tool"
    APPROVAL = "human_approval"
    INPUT = "human_input"
    CHECKPOINT = "checkpoint"


class OpenTool(Struct, frozen=True, gc=False, omit_defaults=True):
    call_id: str
    name: str
    started: float
    waited_before: float = 0
    """The session's time spent waiting for a person when the tool began."""
    declared: bool = False
    """An event has said that it runs."""


def made_up_id(tool_name: str, started: float) -> str:
    """For a call of a tool that came without an id."""
    return f"{tool_name}@{started:.0f}"


class Status(Struct, frozen=True, gc=False, omit_defaults=True):
    """Each method that changes something returns a new status."""

    since: float
    state: State = State.RUNNING
    tools: tuple[OpenTool, ...] = ()
    ended_tools: tuple[str, ...] = ()
    """Ids of the tools that ended since the last request."""
    earlier_tools: tuple[str, ...] = ()
    """Ids of the tools before that."""
    question: Reason | None = None
    """What a person has been asked for, where that was declared."""
    wait_began: float = 0
    waited: float = 0
    """Time spent on declared questions since the last request."""

    @property
    def waiting(self) -> bool:
        return self.state is State.PAUSE or self.state is State.SUSPEND

    @property
    def reason(self) -> Reason | None:
        if self.state is State.PAUSE:
            return self.question or Reason.INPUT
        return {State.TOOL: Reason.TOOL, State.SUSPEND: Reason.CHECKPOINT}.get(self.state)

    def looks_like(self, other: "Status") -> bool:
        """Whether a report of the two would say the same."""
        return (self.state, self.since, self.question) == (other.state, other.since, other.question) and [
            tool.call_id for tool in self.tools
        ] == [tool.call_id for tool in other.tools]

    def tool(self, call_id: str | None) -> OpenTool | None:
        return next((tool for tool in self.tools if call_id and tool.call_id == call_id), None)

    def is_over(self, call_id: str | None) -> bool:
        """Whether that tool has ended, so that any further news of it is late."""
        return bool(call_id) and call_id in self.ended_tools + self.earlier_tools and not self.tool(call_id)

    def time_waited(self, now: float) -> float:
        return self.waited + (now - self.wait_began if self.question else 0)

    def time_in(self, tool: OpenTool, now: float) -> float:
        """A wait for a person is not the tool's time."""
        return max(0, now - tool.started - (self.time_waited(now) - tool.waited_before))

    def after(self, signal: Signal, now: float) -> Self:
        state = STATES[signal].get(self.state, self.state)
        if state is self.state:
            return self
        return replace(
            self, state=state, since=now, wait_began=now if state is State.PAUSE else self.wait_began
        )

    def working(self, now: float) -> Self:
        """The agent is busy, unless it has a question open."""
        return self if self.question else self.after(Signal.TOOLS if self.tools else Signal.WORK, now)

    def cleared(self, signal: Signal, now: float) -> Self:
        """Whatever was open is over: a request, a turn's end or the session's end shows it."""
        earlier = (*self.ended_tools, *[tool.call_id for tool in self.tools]) or self.earlier_tools
        return replace(self.answered(now), tools=(), ended_tools=(), earlier_tools=earlier).after(signal, now)

    def asking(self, reason: Reason, now: float) -> Self:
        return (
            self if self.question else replace(self, question=reason, wait_began=now).after(Signal.WAIT, now)
        )

    def answered(self, now: float) -> Self:
        return replace(self, waited=self.time_waited(now), question=None) if self.question else self

    def with_tool(
        self, call_id: str, name: str, now: float, declared: bool = False, instead_of: OpenTool | None = None
    ) -> Self:
        tool = OpenTool(call_id, name, now, self.time_waited(now), declared)
        if instead_of:
            return replace(self, tools=tuple([tool if each is instead_of else each for each in self.tools]))
        return replace(self, tools=(*self.tools, tool)[:MAX_OPEN_TOOLS])

    def without_tool(self, call_id: str, tool: OpenTool | None = None) -> Self:
        ended = (*self.ended_tools[-MAX_OPEN_TOOLS:], call_id) if call_id else self.ended_tools
        return replace(
            self, tools=tuple([each for each in self.tools if each is not tool]), ended_tools=ended
        )
