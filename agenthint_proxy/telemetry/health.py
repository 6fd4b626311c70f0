"""How an upstream is doing, by the share of its recent calls that got an answer. No probe is sent."""

import enum
import math
from collections import Counter, deque
from http import HTTPStatus
from itertools import dropwhile
from typing import NamedTuple, Protocol

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.counters import FIRST_TOKEN_BOUNDS_S, Histogram
from agenthint_proxy.telemetry.logs import Log

RECENT_CALLS, RECENT_MS = 20, 300_000
WORRYING_FAILURES = 2  # one failed call is an agent's everyday life
DEGRADED_SHARE, FAILING_SHARE = 0.1, 1 / 3
HANGING_MS, ALWAYS_HANGING_MS = 60_000, 600_000  # the second is the timeout of the providers' SDKs
STALLED_STREAM_MS = 10_000
LOG_AGAIN_AFTER_MS = 60_000
LATENCY_BOUNDS_S = (*FIRST_TOKEN_BOUNDS_S, 300, 600)

ANSWERED, UNREAD, REFUSED, TIMED_OUT = "2xx", "unread", "4xx", "timed_out"
FAULTS = ("5xx", "cut", "no_answer", "bad_reply", TIMED_OUT)
"""A refusal is no fault of the upstream's, as it may be about one client's key or request."""
UNTELLING = ("3xx", "abandoned")

_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


class Condition(enum.StrEnum):
    UNKNOWN = "unknown"
    ANSWERING = "answering"
    DEGRADED = "degraded"
    REFUSING = "refusing"
    FAILING = "failing"


class SentCall(Protocol):
    """A model call that has gone to the upstream, with what its record does not say."""

    record: CallRecord
    asks_for_stream: bool
    heard_at: float
    """When the latest bytes of its reply came."""
    content_type: str
    fault_in_reply: str | None
    """Why a reply that arrived in good order was no answer after all."""


def _may_be_slow(call: SentCall) -> bool:
    """Its reply shows only once it is whole, or it waits behind people's calls."""
    return not call.asks_for_stream or call.record.attended is False


def _waited_ms(call: SentCall, now: float) -> float:
    """For a first token or, after it, for more. A head or a ping is no answer."""
    return now - (call.record.sent if call.record.first_token is None else call.heard_at)


class _Ended(NamedTuple):
    result: str
    at: float
    answered_after_ms: float


