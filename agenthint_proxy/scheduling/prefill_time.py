"""What a prompt token costs the server, by least squares.

A call lasts as long as its own output takes, plus all the prompt tokens that the server computes
meanwhile, for whichever call. That holds with a queue or without, and needs no stream.
"""

import math
from collections import deque

FORGETTING = 0.995
LONG_PROMPT, REMEMBERED_LIMITS = 512, 64


class PrefillTime:
    def __init__(self) -> None:
        self.computed = 0
        """All prompt tokens so far."""
        self.ms_per_token = 0.0
        self.output_ms = 0.0
        """What the rest of a usual call takes."""
        self._sums = [0.0] * 5
        self._limits: deque[float] = deque([math.inf], maxlen=REMEMBERED_LIMITS)

    def limit(self, prompt: int, first_token_ms: float) -> None:
        """A stream shows that its own prompt took no longer than this."""
        if prompt >= LONG_PROMPT:
            self._limits.append(first_token_ms / prompt)

    def add(self, prompt: int, output: int, ms: float) -> None:
        products = prompt * prompt, prompt * output, output * output, prompt * ms, output * ms
        self._sums = [FORGETTING * old + new for old, new in zip(self._sums, products, strict=True)]
        self.ms_per_token = min(self._fit(), *self._limits)
        self.output_ms += (max(0, ms - prompt * self.ms_per_token) - self.output_ms) / 8

    def _fit(self) -> float:
        prompts, both, outputs, prompt_ms, output_ms = self._sums
        at_most = prompt_ms / prompts if prompts else 0  # as if output took no time
        determinant = prompts * outputs - both**2
        if determinant <= 0.01 * prompts * outputs:  # the calls are too alike to tell the two apart
            return at_most
        fitted = (prompt_ms * outputs - output_ms * both) / determinant
        return min(at_most, max(fitted, at_most / 16))
