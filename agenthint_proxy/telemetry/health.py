"""How an upstream is doing, as its real calls show. The proxy sends no probe of its own."""

import math
from collections import Counter
from http import HTTPStatus
from typing import Any

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.telemetry.counters import FIRST_TOKEN_BOUNDS_S, Histogram
from agenthint_proxy.telemetry.logs import Log

OUTAGE_AFTER_FAILURES = 2
LOG_AGAIN_AFTER_MS = 60_000
LATENCY_BOUNDS_S = (*FIRST_TOKEN_BOUNDS_S, 300, 600)
RESULTS = ("2xx", "3xx", "4xx", "5xx", "cut", "no_answer", "abandoned")

_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


class UpstreamHealth:
    def __init__(self, name: str, clock: Clock, log: Log) -> None:
        self.name, self._clock, self._log = name, clock, log
        self.results = Counter(dict.fromkeys(RESULTS, 0))  # from 0, so that a rate sees the first failure
        self.in_flight, self.latency = 0, Histogram(LATENCY_BOUNDS_S)
        self._failed = self._failed_in_a_row = self._outage_signs = 0
        self._last_failure: dict[str, object] | None = None
        self._logged_at: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()
        self._log_says_failing = False

    @property
    def ok(self) -> bool:
        return self._outage_signs < OUTAGE_AFTER_FAILURES

    def describe(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "calls": self.results.total(),
            "in_flight": self.in_flight,
            "failed": self._failed,
            "failed_in_a_row": self._failed_in_a_row,
            "last_failure": self._last_failure,
        }

    def call_began(self) -> float:
        self.in_flight += 1
        return self._clock()

    def call_ended(
        self, began: float, status: int | None, breakdown: str | None, fault_in_reply: str | None
    ) -> None:
        """`breakdown` says why the upstream gave no answer, or no whole one."""
        self.in_flight -= 1
        self.latency.add((self._clock() - began) / 1000)
        if breakdown:
            self.results["cut" if status else "no_answer"] += 1
            self._fail(breakdown, is_outage=True)
        elif status:
            self._answered(status, fault_in_reply)
        else:
            self.results["abandoned"] += 1

    def _answered(self, status: int, fault_in_reply: str | None) -> None:
        self.results[f"{status // 100}xx"] += 1
        if status >= 400:  # the reason phrase is the standard's, never the provider's own text
            self._fail(f"HTTP {status}{_PHRASES.get(status, '')}", is_outage=status >= 500)
        elif fault_in_reply:  # like a 4xx, it may be about this request alone
            self._fail(fault_in_reply, is_outage=False)
        elif status < 300 and self._failed_in_a_row:
            self._recover()

    def _fail(self, cause: str, is_outage: bool) -> None:
        self._failed += 1
        self._failed_in_a_row += 1
        self._outage_signs += is_outage
        self._last_failure = {"cause": cause, "at_ms": int(self._clock() + self._clock.unix_offset)}
        self.log_failure(cause)

    def log_failure(self, cause: str) -> None:
        """A cause gets a line at once, and then one a minute at most, with the count since the last."""
        self._unlogged[cause] += 1
        if self._clock() - self._logged_at.get(cause, -math.inf) >= LOG_AGAIN_AFTER_MS:
            self._logged_at[cause], self._log_says_failing = self._clock(), True
            self._log_count(cause)

    def flush_log(self) -> None:
        for cause in list(self._unlogged):
            self._log_count(cause)

    def _log_count(self, cause: str) -> None:
        count = self._unlogged.pop(cause)
        self._log("warning", "the upstream failed", upstream=self.name, cause=cause, count=count)

    def _recover(self) -> None:
        if self._log_says_failing:
            self.flush_log()
            self._log("info", "the upstream has recovered", upstream=self.name, failed=self._failed_in_a_row)
        self._failed_in_a_row = self._outage_signs = 0
        self._log_says_failing = False
