"""Estimates and TTLs. V-numbers are pi-agenthint's vectors."""

import random

import pytest

from agenthint_proxy.prediction import simple_ttl, statistics
from agenthint_proxy.prediction.adaptive_ttl import REMEMBERED_GAPS, AdaptiveTtl, scored
from agenthint_proxy.prediction.statistics import (
    POLICIES,
    Estimates,
    NextAction,
    Sample,
    Statistics,
    probability,
)
from tests.support.provider import streaming
from tests.support.wire import Said, Tool, User, calls


@pytest.mark.parametrize(
    ("tool_s", "interval_ms", "expected"),
    [
        (None, None, 600), (0, 0, 600),  # V1
        (120, 5000, 240), (12, 900_000, 60), (0, 90_000, 180),  # V2 to V4
        (None, 5000, 60), (None, 30_249, 60), (None, 30_250, 61), (None, 31_250, 63),  # V5
        (1799, None, 3598), (1800, None, 3600), (7200, None, 3600),  # V6
    ],
)  # fmt: skip
def test_the_simple_ttl(tool_s, interval_ms, expected):
    action = None if tool_s is None else NextAction("tool", 1, "bash", tool_s)
    assert simple_ttl.from_estimates(None, Estimates(interval_ms=interval_ms, next_action=action)) == expected


def test_policies_v7_v8():
    assert [POLICIES[name]([10, 20, 30, 40, 100], 0) for name in ("p90", "mean", "max", "p50")] == [
        100,
        40,
        100,
        30,
    ]
    assert [POLICIES["p90"](range(1, n + 1), 0) for n in (1, 3, 9, 10, 11, 19, 20, 30)] == [
        1,
        3,
        9,
        9,
        10,
        18,
        18,
        27,
    ]


def test_a_p90_covers_nine_in_ten_once_its_window_slides():
    learned, chance, covered = Statistics(20, "p90", 3), random.Random(1), []
    for number in range(5000):
        latency = chance.expovariate(1 / 5000)
        covered += [learned.estimates(1, 0).latency_ms >= latency] if number > 20 else []
        learned.learn(Sample(statistics.LATENCY, 1, latency))
    assert sum(covered) / len(covered) == pytest.approx(0.9, abs=0.015)


def test_probabilities_v10():
    shares = [(2, 3), (1, 8), (5, 8), (3, 40), (1, 1)]
    assert [repr(probability(*share)) for share in shares] == ["0.67", "0.13", "0.63", "0.07", "1"]


async def test_window_policy_and_minimum_samples_v9(start):
    world = await start(predictionPolicy="mean", predictionWindow=3, predictionMinSamples=2)
    talk = world.talk(history=[User("Go")])
    sent = [await talk.call(calls(), takes_ms=ms) for ms in (900, 100, 101, 101, 1)]
    assert [each.hint.get("prediction", {}).get("latency_ms") for each in sent] == [None, None, 500, 367, 101]


async def test_the_fourth_run_v23_to_v25(start):
    world = await start(cacheTtlRule="simple")
    talk = world.talk()

    async def run(number):
        latency = 1000 + 100 * number
        opener = await talk.ask(f"Task {number}", calls(output_tokens=50 + number), takes_ms=latency)
        world.wait(990 - 100 * number)
        await world.event("tool_start", name="bash")
        world.wait(40_001)
        await world.event("tool_end", name="bash")
        world.wait(9)
        return opener, await talk.call(Said("Done.", output_tokens=200), takes_ms=500)

    for number in range(3):
        await run(number)
        world.wait(20_000)
    opener, closer = await run(0)
    assert (opener.counters, opener.level, opener.hint["cache_control"][0]["ttl_s"]) == ((7, 0), 3, 82)
    assert opener.hint["prediction"] == {
        "latency_ms": 1200,
        "output_tokens": 52,
        "interval_ms": 41_000,
        "remaining_calls": 1,
        "remaining_time_ms": 41_300,  # a turn runs from its first request to its last reply
        "next_action": {"state": "tool", "tools": [{"name": "bash", "expected_duration_s": 41}], "prob": 1},
    }
    assert closer.hint["prediction"] == {
        "latency_ms": 500,
        "output_tokens": 200,
        "interval_ms": 20_000,
        "remaining_calls": 0,
        "remaining_time_ms": 0,
        "next_action": {"state": "pause", "prob": 1},
    }


async def test_in_a_first_long_run_estimates_appear_and_stay_v27(world):
    talk, known = world.talk(history=[User("Go")]), []
    for _ in range(60):
        known.append(set((await talk.call(calls(), takes_ms=700)).hint.get("prediction", ())))
        world.wait(2000)
    assert known == [set()] * 3 + [{"latency_ms", "output_tokens", "interval_ms", "next_action"}] * 57


