"""How an upstream is doing, as its real calls show. The proxy sends no probe of its own."""

import math
from collections import Counter
from http import HTTPStatus
from typing import Any

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.telemetry.logs import Log

OUTAGE_AFTER_FAILURES = 2
LOG_AGAIN_AFTER_MS = 60_000

_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


class UpstreamHealth:
    def __init__(self, name: str, clock: Clock, log: Log) -> None:
        self.name, self._clock, self._log = name, clock, log
        self.results: Counter[str] = Counter()
        """Model calls by their ending: a status class such as `2xx`, `cut`, `no_answer` or `abandoned`."""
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
            "failed": self._failed,
            "failed_in_a_row": self._failed_in_a_row,
            "last_failure": self._last_failure,
        }

    def answered(self, status: int) -> None:
        self.results[f"{status // 100}xx"] += 1
        if status >= 400:  # the reason phrase is the standard's, never the provider's own text
            self._fail(f"HTTP {status}{_PHRASES.get(status, '')}", is_outage=status >= 500)
        elif status < 300 and self._failed_in_a_row:
            self._recover()

    def broke(self, result: str, cause: str) -> None:
        """It cut a reply short, or gave none."""
        self.results[result] += 1
        self._fail(cause, is_outage=True)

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
