"""What has passed through. Every key comes from a fixed set, but for the labels, which are bounded."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.labels import OTHER
from agenthint_proxy.facts.reply import DELIVERED, Usage
from agenthint_proxy.telemetry.calls import UNPLACED, CallRecord, cached_share

FIRST_TOKEN_BOUNDS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
VALUES_OF_A_LABEL, LABEL_COMBINATIONS = 100, 2000
WORKLOADS = ("attended", "unattended")


class Histogram:
    """Not prometheus-client's, whose import would lengthen every start."""

    def __init__(self, bounds_s: tuple[float, ...]) -> None:
        self.bounds_s, self.counts, self.sum_s = bounds_s, [0] * (len(bounds_s) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds_s, seconds)] += 1
        self.sum_s += seconds


class Tokens:
    def __init__(self) -> None:
        self.calls = self.input = self.output = self.cached = self.cache_reported = 0
        self.lost: Counter[str] = Counter()
        """By cause."""

    def add(self, call: CallRecord) -> None:
        usage = call.usage or Usage()
        self.calls += 1
        self.input += usage.input or 0
        self.output += usage.output or 0
        if usage.cached is not None:
            self.cached += usage.cached
            self.cache_reported += usage.input or 0
        if call.cache and call.cache.lost_tokens:
            self.lost[call.cache.cause] += call.cache.lost_tokens


class TokensByLabels:
    """The first values of each label are kept apart, and later ones count as OTHER."""

    def __init__(self, names: Iterable[str]) -> None:
        self._seen: dict[str, set[str]] = {name: set() for name in names}
        self.names = list(self._seen)
        self.by_values = defaultdict(Tokens, {("",) * len(self.names): Tokens()})

    def add(self, call: CallRecord) -> None:
        values = tuple([self._admitted(name, (call.labels or {}).get(name, "")) for name in self.names])
        if values not in self.by_values and len(self.by_values) >= LABEL_COMBINATIONS:
            values = (OTHER,) * len(values)
        self.by_values[values].add(call)

    def _admitted(self, name: str, value: str) -> str:
        seen = self._seen[name]
        if value and len(seen) < VALUES_OF_A_LABEL:
            seen.add(value)
        return value if not value or value in seen else OTHER


class Counters:
    def __init__(self, labels: Iterable[str]) -> None:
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
        self.labelled_tokens = TokensByLabels(labels)
        self.first_token = Histogram(FIRST_TOKEN_BOUNDS_S)
        self.workload_tokens = {each: Tokens() for each in WORKLOADS}
        self.workload_wait = {each: Histogram(FIRST_TOKEN_BOUNDS_S) for each in WORKLOADS}
        """Until the first token, and unlike `first_token` with the time that the call was held."""

    def describe_tokens(self) -> Document:
        counts = [(t.input, t.output, t.cached, t.cache_reported) for t in self.workload_tokens.values()]
        sent, output, cached, reported = map(sum, zip(*counts, strict=True))
        share = cached_share(cached, reported)
        return {"input": sent, "output": output, "cached": cached, "cached_share": share}

    def skip(self, cause: str) -> None:
        self.skips[cause] += 1
        self.last_skip = cause

    def count_first_token(self, call: CallRecord) -> None:
        waited_ms = call.first_token_ms or 0
        self.first_token.add(waited_ms / 1000)
        self.workload_wait[workload_of(call.attended)].add((call.held + waited_ms) / 1000)

    def count_ending(self, call: CallRecord) -> None:
        self.labelled_tokens.add(call)
        self.workload_tokens[workload_of(call.attended)].add(call)
        if call.kind == UNPLACED:
            return
        self.calls[call.api, call.kind, call.outcome] += 1
        if call.hint and call.first_token is None and call.outcome not in DELIVERED:
            self.unanswered_hints += 1


def workload_of(attended: bool | None) -> str:
    return WORKLOADS[attended is False]
