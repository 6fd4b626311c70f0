"""What the schedule is told of a call."""

import enum
import math
from dataclasses import dataclass

from agenthint_proxy.scheduling.shape import Shape


class Rank(enum.IntEnum):
    PERSON = 0
    SIDE = 1
    BATCH = 2


@dataclass(slots=True, eq=False)
class Ticket:
    shape: Shape
    max_hold_ms: float
    session_id: str | None = None
    parent_id: str | None = None
    is_attended: bool = True
    is_side_call: bool = False
    is_stream: bool = False
    body_bytes: int = 0
    timeout_ms: float = math.inf
    """How long its client says that it will wait."""
    is_retry: bool = False
    """It repeats a call that was held and got no answer."""
    ends_turn: bool = False
    """Known once its reply has ended."""

    @property
    def rank(self) -> Rank:
        return Rank.SIDE if self.is_side_call else Rank.PERSON if self.is_attended else Rank.BATCH
