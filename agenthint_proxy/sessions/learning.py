"""Which samples a call, its gap and its tools give. Only completed main calls teach."""

from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.prediction import retention, statistics
from agenthint_proxy.prediction.statistics import POOLED, TOOL_ACTION, Statistics, unlearn
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Call, Lessons, Session


class Learning:
    def __init__(self, window: int, policy: str, min_samples: int) -> None:
        self._parameters = window, policy, min_samples
        self.by_agent_type: dict[str, Statistics] = {}

    def of(self, agent_type: str) -> Statistics:
        if agent_type not in self.by_agent_type:
            self.by_agent_type[agent_type] = Statistics(*self._parameters)
        return self.by_agent_type[agent_type]

    def from_reply(self, session: Session, call: Call, reply: Reply, tools: tuple[str, ...]) -> None:
        learned = self.of(session.agent_type)
        learned.learn(call.lessons, statistics.LATENCY, call.position, max(0, call.ended - call.started))
        if reply.usage.output is not None:
            learned.learn(call.lessons, statistics.OUTPUT, call.position, reply.usage.output)
        for name in tools:
            self.next_action(session, TOOL_ACTION + name)

    def next_action(self, session: Session, action: str) -> None:
        """The agent went on after the call, whatever its reply suggested."""
        call = session.call
        if call and call.outcome is Outcome.COMPLETE:
            if call.ended_turn:
                call.ended_turn = False
                unlearn(call.sequel)
            if len(call.sequel) < 2 * self._parameters[0]:
                self.of(session.agent_type).learn(call.sequel, statistics.ACTION, call.position, action)

    def turn_ended(self, session: Session, now: float, tools_ran: bool = False) -> None:
        call = session.call
        if call is None or call.outcome is not Outcome.COMPLETE or call.ended_turn:
            return
        call.ended_turn = True
        learned = self.of(session.agent_type)
        if not tools_ran:
            unlearn(call.sequel)
            learned.learn(call.sequel, statistics.ACTION, call.position, State.PAUSE.value)
        learned.learn(call.sequel, statistics.TURN_CALLS, POOLED, call.position)
        learned.learn(call.sequel, statistics.TURN_TIME, POOLED, max(0, now - call.turn_started))

    def tool_ran(self, session: Session, name: str, duration_ms: float, lessons: Lessons) -> None:
        if session.call:
            self.of(session.agent_type).learn_tool(lessons, name, session.call.position, duration_ms)

    def from_gap(self, session: Session, last: Call, call: Call, tools_answered: bool) -> None:
        """The next request has come, which ends the gap and any tool that no event has ended."""
        if last.outcome is not Outcome.COMPLETE:
            return
        learned, life, now = self.of(session.agent_type), session.life, call.started
        call.gap = gap = max(0, now - last.ended)
        learned.retention.learn(None if last.gap is None else last.gap / 1000, gap / 1000)
        session.long_gaps = retention.scored(session.long_gaps, gap / 1000)
        if not life.time_waited(now):
            learned.learn(call.lessons, statistics.INTERVAL, last.position, gap)
        # The gap only bounds tools that shared it with other tools, a summary or an unanswered question.
        alone = len({tool.name for tool in life.tools}) == 1 and not life.settled
        if tools_answered and alone and not life.asking and not session.side_calls:
            self.tool_ran(session, life.tools[0].name, life.time_in(life.tools[0], now), call.lessons)
