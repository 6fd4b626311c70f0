"""What has passed through. Every key comes from a fixed set, never from traffic."""

from bisect import bisect_left
from collections import Counter

from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.telemetry.calls import UNPLACED, CallRecord

FIRST_TOKEN_BOUNDS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Histogram:
    """Not prometheus-client's, whose import would lengthen every start."""

    def __init__(self, bounds_s: tuple[float, ...]) -> None:
        self.bounds_s, self.counts, self.sum_s = bounds_s, [0] * (len(bounds_s) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds_s, seconds)] += 1
        self.sum_s += seconds


class Counters:
    def __init__(self) -> None:
        self.injected = 0
        self.unanswered_hints = 0
        self.last_hint: str | None = None
        self.skips: Counter[str] = Counter()
        self.last_skip: str | None = None
        self.calls: Counter[tuple[str, str, str]] = Counter()
        """By API, kind and outcome."""
        self.relay_errors: Counter[str] = Counter()
        self.last_relay_error: str | None = None
        self.last_relay_error_at: float | None = None
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.input_tokens_with_cache_report = 0
        self.lost_tokens: Counter[str] = Counter()
        """By cause."""
        self.first_token = Histogram(FIRST_TOKEN_BOUNDS_S)

    def skip(self, cause: str) -> None:
        self.skips[cause] += 1
        self.last_skip = cause

    def count_first_token(self, call: CallRecord) -> None:
        assert call.first_token is not None
        self.first_token.add(max(0, call.first_token - call.sent) / 1000)

    def count_ending(self, call: CallRecord) -> None:
        if call.kind == UNPLACED:
            return
        usage = call.usage or Usage()
        self.calls[call.api, call.kind, call.outcome] += 1
        if call.hint and call.first_token is None and call.outcome not in (Outcome.COMPLETE, Outcome.UNREAD):
            self.unanswered_hints += 1
        self.input_tokens += usage.input or 0
        self.output_tokens += usage.output or 0
        if usage.cached is not None:
            self.cached_tokens += usage.cached
            self.input_tokens_with_cache_report += usage.input or 0
        if call.cache and call.cache.lost_tokens:
            self.lost_tokens[call.cache.cause] += call.cache.lost_tokens
