"""Prometheus metrics, built from the plain counters at each scrape, so that calls pay nothing for them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agenthint_proxy.facts.document import Document
from agenthint_proxy.telemetry.counters import Counters, Histogram, Tokens
from agenthint_proxy.telemetry.health import Condition, UpstreamHealth
from agenthint_proxy.telemetry.holds import HoldStatistics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DELIVERY_RESULTS = ("sent", "failed", "dropped")


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, values: Any, *labels: str
) -> Metric:
    """`values` is one number, or numbers by the labels' values."""
    family = kind(f"agenthint_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([str(label) for label in (key if isinstance(key, tuple) else (key,))], value)
    return family


_counter, _gauge = partial(_family, CounterMetricFamily), partial(_family, GaugeMetricFamily)


def _histogram(name: str, meaning: str, values: Mapping[Any, Histogram], *labels: str) -> Metric:
    family = HistogramMetricFamily(f"agenthint_{name}_seconds", meaning, labels=labels)
    for key, histogram in values.items():
        bounds = [*(str(float(bound)) for bound in histogram.bounds_s), "+Inf"]
        family.add_metric(key, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum_s)
    return family


def _tokens(prefix: str, by_values: Mapping[Any, Tokens], *labels: str) -> Iterator[Metric]:
    total, cached, reported, lost = {}, {}, {}, {}
    for values, tokens in by_values.items():
        total["input", *values], total["output", *values] = tokens.input, tokens.output
        cached[values], reported[values] = tokens.cached, tokens.cache_reported
        for cause, count in tokens.lost.items():
            lost[cause, *values] = count
    yield _counter(f"{prefix}tokens", "Tokens, as the provider reports them", total, "direction", *labels)
    yield _counter(f"{prefix}cached_tokens", "Input tokens read from the cache", cached, *labels)
    meaning = "Input tokens of the calls that reported their cached tokens"
    yield _counter(f"{prefix}cache_reported_tokens", meaning, reported, *labels)
    yield _counter(
        f"{prefix}lost_tokens", "Input tokens that missed the prompt cache", lost, "cause", *labels
    )


def _traffic(counters: Counters) -> Iterator[Metric]:
    yield _counter("calls", "Model requests that were placed", counters.calls, "api", "kind", "outcome")
    yield _counter("hints", "Hints sent", counters.injected)
    yield _counter("skips", "Model requests relayed without a hint", counters.skips, "cause")
    meaning = "Requests that the proxy refused or could not relay"
    yield _counter("relay_errors", meaning, counters.relay_errors, "code")
    meaning = "From request to first token, for streamed replies"
    yield _histogram("time_to_first_token", meaning, {(): counters.first_token})
    yield from _tokens("", counters.labelled_tokens.by_values, *counters.labelled_tokens.names)


def _workloads(counters: Counters) -> Iterator[Metric]:
    """People apart from batch work."""
    tokens = {(name,): each for name, each in counters.workload_tokens.items()}
    yield from _tokens("workload_", tokens, "workload")
    calls = {name: each.calls for name, each in tokens.items()}
    yield _counter("workload_calls", "Model calls that have ended", calls, "workload")
    waits = {(name,): each for name, each in counters.workload_wait.items()}
    yield _histogram("workload_wait", "From arrival to first token, for streamed replies", waits, "workload")


def _upstreams(healths: Sequence[UpstreamHealth]) -> Iterator[Metric]:
    results = {(each.name, result): n for each in healths for result, n in each.results.items()}
    yield _counter("upstream_calls", "Model calls, by how they ended", results, "upstream", "result")
    latencies = {(each.name,): each.latency for each in healths}
    yield _histogram("call_duration", "From request to the end of the reply", latencies, "upstream")
    views = {each.name: each.describe() for each in healths}
    for name, meaning, read in (
        ("upstream_ok", "0 while its condition is failing", itemgetter("ok")),
        ("calls_in_flight", "Open model calls", itemgetter("in_flight")),
        ("calls_hanging", "Open calls whose answer is overdue", lambda view: view["recent"]["hanging"]),
    ):
        yield _gauge(name, meaning, {upstream: read(view) for upstream, view in views.items()}, "upstream")
    conditions = {(name, each): views[name]["condition"] == each for name in views for each in Condition}
    yield _gauge(
        "upstream_condition", "1 for the condition that it is in", conditions, "upstream", "condition"
    )


def _schedules(upstreams: list[Document], holds: Mapping[str, HoldStatistics]) -> Iterator[Metric]:
    """By server and not by upstream, since those with one URL share a schedule."""
    schedules = {each["url"]: each["schedule"] for each in upstreams if "schedule" in each}
    if not schedules:
        return
    for family, name, meaning in (
        (_gauge, "cache_tokens", "The size of the server's cache; absent while it is unknown"),
        (_gauge, "used_tokens", "What the sessions that are let through take of it"),
        (_gauge, "sessions", "Sessions that are let through"),
        (_gauge, "held", "Calls that are being held"),
        (_counter, "overdue", "Calls that could be held no longer, and went without room"),
    ):
        values = {server: each[name] for server, each in schedules.items() if each[name] is not None}
        yield family(f"schedule_{name}", meaning, values, "server")
    times = {(server, name): each for server in holds for name, each in holds[server].by_workload.items()}
    yield _histogram("schedule_hold", "How long calls were held, if at all", times, "server", "workload")


def _own_parts(status: Document) -> Iterator[Metric]:
    reporting, store = status["reporting"], status["store"]
    yield _gauge("enabled", "1 while hints are being added", status["enabled"])
    yield _gauge("config_ok", "0 while the file that was last read is invalid", not status["config_error"])
    yield _counter("faults", "Internal failures that were kept from a call", status["faults"], "stage")
    yield _gauge("store_ok", "1 while the store can be used", store["ok"])
    yield _counter("store_failures", "Failed reads and writes of the store", store["failures"])
    yield _counter("unlogged_calls", "Calls that the log has missed", status["call_log"]["dropped"])
    meaning = "Sessions; with stateUrl the whole fleet's, so take the max of replicas and not the sum"
    yield _gauge("sessions", meaning, status["states"], "state")
    yield _gauge("reports_queued", "Reports waiting to be sent", reporting["queued"])
    yield _counter(
        "reports", "Lifecycle reports", {each: reporting[each] for each in DELIVERY_RESULTS}, "result"
    )
    releases = {
        (name, result): each[result]
        for name, each in status["releases"].items()
        for result in DELIVERY_RESULTS
    }
    yield _counter("releases", "Ended sessions of which a router is told", releases, "upstream", "result")


@dataclass
class _Scrape(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def render(
    status: Document,
    counters: Counters,
    healths: Sequence[UpstreamHealth],
    holds: Mapping[str, HoldStatistics],
) -> bytes:
    """`status` is the JSON of GET /agenthint."""
    parts = _traffic(counters), _workloads(counters), _upstreams(healths), _own_parts(status)
    return generate_latest(_Scrape(chain(*parts, _schedules(status["upstreams"], holds))))
