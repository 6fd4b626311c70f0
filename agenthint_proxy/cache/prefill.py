"""How long a server takes for each token that it has not cached, as its calls show."""

import math
from collections.abc import Sequence
from typing import NamedTuple

SURE, SURE_WITHOUT_STREAMS = 0.6, 0.9  # correlations
ENOUGH_CALLS = 4
LARGE_TOKENS = 1000


class Slope(NamedTuple):
    ms_per_token: float
    correlation: float


class PrefillFit:
    """Least squares of a time against the prompt tokens and the output tokens that it went to."""

    def __init__(self, decay: float = 1) -> None:
        self._decay, self._sums = decay, [0.0] * 6

    def add(self, prompt: float, output: float, ms: float) -> None:
        products = prompt * prompt, prompt * ms, ms * ms, output * output, output * prompt, output * ms
        self._sums = [self._decay * old + new for old, new in zip(self._sums, products, strict=True)]

    @property
    def if_output_were_free(self) -> float:
        prompts, prompt_ms = self._sums[:2]
        return prompt_ms / prompts if prompts else 0

    def slope(self) -> Slope | None:
        """None when the calls are too alike to tell the prompts' time from the outputs'."""
        prompts, prompt_ms, times, outputs, output_prompt, output_ms = self._sums
        if outputs:  # leave only what they do not account for
            prompts -= output_prompt**2 / outputs
            prompt_ms -= output_prompt * output_ms / outputs
            times -= output_ms**2 / outputs
        if prompts <= 0.01 * self._sums[0]:
            return None
        return Slope(prompt_ms / prompts, prompt_ms / math.sqrt(prompts * times) if times > 0 else 0)


class Timing(NamedTuple):
    uncached: int
    output: int
    prefill_ms: float | None
    """Until its first token. None when the reply was not streamed."""
    latency_ms: float


def seconds_per_token(timings: Sequence[Timing]) -> float | None:
    """The slope of the wait against the uncached tokens."""
    if streamed := [(each.uncached, 0, each.prefill_ms) for each in timings if each.prefill_ms is not None]:
        if max(streamed)[0] >= (2 if len(streamed) < ENOUGH_CALLS else 1.2) * min(streamed)[0]:
            return _fitted_seconds(streamed, SURE)
        # Calls that all miss alike show no slope, but the wait is mostly for their many tokens.
        return min([ms / tokens / 1000 for tokens, _, ms in streamed if tokens >= LARGE_TOKENS], default=None)
    whole = [(each.uncached, each.output, each.latency_ms) for each in timings]
    return _fitted_seconds(whole, SURE_WITHOUT_STREAMS) if len(whole) >= ENOUGH_CALLS else None


def _fitted_seconds(calls: Sequence[tuple[int, int, float]], least_correlation: float) -> float | None:
    """Each call is measured from the mean, which leaves out what every call must wait."""
    fit, means = PrefillFit(), [sum(column) / len(calls) for column in zip(*calls, strict=True)]
    for call in calls:
        fit.add(*[value - mean for value, mean in zip(call, means, strict=True)])
    slope = fit.slope()
    return slope.ms_per_token / 1000 if slope and slope.correlation >= least_correlation else None
