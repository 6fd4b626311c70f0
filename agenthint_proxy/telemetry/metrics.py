"""Prometheus metrics, built from the plain counters at each scrape, so that calls pay nothing for them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agenthint_proxy.telemetry.counters import FIRST_TOKEN_BOUNDS_S, Counters
from agenthint_proxy.telemetry.health import UpstreamHealth

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _labelled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, int]) -> Metric:
    for key, value in values.items():
        family.add_metric([str(label) for label in (key if isinstance(key, tuple) else (key,))], value)
    return family


class _Collector(Collector):
    def __init__(
        self, status: Mapping[str, Any], counters: Counters, upstreams: Sequence[UpstreamHealth]
    ) -> None:
        self._status, self._counters, self._upstreams = status, counters, upstreams

    def collect(self) -> Iterator[Metric]:
        status, counters, healths = self._status, self._counters, self._upstreams
        reporting, store = status["reporting"], status["store"]
        tokens = {"input": counters.input_tokens, "output": counters.output_tokens}
        reports = {result: reporting[result] for result in ("sent", "failed", "dropped")}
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
            ("tokens", "Tokens, as the provider reports them", ["direction"], tokens),
            ("upstream_calls", "Model calls, by how they ended", ["upstream", "result"], results),
            ("lost_tokens", "Input tokens that missed the prompt cache", ["cause"], counters.lost_tokens),
            ("reports", "Lifecycle reports", ["result"], reports),
        ):
            yield _labelled(CounterMetricFamily(f"agenthint_{name}", meaning, labels=labels), values)
        yield CounterMetricFamily("agenthint_hints", "Hints sent", counters.injected)
        yield CounterMetricFamily(
            "agenthint_cached_tokens", "Input tokens read from the cache", counters.cached_tokens
        )
        yield CounterMetricFamily(
            "agenthint_cache_reported_tokens",
            "Input tokens of the calls that reported their cached tokens",
            counters.input_tokens_with_cache_report,
        )
        yield CounterMetricFamily(
            "agenthint_store_failures", "Failed reads and writes of the store", store["failures"]
        )
        yield CounterMetricFamily(
            "agenthint_unlogged_calls", "Calls that the log has missed", status["call_log"]["dropped"]
        )
        yield GaugeMetricFamily("agenthint_store_ok", "1 while the store can be used", store["ok"])
        yield GaugeMetricFamily("agenthint_enabled", "1 while hints are being added", status["enabled"])
        yield GaugeMetricFamily("agenthint_reports_queued", "Reports waiting to be sent", reporting["queued"])
        yield _labelled(
            GaugeMetricFamily("agenthint_upstream_ok", "0 while its calls keep failing", labels=["upstream"]),
            {each.name: each.ok for each in healths},
        )
        yield _labelled(
            GaugeMetricFamily("agenthint_sessions", "Sessions in memory", labels=["state"]), status["states"]
        )
        bounds = [*(str(float(bound)) for bound in FIRST_TOKEN_BOUNDS_S), "+Inf"]
        yield HistogramMetricFamily(
            "agenthint_time_to_first_token_seconds",
            "From request to first token, for streamed replies",
            buckets=list(zip(bounds, accumulate(counters.first_token_counts), strict=True)),
            sum_value=counters.first_token_sum_s,
        )


def render(status: Mapping[str, Any], counters: Counters, upstreams: Sequence[UpstreamHealth]) -> bytes:
    """`status` is the JSON of GET /agenthint."""
    return generate_latest(_Collector(status, counters, upstreams))
