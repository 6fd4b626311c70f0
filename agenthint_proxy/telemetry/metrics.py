"""Prometheus metrics, built from the plain counters at each scrape, so that calls pay nothing for them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agenthint_proxy.telemetry.counters import Counters, Histogram, Tokens
from agenthint_proxy.telemetry.health import Condition, UpstreamHealth
from agenthint_proxy.telemetry.holds import HoldStatistics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DELIVERY_RESULTS = ("sent", "failed", "dropped")


def _labelled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, int]) -> Metric:
    for key, value in values.items():
        family.add_metric([str(label) for label in (key if isinstance(key, tuple) else (key,))], value)
    return family


def _histograms(family: HistogramMetricFamily, values: Mapping[tuple[str, ...], Histogram]) -> Metric:
    for labels, histogram in values.items():
        bounds = [*(str(float(bound)) for bound in histogram.bounds_s), "+Inf"]
        family.add_metric(
            labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum_s
        )
    return family


def _tokens(prefix: str, labels: list[str], by_values: Mapping[Any, Tokens]) -> Iterator[Metric]:
    total = CounterMetricFamily(
        f"{prefix}_tokens", "Tokens, as the provider reports them", labels=["direction", *labels]
    )
    cached = CounterMetricFamily(f"{prefix}_cached_tokens", "Input tokens read from the cache", labels=labels)
    reported = CounterMetricFamily(
        f"{prefix}_cache_reported_tokens",
        "Input tokens of the calls that reported their cached tokens",
        labels=labels,
    )
    lost = CounterMetricFamily(
        f"{prefix}_lost_tokens", "Input tokens that missed the prompt cache", labels=["cause", *labels]
    )
    for values, tokens in by_values.items():
        total.add_metric(["input", *values], tokens.input)
        total.add_metric(["output", *values], tokens.output)
        cached.add_metric(values, tokens.cached)
        reported.add_metric(values, tokens.input_with_cache_report)
        _labelled(lost, {(cause, *values): count for cause, count in tokens.lost.items()})
    yield from (total, cached, reported, lost)


def _workloads(counters: Counters) -> Iterator[Metric]:
    """People apart from batch work."""
    tokens, labels = {(name,): each for name, each in counters.workload_tokens.items()}, ["workload"]
    yield from _tokens("agenthint_workload", labels, tokens)
    calls = CounterMetricFamily("agenthint_workload_calls", "Model calls that have ended", labels=labels)
    yield _labelled(calls, {name: each.calls for name, each in tokens.items()})
    wait = HistogramMetricFamily(
        "agenthint_workload_wait_seconds", "From arrival to first token, for streamed replies", labels=labels
    )
    yield _histograms(wait, {(name,): each for name, each in counters.workload_wait.items()})


def _schedules(upstreams: list[dict[str, Any]], holds: Mapping[str, HoldStatistics]) -> Iterator[Metric]:
    """By server and not by upstream, since those with one URL share a schedule."""
    schedules = {each["url"]: each["schedule"] for each in upstreams if "schedule" in each}
    if not schedules:
        return
    for kind, name, meaning in (
        (GaugeMetricFamily, "cache_tokens", "The size of the server's cache; absent while it is unknown"),
        (GaugeMetricFamily, "used_tokens", "What the sessions that are let through take of it"),
        (GaugeMetricFamily, "sessions", "Sessions that are let through"),
        (GaugeMetricFamily, "held", "Calls that are being held"),
        (CounterMetricFamily, "overdue", "Calls that could be held no longer, and went without room"),
    ):
        values = {server: each[name] for server, each in schedules.items() if each[name] is not None}
        yield _labelled(kind(f"agenthint_schedule_{name}", meaning, labels=["server"]), values)
    family = HistogramMetricFamily(
        "agenthint_schedule_hold_seconds",
        "How long calls were held, if at all",
        labels=["server", "workload"],
    )
    yield _histograms(
        family,
        {(server, name): each for server in holds for name, each in holds[server].by_workload.items()},
    )


class _Collector(Collector):
    def __init__(
        self,
        status: Mapping[str, Any],
        counters: Counters,
        upstreams: Sequence[UpstreamHealth],
        holds: Mapping[str, HoldStatistics],
    ) -> None:
        self._status, self._counters, self._upstreams, self._holds = status, counters, upstreams, holds

    def collect(self) -> Iterator[Metric]:
        status, counters, healths = self._status, self._counters, self._upstreams
        reporting, store = status["reporting"], status["store"]
        reports = {result: reporting[result] for result in DELIVERY_RESULTS}
        releases = {
            (name, result): each[result]
            for name, each in status["releases"].items()
            for result in DELIVERY_RESULTS
        }
        results = {(each.name, result): n for each in healths for result, n in each.results.items()}
        for name, meaning, labels, values in (
            ("calls", "Model requests that were placed", ["api", "kind", "outcome"], counters.calls),
            ("skips", "Model requests relayed without a hint", ["cause"], counters.skips),
            (
                "relay_errors",
                "Requests that the proxy refused or could not relay",
                ["code"],
                counters.relay_errors,
            ),
            ("faults", "Internal failures that were kept from a call", ["stage"], status["faults"]),
            ("upstream_calls", "Model calls, by how they ended", ["upstream", "result"], results),
            ("reports", "Lifecycle reports", ["result"], reports),
            ("releases", "Ended sessions of which a router is told", ["upstream", "result"], releases),
        ):
            yield _labelled(CounterMetricFamily(f"agenthint_{name}", meaning, labels=labels), values)
        yield from _tokens("agenthint", counters.labelled_tokens.names, counters.labelled_tokens.by_values)
        yield from _workloads(counters)
        yield from _schedules(status["upstreams"], self._holds)
        yield CounterMetricFamily("agenthint_hints", "Hints sent", counters.injected)
        yield CounterMetricFamily(
            "agenthint_store_failures", "Failed reads and writes of the store", store["failures"]
        )
        yield CounterMetricFamily(
            "agenthint_unlogged_calls", "Calls that the log has missed", status["call_log"]["dropped"]
        )
        for name, meaning, value in (
            ("store_ok", "1 while the store can be used", store["ok"]),
            ("config_ok", "0 while the file that was last read is invalid", not status["config_error"]),
            ("enabled", "1 while hints are being added", status["enabled"]),
            ("reports_queued", "Reports waiting to be sent", reporting["queued"]),
        ):
            yield GaugeMetricFamily(f"agenthint_{name}", meaning, value)
        upstreams = {each["name"]: each for each in status["upstreams"]}
        for name, meaning, values in (
            (
                "upstream_ok",
                "0 while its condition is failing",
                {name: each["ok"] for name, each in upstreams.items()},
            ),
            (
                "calls_in_flight",
                "Open model calls",
                {name: each["in_flight"] for name, each in upstreams.items()},
            ),
            (
                "calls_hanging",
                "Open calls whose answer is overdue",
                {name: each["recent"]["hanging"] for name, each in upstreams.items()},
            ),
        ):
            yield _labelled(GaugeMetricFamily(f"agenthint_{name}", meaning, labels=["upstream"]), values)
        conditions = {
            (name, condition): each["condition"] == condition
            for name, each in upstreams.items()
            for condition in Condition
        }
        for name, meaning, labels, values in (
            (
                "upstream_condition",
                "1 for the condition that it is in",
                ["upstream", "condition"],
                conditions,
            ),
            (
                "sessions",
                "Sessions; with stateUrl the whole fleet's, so take the max of replicas and not the sum",
                ["state"],
                status["states"],
            ),
        ):
            yield _labelled(GaugeMetricFamily(f"agenthint_{name}", meaning, labels=labels), values)
        first_token = HistogramMetricFamily(
            "agenthint_time_to_first_token_seconds", "From request to first token, for streamed replies"
        )
        yield _histograms(first_token, {(): counters.first_token})
        latency = HistogramMetricFamily(
            "agenthint_call_duration_seconds", "From request to the end of the reply", labels=["upstream"]
        )
        yield _histograms(latency, {(each.name,): each.latency for each in healths})


def render(
    status: Mapping[str, Any],
    counters: Counters,
    upstreams: Sequence[UpstreamHealth],
    holds: Mapping[str, HoldStatistics],
) -> bytes:
    """`status` is the JSON of GET /agenthint."""
    return generate_latest(_Collector(status, counters, upstreams, holds))
