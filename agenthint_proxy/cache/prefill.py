"""How long a server takes for each token that it has not cached, as its calls show."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

SURE, SURE_WITHOUT_STREAMS = 0.6, 0.9  # correlations
ENOUGH_CALLS = 4
LARGE_TOKENS = 1000


class Timing(NamedTuple):
    uncached: int
    output: int
    prefill_ms: float | None
    """Until its first token. None when the reply was not streamed."""
    latency_ms: float


def seconds_per_token(timings: Sequence[Timing]) -> float | None:
    """The slope of the wait against the uncached tokens, which leaves out what every call must wait."""
    if streamed := [(each.uncached, each.prefill_ms) for each in timings if each.prefill_ms is not None]:
        tokens, waits = zip(*streamed, strict=True)
        if max(tokens) >= (2 if len(tokens) < ENOUGH_CALLS else 1.2) * min(tokens):
            ms = _slope(tokens, waits, SURE)
        else:  # calls that all miss alike show no slope, but the wait is mostly for their many tokens
            ms = min([wait / count for count, wait in streamed if count >= LARGE_TOKENS], default=None)
    elif len(timings) >= ENOUGH_CALLS:
        tokens, outputs, _, latencies = zip(*timings, strict=True)
        ms = _slope(_apart_from(outputs, tokens), _apart_from(outputs, latencies), SURE_WITHOUT_STREAMS)
    else:
        ms = None
    return None if ms is None else ms / 1000


def _slope(tokens: Sequence[float], waits: Sequence[float], sure: float) -> float | None:
    from statistics import StatisticsError, correlation, linear_regression  # only a report needs them

    with contextlib.suppress(StatisticsError):
        if correlation(tokens, waits) >= sure:
            return linear_regression(tokens, waits).slope
    return None


def _apart_from(outputs: Sequence[float], values: Sequence[float]) -> Sequence[float]:
    """What the replies' lengths do not account for."""
    from statistics import StatisticsError, linear_regression

    with contextlib.suppress(StatisticsError):
        slope = linear_regression(outputs, values).slope
        return [value - slope * output for output, value in zip(outputs, values, strict=True)]
    return values