class UpstreamHealth:
    def __init__(self, name: str, clock: Clock, log: Log) -> None:
        self.name, self._clock, self._log = name, clock, log
        # From 0, so that a rate sees the first failure.
        self.results = Counter(dict.fromkeys((ANSWERED, UNREAD, REFUSED, *FAULTS, *UNTELLING), 0))
        self.latency = Histogram(LATENCY_BOUNDS_S)
        self._open: set[SentCall] = set()
        self._recent: deque[_Ended] = deque(maxlen=RECENT_CALLS)
        self._failed_in_a_row = 0
        self._last_failure: dict[str, object] | None = None
        self._first_left_at = -math.inf
        """When a client last left an overdue call, with none having done so recently."""
        self._is_in_doubt = False
        """A client has left an overdue call, and none has been answered since."""
        self._logged_at: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()
        self._log_says_failing = False

    def describe(self) -> Document:
        now = self._clock()
        overdue = self._overdue(now)
        hanging = sum(not _may_be_slow(each) or _waited_ms(each, now) > ALWAYS_HANGING_MS for each in overdue)
        results = [each.result for each in self._recent] + [TIMED_OUT] * hanging
        condition = _condition(results, hanging)
        if condition is Condition.ANSWERING and (overdue or self._is_in_doubt):
            condition = Condition.UNKNOWN
        return {
            "ok": condition is not Condition.FAILING,
            "condition": condition,
            "recent": {"calls": len(results), "answered": results.count(ANSWERED), "hanging": hanging},
            "calls": self.results.total(),
            "in_flight": len(self._open),
            "failed": sum(self.results[each] for each in (REFUSED, *FAULTS)),
            "failed_in_a_row": self._failed_in_a_row,
            "last_failure": self._last_failure,
        }

    def _overdue(self, now: float) -> list[SentCall]:
        """While other calls are being answered, a long wait may be a place in a queue, or a long reply."""
        is_at_work = any(
            each.result in (ANSWERED, UNREAD) and now - each.at < HANGING_MS for each in self._recent
        ) or any(each.record.first_token and _waited_ms(each, now) < HANGING_MS for each in self._open)
        limit = max(ALWAYS_HANGING_MS if is_at_work else HANGING_MS, 2 * self._slowest_answer_ms(now))
        return [each for each in self._open if _waited_ms(each, now) > limit]

    def _slowest_answer_ms(self, now: float) -> float:
        return max((each.answered_after_ms for each in self._recent if now - each.at < RECENT_MS), default=0)

    def call_sent(self, call: SentCall) -> None:
        self._open.add(call)

    def call_ended(self, call: SentCall, breakdown: str | None) -> None:
        """`breakdown` says why the upstream gave no answer, or no whole one."""
        self._open.remove(call)
        now, record = self._clock(), call.record
        result, cause = self._judge(call, breakdown)
        self.results[result] += 1
        self.latency.add((now - record.sent) / 1000)
        if result in UNTELLING:
            return
        while self._recent and now - self._recent[0].at > RECENT_MS:
            self._recent.popleft()
        self._recent.append(_Ended(result, now, 0 if cause else (record.first_token or now) - record.sent))
        if cause:
            self._fail(cause)
        else:
            self._recover()

    def _judge(self, call: SentCall, breakdown: str | None) -> tuple[str, str | None]:
        """Its result and, for a failure, the cause. That is in our words, never the provider's."""
        status, outcome = call.record.status, call.record.outcome
        if breakdown:
            return "cut" if status else "no_answer", breakdown
        if status and status >= 400:
            return REFUSED if status < 500 else "5xx", f"HTTP {status}{_PHRASES.get(status, '')}"
        if status and status >= 300:
            return "3xx", None
        if outcome is Outcome.COMPLETE:
            return ANSWERED, None
        if outcome is Outcome.ABANDONED:
            if self._has_timed_out(call):
                return TIMED_OUT, "it gave no answer before the client left"
            return "abandoned", None
        if call.fault_in_reply:
            return "bad_reply", call.fault_in_reply
        if outcome is Outcome.FAILED:  # on our side or the client's
            return "abandoned", None
        if "html" in call.content_type:
            return "bad_reply", "the reply was a web page"
        # Unfinished JSON may be a background response, or in a form of the provider's own.
        if outcome is Outcome.INCOMPLETE and "json" not in call.content_type:
            return "bad_reply", "the reply held no answer"
        return UNREAD, None

    def _has_timed_out(self, call: SentCall) -> bool:
        """A client may also leave because its user has changed their mind. Timeouts come again and again."""
        now = self._clock()
        waited_ms, slowest_ms = _waited_ms(call, now), self._slowest_answer_ms(now)
        if waited_ms <= max(slowest_ms, STALLED_STREAM_MS if call.record.first_token else 0):
            return False
        self._is_in_doubt = True
        if waited_ms > (ALWAYS_HANGING_MS if _may_be_slow(call) else HANGING_MS):
            return True
        if now - self._first_left_at > RECENT_MS:
            self._first_left_at = now
            return False
        # One Ctrl-C ends all of an agent's open calls, so those count only if they were far overdue.
        return call.record.sent >= self._first_left_at or 0 < 2 * slowest_ms < waited_ms

    def _fail(self, cause: str) -> None:
        self._failed_in_a_row += 1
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
        self._failed_in_a_row, self._log_says_failing, self._is_in_doubt = 0, False, False


def _condition(results: list[str], hanging: int) -> Condition:
    """`results` are the recent calls', oldest first, and end with those that hang."""
    if set(results) <= {UNREAD}:
        return Condition.UNKNOWN
    if _is_beset([each in FAULTS for each in results]):
        return Condition.FAILING
    if _is_beset(failed := [each not in (ANSWERED, UNREAD) for each in results]):
        return Condition.REFUSING
    is_worrying = sum(failed) >= WORRYING_FAILURES and sum(failed) > DEGRADED_SHARE * len(failed)
    return Condition.DEGRADED if is_worrying or hanging or all(failed) else Condition.ANSWERING


def _is_beset(failed: list[bool]) -> bool:
    """The last calls have failed, or many have. One unbroken outage is over at the first answer after it."""
    if sum(failed) < WORRYING_FAILURES:
        return False
    since_outage = list(dropwhile(bool, failed[failed.index(True) :]))
    return all(failed[-WORRYING_FAILURES:]) or (
        any(since_outage) and sum(failed) >= FAILING_SHARE * len(failed)
    )
