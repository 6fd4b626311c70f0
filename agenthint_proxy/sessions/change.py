"""The next version of a session, while it is being made."""

from typing import Any

from msgspec.structs import replace

from agenthint_proxy.prediction.statistics import Observations, Sample
from agenthint_proxy.sessions.lifecycle import COMPACTIONS, STAYS, TURNS, CompactionSignal, TurnSignal
from agenthint_proxy.sessions.session import Session


class Change:
    """Nobody sees any of it until `Registry.commit` takes all of it, so a failure halfway leaves no trace."""

    __slots__ = ("before", "gaps", "is_from_agent", "samples", "session")

    def __init__(self, session: Session, heard_at: float | None = None) -> None:
        """`heard_at` is given when the agent caused the change, and not a timer."""
        self.before = session if session.version else None
        """The version that it is made from. None for a new session."""
        self.session = session if heard_at is None else replace(session, last_seen=heard_at, dormant=False)
        self.is_from_agent = heard_at is not None
        self.samples: list[Sample] = []
        self.gaps: list[tuple[float | None, float]] = []

    @property
    def opened(self) -> int:
        """How many more requests are open than before."""
        return self.session.open_requests - (self.before.open_requests if self.before else 0)

    @property
    def observations(self) -> Observations | None:
        """They are about the call that was the latest when the change began."""
        if self.before and (self.samples or self.gaps):
            return Observations(self.before.scope, self.samples, self.gaps)
        return None

    def set(self, **members: Any) -> None:
        self.session = replace(self.session, **members)

    def set_call(self, **members: Any) -> None:
        assert self.session.call is not None
        self.session = replace(self.session, call=replace(self.session.call, **members))

    def add_upstream(self, name: str) -> None:
        if name not in self.session.upstreams:
            self.set(upstreams=(*self.session.upstreams, name))

    def signal_turn(self, signal: TurnSignal) -> None:
        if self.session.turn in TURNS[signal]:
            self.set(turn=TURNS[signal][self.session.turn])

    def signal_compaction(self, signal: CompactionSignal) -> bool:
        """Whether that changed anything."""
        before = self.session.compaction
        after, rise = COMPACTIONS[signal].get(before, (before, STAYS))
        if rise or after is not before:
            self.set(compaction=after, epoch=self.session.epoch + rise)
        return after is not before
