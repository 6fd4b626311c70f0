"""What one server's schedule has done: how long it held calls, and its figures of the last minutes."""

from collections import deque
from typing import NamedTuple

from agenthint_proxy.facts.document import Document
from agenthint_proxy.telemetry.counters import WORKLOADS, Histogram, workload_of

HOLD_BOUNDS_S = (0, 0.05, 0.25, 1, 2.5, 5, 10, 30, 45, 60, 120, 240)  # the first counts those not held
SAMPLE_EVERY_S, HISTORY_S = 1, 900


class Occupancy(NamedTuple):
    at_ms: int
    """In Unix time."""
    cache_tokens: int | None
    used_tokens: int
    held: int


class HoldStatistics:
    def __init__(self) -> None:
        self.by_workload = {each: Histogram(HOLD_BOUNDS_S) for each in WORKLOADS}
        self.history: deque[Occupancy] = deque(maxlen=HISTORY_S // SAMPLE_EVERY_S)
        """Each stands until the next. None is taken while the server is not in use."""

    def count(self, is_attended: bool, held_ms: float) -> None:
        self.by_workload[workload_of(is_attended)].add(held_ms / 1000)

    def describe(self) -> Document:
        holds = {
            name: {
                "calls": sum(each.counts),
                "held": sum(each.counts[1:]),
                "held_ms": round(1000 * each.sum_s),
            }
            for name, each in self.by_workload.items()
        }
        return {"holds": holds, "history": [sample._asdict() for sample in self.history]}
