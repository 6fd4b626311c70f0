"""Samples of past calls, in bounded windows, and the estimates drawn from them.

A sample is kept twice: under the call's position in its turn, and under position 0, which pools
all positions and stands in until a position has samples of its own.
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from agenthint_proxy.prediction.adaptive_ttl import AdaptiveTtl

POOLED = 0
MAX_POSITION = 32
MAX_TOOL_KEYS = 1024
MAX_SCOPES = 512
LONGER_TURNS = 5  # the longest of fewer turns than this is too often outlasted

LATENCY, OUTPUT, INTERVAL, ACTION, TURN_CALLS, TURN_TIME = (
    "latency", "output", "interval", "action", "turn_calls", "turn_time",
)  # fmt: skip
TOOL_ACTION = "tool:"  # followed by the tool's name; other actions are a state's name

Series = tuple[str, int]
"""What is measured, and at which position in a turn."""


class Sample(Struct, frozen=True, gc=False, array_like=True):
    measure: str
    """One of the measures above, or a tool's name."""
    position: int
    value: float | str
    of_tool: bool = False


class Scope(NamedTuple):
    """Calls that are predicted from each other. A prediction names tools, so no two scopes share any."""

    tenant: int
    upstream: str
    agent_type: str


class Observations(Struct, gc=False):
    """What one change of a session adds to the statistics."""

    scope: Scope
    samples: list[Sample]
    gaps: list[tuple[float | None, float]]
    """For the adaptive TTL: a gap in seconds, after the gap before it."""


class Window(deque[Any]):
    has_slid = False


def _p90(samples: Sequence[float], unseen: int) -> float:
    """Nearest rank, counting `unseen` samples that are still to come.

    The 18th of 20 samples is above the next one only 86% of the time; the 19th, 90%. A window that
    has slid therefore counts the sample to come. Until then the ranks are pi-agenthint's.
    """
    rank = (9 * (len(samples) + unseen) + 9) // 10
    return sorted(samples)[min(rank, len(samples)) - 1]


POLICIES: dict[str, Callable[[Sequence[float], int], float]] = {
    "mean": lambda samples, _: math.fsum(samples) / len(samples),
    "p50": lambda samples, _: sorted(samples)[(len(samples) - 1) // 2],
    "p90": _p90,
    "max": lambda samples, _: max(samples),
}


@lru_cache(maxsize=1024)
def probability(count: int, total: int) -> float:
    """Two decimals, half up on the binary value, and 1 rather than 1.0: as JavaScript writes it."""
    return 1 if count == total else float(Decimal(count / total).quantize(Decimal("0.01"), ROUND_HALF_UP))


class NextAction(Struct, gc=False):
    state: str
    prob: float
    tool: str | None = None
    tool_duration_s: int | None = None


class Estimates(Struct, gc=False):
    latency_ms: int | None = None
    output_tokens: int | None = None
    interval_ms: int | None = None
    remaining_calls: int | None = None
    remaining_time_ms: int | None = None
    next_action: NextAction | None = None


class Statistics:
    def __init__(self, window: int, policy: str, min_samples: int) -> None:
        self.window, self.policy, self.min_samples = window, policy, min_samples
        self._collapse = POLICIES[policy]
        self.series: dict[Series, Window] = {}
        self.tools: dict[Series, Window] = {}
        self.ttl = AdaptiveTtl()

    def apply(self, observed: Observations) -> None:
        for sample in observed.samples:
            self.learn(sample)
        for gaps in observed.gaps:
            self.ttl.learn(*gaps)

    def learn(self, sample: Sample) -> None:
        windows = self.tools if sample.of_tool else self.series
        for position in (POOLED, sample.position) if 0 < sample.position <= MAX_POSITION else (POOLED,):
            key = sample.measure, position
            # Putting it back keeps the keys in order of use.
            windows[key] = window = windows.pop(key, None) or Window(maxlen=self.window)
            window.has_slid = len(window) == self.window
            window.append(sample.value)
        while len(self.tools) > MAX_TOOL_KEYS:
            del self.tools[next(iter(self.tools))]

    def _enough(self, windows: dict[Series, Window], name: str, position: int) -> Window | None:
        for key in (name, position), (name, POOLED):
            if key in windows and len(windows[key]) >= self.min_samples:
                return windows[key]
        return None

    def _estimate(self, windows: dict[Series, Window], name: str, position: int) -> int | None:
        samples = self._enough(windows, name, position)
        return math.ceil(self._collapse(samples, samples.has_slid)) if samples else None

    def _turn_total(self, measure: str, so_far: float) -> int | None:
        """Only turns that got this far say how much further this one will go."""
        if not (totals := self.series.get((measure, POOLED))):
            return None
        longer = [total for total in totals if total >= so_far]
        if len(longer) < max(self.min_samples, min(len(totals), LONGER_TURNS)):
            return None
        return math.ceil(self._collapse(longer, totals.has_slid))

    def estimates(self, position: int, turn_elapsed_ms: float) -> Estimates:
        latency = self._estimate(self.series, LATENCY, position)
        calls, time = self._turn_total(TURN_CALLS, position), self._turn_total(TURN_TIME, turn_elapsed_ms)
        return Estimates(
            latency,
            self._estimate(self.series, OUTPUT, position),
            self._estimate(self.series, INTERVAL, position),
            None if calls is None else calls - position,
            None if time is None or latency is None else max(0, math.ceil(time - turn_elapsed_ms) - latency),
            self._next_action(position),
        )

    def _next_action(self, position: int) -> NextAction | None:
        if not (actions := self._enough(self.series, ACTION, position)):
            return None
        likeliest = max(dict.fromkeys(actions), key=actions.count)
        prob = probability(actions.count(likeliest), len(actions))
        if not likeliest.startswith(TOOL_ACTION):
            return NextAction(likeliest, prob)
        tool = likeliest.removeprefix(TOOL_ACTION)
        duration = self._estimate(self.tools, tool, position)
        return None if duration is None else NextAction("tool", prob, tool, math.ceil(duration / 1000))


class StatisticsByScope(dict[Scope, Statistics]):
    """Those of the scopes that were last added to, the latest last."""

    def __init__(self, window: int, policy: str, min_samples: int) -> None:
        self._parameters = window, policy, min_samples
        self._empty = Statistics(*self._parameters)
        self.on_observations: Callable[[Observations], None] | None = None
        self._inherited: dict[str, Statistics] = {}
        self.only_upstream: str | None = None
        """Its name, where the proxy has no other and no tenants."""

    def to_inherit(self, agent_type: str) -> Statistics:
        """Releases up to 0.2 mixed all tenants and upstreams. Each scope starts from what they learned."""
        return self._inherited.setdefault(agent_type, Statistics(*self._parameters))

    def __missing__(self, scope: Scope) -> Statistics:
        start = self._inherited.get(scope.agent_type, self._empty)
        if start.series and scope.upstream != self.only_upstream:  # the tools may be another scope's
            start = copy.copy(start)
            start.series, start.tools = (
                {key: each for key, each in start.series.items() if key[0] != ACTION},
                {},
            )
        return start

    def to_add_to(self, scope: Scope) -> Statistics:
        self[scope] = statistics = self.pop(scope, None) or copy.deepcopy(self[scope])
        if len(self) > MAX_SCOPES:
            del self[next(iter(self))]
        return statistics

    def add(self, observed: Observations) -> None:
        self.to_add_to(observed.scope).apply(observed)
        if self.on_observations:
            self.on_observations(observed)
