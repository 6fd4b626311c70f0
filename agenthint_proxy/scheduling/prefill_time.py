"""What a prompt token costs a crowded server just now.

A call lasts as long as its own output takes, plus all the prompt tokens that the server computes
meanwhile, for whichever call. That holds with a queue or without, and needs no stream.
"""

import math
from collections import deque

from agenthint_proxy.cache.prefill import PrefillFit
from agenthint_proxy.scheduling.visit import Visit

FIT_DECAY = 0.995
LONG_PROMPT, REMEMBERED_LIMITS = 512, 64


class PrefillTime:
    def __init__(self) -> None:
        self.computed = 0
        """All prompt tokens so far."""
        self.ms_per_token = 0.0
        self.output_ms = 0.0
        """What the rest of a usual call takes."""
        self._fit = PrefillFit(FIT_DECAY)
        self._limits: deque[float] = deque([math.inf], maxlen=REMEMBERED_LIMITS)

    def learn(self, visit: Visit, computed: int, output: int, ms: float) -> None:
        self.computed += computed
        if visit.first_token_ms is not None and computed >= LONG_PROMPT:  # its own prompt took no longer
            self._limits.append(visit.first_token_ms / computed)
        meanwhile = self.computed - visit.computed_before
        self._fit.add(meanwhile, output, ms)
        at_most, slope = self._fit.if_output_were_free, self._fit.slope()
        fitted = max(slope.ms_per_token, at_most / 16) if slope else at_most
        self.ms_per_token = min(fitted, at_most, *self._limits)
        self.output_ms += (max(0, ms - meanwhile * self.ms_per_token) - self.output_ms) / 8