async def test_only_completed_calls_count_and_missing_usage_is_not_zero(world):
    talk = world.talk(history=[User("Go")])
    for _ in range(3):
        await talk.call(500, takes_ms=9000)
        await talk.call(streaming(b": hello\n\n"), takes_ms=9000)
        await talk.call(calls(output_tokens=None), takes_ms=100)
    predicted = (await talk.call()).hint["prediction"]
    assert (predicted["latency_ms"], "output_tokens" in predicted) == (100, False)


@pytest.mark.parametrize("ending", [None, {}, {"duration_ms": 2000}, {"duration_ms": 62_000}])
async def test_a_wait_for_a_person_is_not_tool_time_and_a_tool_counts_once(start, ending):
    world = await start(predictionPolicy="max")
    talk, predicted = world.talk(history=[User("Go")]), []
    for number in range(4):
        sent = await talk.call(Said(tools=(Tool(id=f"t{number}"),)))
        predicted.append(sent.hint.get("prediction", {}).get("next_action"))
        await world.event("tool_start", call_id=f"t{number}")
        await world.event("human_wait_start", kind="approval")
        world.wait(60_000)
        await world.event("human_wait_end")
        world.wait(2000)
        if ending is not None:
            await world.event("tool_end", call_id=f"t{number}", **ending)
    assert predicted == [None] * 3 + [
        {"state": "tool", "tools": [{"name": "bash", "expected_duration_s": 2}], "prob": 1}
    ]


async def test_agent_types_learn_apart(world):
    await world.talk(headers={"User-Agent": "pi/1.11.0"}).work(5)
    assert "prediction" not in (await world.send()).hint


async def test_a_reply_that_an_agent_without_tools_acts_on_ends_no_turn(start):
    world = await start(predictionMinSamples=1)
    talk = world.talk(tools=())
    for text in ("Go", "Observation: one", "Observation: two"):
        await talk.ask(text)
    before_silence = (await world.talk(tools=()).ask("Another task")).hint["prediction"]
    assert (before_silence["next_action"]["state"], "remaining_calls" in before_silence) == ("running", False)
    world.wait(90_000)
    assert (await world.talk(tools=()).ask("A third task")).hint["prediction"]["remaining_calls"] == 2


async def test_no_tool_is_named_to_another_upstream(start, provider):
    world = await start(predictionMinSamples=1, upstreams={"b": {"url": f"{provider.url}/v1"}})
    talk, path = world.talk(headers={"X-Agent-Session": "s"}), "/u/b/v1/chat/completions"
    await talk.ask("Go", calls("payroll"))
    assert "payroll" in str((await talk.call(calls("payroll"))).hint)
    side = await world.send(path=path, headers=talk.headers | {"X-Agent-Call-Kind": "side"})
    assert "payroll" not in str([side.hint, (await world.send(path=path)).hint])


async def test_the_store_keeps_as_many_scopes_as_memory_does(start, monkeypatch):
    monkeypatch.setattr("agenthint_proxy.store.sqlite.store.MAX_SCOPES", 2)
    world = await start(tenantHeader="X-Team")
    for team in "abcd":
        await world.send(headers={"X-Team": team})
    await world.stop()
    assert len((await start(tenantHeader="X-Team")).proxy.tracker.statistics) == 2


def test_the_scopes_that_were_last_added_to_are_kept():
    by_scope = statistics.StatisticsByScope(20, "p90", 3)
    for tenant in range(2 * statistics.MAX_SCOPES):
        for each in (tenant, 0):
            by_scope.add(statistics.Observations(statistics.Scope(each, "default", "agent"), [], []))
        assert not by_scope[statistics.Scope(tenant, "only read", "agent")].series
    assert (len(by_scope), (0, "default", "agent") in by_scope) == (statistics.MAX_SCOPES, True)


def test_buckets_are_bounded_in_keys_too():
    learned = Statistics(20, "p90", 3)
    for number in range(1, 5000):
        learned.learn(Sample(statistics.LATENCY, number, 1))
        learned.learn(Sample(f"tool_{number}", number, 1, of_tool=True))
    assert (len(learned.series), len(learned.tools)) == (
        statistics.MAX_POSITION + 1,
        statistics.MAX_TOOL_KEYS,
    )
    assert max(map(len, learned.series.values())) == 20


async def test_quick_tool_gaps_do_not_shorten_the_adaptive_ttl_and_long_pauses_lengthen_it(world):
    talk = world.talk()
    assert (await talk.work(30)).hint["cache_control"][0]["ttl_s"] == 600
    for number in range(25):
        world.wait(300_000 if number % 2 else 700_000)
        sent = await talk.ask(f"Question {number}")
    assert sent.hint["cache_control"][0]["ttl_s"] == 750


def test_the_adaptive_ttl_gives_up_on_gaps_that_are_not_worth_holding_for():
    retention, own = AdaptiveTtl(), None
    for _ in range(REMEMBERED_GAPS + 10):
        retention.learn(5000, 5000)
        own = scored(own, 5000)
    assert (retention.ttl_s(own, 5000), retention.pooled.gaps < REMEMBERED_GAPS) == (60, True)
