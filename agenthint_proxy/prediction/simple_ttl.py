"""The simple TTL rule: twice the expected gap."""

from agenthint_proxy.prediction.statistics import Estimates

MIN_S, MAX_S = 60, 3600
UNKNOWN_GAP_MS = 300_000


def clamp(ttl_s: int) -> int:
    return min(max(ttl_s, MIN_S), MAX_S)


def twice(gap_ms: float | None) -> int:
    return clamp(int(((gap_ms or UNKNOWN_GAP_MS) + 250) // 500))  # halves round up


def from_estimates(last_gap_ms: float | None, estimates: Estimates) -> int:
    """pi-agenthint's form: the next tool's duration, else the interval."""
    tool_s = estimates.next_action.tool_duration_s if estimates.next_action else None
    return twice(1000 * tool_s if tool_s else estimates.interval_ms)


def from_last_gap(last_gap_ms: float | None, estimates: Estimates) -> int:
    """The v1 dialect's form."""
    return twice(last_gap_ms)
