"""Applies what an agent declares. An event overrides inference, and a fact seen both ways counts once."""

from collections.abc import Callable

from agenthint_proxy.facts.event import Event
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.prediction.statistics import TOOL_ACTION
from agenthint_proxy.sessions import phrases
from agenthint_proxy.sessions.lifecycle import OpenTool, Reason, Signal, State
from agenthint_proxy.sessions.session import Compaction, Session
from agenthint_proxy.sessions.tracker import Tracker


class UnknownSession(Exception):
    pass


class AmbiguousSession(Exception):
    pass


class Events:
    def __init__(self, tracker: Tracker, agent_type: str) -> None:
        self._registry, self._learning, self._clock = tracker.registry, tracker.learning, tracker.clock
        self._agent_type = agent_type
        self._handlers: dict[str, Callable[[Session, Event, float], None]] = {
            "session_start": self._session_start,
            "turn_start": self._turn_start,
            "turn_end": self._turn_end,
            "tool_start": self._tool_start,
            "tool_end": self._tool_end,
            "human_wait_start": self._human_wait_start,
            "human_wait_end": self._human_wait_end,
            "compaction_start": self._compaction_start,
            "compaction_end": self._compaction_end,
            "compaction_failed": self._compaction_failed,
            "session_end": self._session_end,
        }

    def with_tool_call(self, call_id: str | None) -> list[Session]:
        """The sessions whose latest tool calls include this id. Those still waiting on it come alone."""
        sessions = self._registry.index.errands.get(phrases.mark(call_id)) if call_id else []
        return [s for s in sessions if any(tool.call_id == call_id for tool in s.life.tools)] or sessions

    def session_for(self, event: Event) -> Session:
        registry = self._registry
        if event.session_id:
            session = registry.find(event.session_id)
            if session is None and event.name == "session_start":
                return registry.create(event.session_id, self._agent_type, self._clock())
            if session is None:
                raise UnknownSession("no session has this session_id")
            return session
        candidates = self.with_tool_call(event.call_id) or registry.live.values()
        if not candidates:
            raise UnknownSession("there is no live session; give a session_id")
        if len(candidates) > 1:
            raise AmbiguousSession("this could be any of several sessions; give a session_id")
        return next(iter(candidates))

    def apply(self, session: Session, event: Event) -> None:
        if session.life.state is State.FINALIZE and event.name not in ("session_start", "turn_start"):
            return
        now = self._clock()
        self._handlers[event.name](session, event, now)
        self._registry.touch(session, now)

    def _session_start(self, session: Session, event: Event, now: float) -> None:
        if event.parent_session_id and event.parent_session_id != session.id:
            session.parent_id, session.relation = event.parent_session_id, event.relation or session.relation
        if session.life.state is State.FINALIZE or session.id not in self._registry.live:
            session.life.reset(Signal.CALL, now)

    def _turn_start(self, session: Session, event: Event, now: float) -> None:
        life = session.life
        # While the turn's first call is open, this is the same news, come late.
        session.turn_declared = not (_in_call(session) and session.call and session.call.position == 1)
        life.close_question(now)
        _give_up_compaction(session)
        life.signal(Signal.TOOLS if life.tools else Signal.CALL, now)

    def _turn_end(self, session: Session, event: Event, now: float) -> None:
        if not _in_call(session):  # if one is open, its reply will tell
            self._learning.turn_ended(session, now, tools_ran=bool(session.life.settled))
            session.life.reset(Signal.WAIT, now)
            session.turn_declared = False

    def _tool_start(self, session: Session, event: Event, now: float) -> None:
        life, call_id = session.life, event.call_id
        tool = _by_id(life.tools, call_id)
        if tool is None and call_id and call_id in life.settled + life.stale:
            return
        tool = tool or next((t for t in life.tools if not t.declared and t.name == event.tool), None)
        if tool is None:
            name = event.tool or "unknown"
            life.open_tool(call_id or f"{name}@{now:.0f}", name, now, declared=True)
            self._learning.next_action(session, TOOL_ACTION + name)
        elif not tool.declared:
            tool.call_id, tool.declared = call_id or tool.call_id, True
            tool.started, tool.waited_before = now, life.time_waited(now)
        life.work(now)

    def _tool_end(self, session: Session, event: Event, now: float) -> None:
        life, call_id = session.life, event.call_id
        tool = _by_id(life.tools, call_id)
        if tool is None and not (call_id and call_id in life.settled + life.stale):
            tool = next((t for t in life.tools if t.name == event.tool), None)
        ended = [tool] if tool else [] if call_id or event.tool else list(life.tools)
        if call_id and not tool:
            life.close_tool(call_id, None)  # so that its start, should it follow, is known as late
        for tool in ended:
            if (duration := self._duration(session, tool, event, now)) is not None:
                self._learning.tool_ran(session, tool.name, duration, [])
            life.close_tool(tool.call_id, tool)
        if ended and life.asking and not life.tools:  # it ran, so the person has answered
            self._human_wait_end(session, event, now)
        elif ended:
            life.work(now)

    def _duration(self, session: Session, tool: OpenTool, event: Event, now: float) -> float | None:
        life, declared = session.life, event.duration_ms
        if life.time_waited(now) == tool.waited_before:
            return life.time_in(tool, now) if declared is None else declared
        if life.asking:  # there is no telling where the wait ended and the tool began
            return None
        # Agents differ in whether their figure includes the wait.
        return life.time_in(tool, now) if declared is None else min(declared, life.time_in(tool, now))

    def _human_wait_start(self, session: Session, event: Event, now: float) -> None:
        life = session.life
        if (
            event.call_id
            and event.call_id in life.settled + life.stale
            and not _by_id(life.tools, event.call_id)
        ):
            return
        if not life.waiting and not life.tools:
            self._learning.next_action(session, State.PAUSE.value)
        life.ask(Reason.APPROVAL if event.kind == "approval" else Reason.INPUT, now)

    def _human_wait_end(self, session: Session, event: Event, now: float) -> None:
        life = session.life
        if life.asking:
            life.close_question(now)
            life.answered = True
            life.work(now)

    def _compaction_start(self, session: Session, event: Event, now: float) -> None:
        if session.ended_unstarted:
            session.ended_unstarted = False
        elif session.compaction is not Compaction.RUNNING:
            session.compaction, session.side_calls = Compaction.RUNNING, 0

    def _compaction_end(self, session: Session, event: Event, now: float) -> None:
        if session.compaction in (Compaction.NONE, Compaction.RUNNING):
            session.ended_unstarted = session.compaction is Compaction.NONE
            session.compaction = Compaction.DECLARED
            session.epoch += 1
            session.life.work(now)

    def _compaction_failed(self, session: Session, event: Event, now: float) -> None:
        if _give_up_compaction(session):
            session.life.work(now)

    def _session_end(self, session: Session, event: Event, now: float) -> None:
        session.compaction, session.turn_declared = Compaction.NONE, False
        session.life.reset(Signal.END, now)


def _give_up_compaction(session: Session) -> bool:
    running = session.compaction is Compaction.RUNNING
    if running:
        session.compaction = Compaction.NONE
    return running


def _by_id(tools: tuple[OpenTool, ...], call_id: str | None) -> OpenTool | None:
    return next((tool for tool in tools if call_id and tool.call_id == call_id), None)


def _in_call(session: Session) -> bool:
    return session.call is not None and session.call.outcome is Outcome.OPEN
