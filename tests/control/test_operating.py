import asyncio
import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import ROOT, peer
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said

RULES = ROOT / "docker/alerts.yaml"
EVENTS = wire.events("chat", Said("Hello."))

# For each alert: its series, as those of a well proxy and of an ill one, with a sample a minute.
CASES = {
    "AgenthintDown": {
        'agenthint_enabled{job="a"}': ("1x90", "1x9"),
        'agenthint_enabled{job="b"}': ("0x90",) * 2,
    },
    "AgenthintReplicaDown": {"up": ("1x90", "1x9 0x80"), "agenthint_enabled": ("1x90", "1x9")},
    "AgenthintUpstreamDown": {"agenthint_upstream_ok": ("1x90", "0x90")},
    "AgenthintCallsFailing": {
        'agenthint_upstream_calls_total{result="2xx"}': ("0+100x90",) * 2,
        'agenthint_upstream_calls_total{result="no_answer"}': ("0+1x90", "0+3x90"),
        'agenthint_upstream_calls_total{result="bad_reply"}': ("0+1x90", "0+2x90"),
        'agenthint_upstream_calls_total{result="timed_out"}': ("0+1x90", "0+2x90"),
    },
    "AgenthintSlowFirstToken": {
        'agenthint_workload_wait_seconds_bucket{workload="attended", le="10.0"}': ("0+99x90", "0+50x90"),
        'agenthint_workload_wait_seconds_bucket{workload="attended", le="30.0"}': ("0+100x90",) * 2,
        'agenthint_workload_wait_seconds_bucket{workload="attended", le="+Inf"}': ("0+100x90",) * 2,
    },
    "AgenthintCacheLost": {
        "agenthint_cache_reported_tokens_total": ("0+100x90",) * 2,
        'agenthint_lost_tokens_total{cause="system_changed"}': ("0+1x90", "0+50x90"),
    },
    "AgenthintInvalidConfiguration": {"agenthint_config_ok": ("1x90", "0x90")},
    "AgenthintStoreFailing": {"agenthint_store_ok": ("1x90", "0x90")},
}


async def exposition(world):
    async with world.http.get(f"{world.url}/agenthint/metrics") as response:
        return await response.text()


async def samples(world, name):
    families = text_string_to_metric_families(await exposition(world))
    found = [each for family in families for each in family.samples if each.name == f"agenthint_{name}"]
    return {tuple(each.labels.values()): each.value for each in found if each.value}


async def test_calls_in_flight_latency_and_status_classes_are_counted_by_upstream(world):
    gate = asyncio.Event()
    world.provider.answers.append(streaming(EVENTS[0], gate, *EVENTS[1:]))
    async with world.post() as response:
        assert await samples(world, "calls_in_flight") == {("default",): 1}
        world.clock.now += 7000
        gate.set()
        await response.read()
    for answer in (429, 503, streaming(EVENTS[0], "cut")):
        await world.send(answer=answer)

    assert await samples(world, "calls_in_flight") == {}
    assert await samples(world, "call_duration_seconds_sum") == {("default",): 7}
    buckets = {frozenset(key): n for key, n in (await samples(world, "call_duration_seconds_bucket")).items()}
    assert [buckets[frozenset(("default", bound))] for bound in ("5.0", "10.0")] == [3, 4]
    results = await samples(world, "upstream_calls_total")
    assert {frozenset(key) for key in results} == {
        frozenset(("default", each)) for each in ("2xx", "4xx", "5xx", "cut")
    }


async def test_the_alert_rules_name_only_metrics_that_exist(world):
    named = {name.removesuffix("_bucket") for name in re.findall(r"agenthint_\w+", RULES.read_text())}
    assert named <= set(re.findall(r"# TYPE (\w+)", await exposition(world)))


@pytest.mark.skipif(not peer("promtool"), reason="promtool is not installed; Debian's prometheus has it")
async def test_promtool_takes_the_metrics_and_each_alert_fires_only_when_it_should(world, tmp_path):
    def promtool(*arguments, text=None):
        result = subprocess.run([peer("promtool"), *arguments], input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    await world.send()
    promtool("check", "metrics", text=await exposition(world))
    promtool("check", "rules", RULES)

    assert {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]} == set(CASES)
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values[is_ill]} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})',
                    "eval_time": "80m",
                    "exp_samples": [{"labels": "{}", "value": 1}] * is_ill,
                }
            ],
        }
        for alert, series in CASES.items()
        for is_ill in (False, True)
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")
