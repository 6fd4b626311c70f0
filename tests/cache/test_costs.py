"""The report's dollars against a provider's own ledger, and its seconds against a server's known speed."""

import json
import random

import aiohttp
import pytest

import agenthint_proxy
from agenthint_proxy.cache.explanation import Cause, MissEvidence, Where
from agenthint_proxy.cache.prefill import Timing, seconds_per_token
from agenthint_proxy.cache.prices import LookUpApart, PriceKey, look_up, prices_of
from agenthint_proxy.facts.amounts import dollars
from agenthint_proxy.facts.reply import Usage
from tests.support import wire
from tests.support.billing import Agent, anthropic, openai
from tests.support.call_logs import record, write_log
from tests.support.world import START_MS, run_command

SONNET = "claude-sonnet-4-5"
MARK = {"cache_control": {"type": "ephemeral"}}
# Each call's tokens and cached tokens. The third and the fifth miss.
RUN = [(10_000, 0), (14_000, 10_000), (30_000, 2000), (50_000, 30_000), (52_000, 0)]
LOST = 12_000 + 50_000


async def test_dollars_in_openais_way_of_billing(world):
    agent = Agent(world, model="gpt-4o")
    for tokens, cached in RUN:
        await agent.call(openai(tokens, cached, output=300))
    ledger = sum(2.5 * (tokens - cached) + 1.25 * cached + 10 * 300 for tokens, cached in RUN) / 1e6
    report = await world.get("/report")
    assert (report["cost_usd"], report["lost_usd"]) == pytest.approx((ledger, LOST * 1.25 / 1e6))
    assert report["causes"][0]["lost_usd"] == report["lost_usd"]


@pytest.mark.parametrize(("hour", "write"), [(False, 3.75), (True, 6)])
async def test_dollars_in_anthropics_way_of_billing(world, hour, write):
    agent = Agent(world, api="messages", model=SONNET, **MARK)
    for tokens, cached in RUN:
        written = tokens - cached - 3
        split = {"cache_creation": {"ephemeral_1h_input_tokens": written * hour}}
        await agent.call(anthropic(3, cached, written, 300) | split)
    ledger = sum(9 + write * (tokens - cached - 3) + 0.3 * cached + 15 * 300 for tokens, cached in RUN) / 1e6
    report = await world.get("/report")
    assert (report["cost_usd"], report["lost_usd"]) == pytest.approx((ledger, LOST * (write - 0.3) / 1e6))
    assert (await world.session("s"))["calls"][0]["tokens"]["cache_written"] == 9997


async def report_on(folder, records):
    write_log(folder / "state", records)
    return json.loads((await run_command("report", "--json")).stdout), (await run_command("report")).stdout


@pytest.mark.parametrize("amount", [0.0054, 0.1049, 0.1946, 1.004, 1234.567])
def test_printed_dollars_are_within_one_percent(amount):
    assert float(dollars(amount)[1:].replace(",", "")) == pytest.approx(amount, rel=0.01)


async def test_a_long_prompt_has_its_own_prices(tmp_path):
    records = [record(model="gpt-5.6", usage=Usage(tokens, 0, 0)) for tokens in (100_000, 300_000)]
    short, long = (
        prices_of("gpt-5.6", "default", tokens, records[0].arrived).input for tokens in (1, 300_000)
    )
    assert long > short
    assert (await report_on(tmp_path, records))[0]["cost_usd"] == pytest.approx(1e5 * short + 3e5 * long)


async def test_an_unknown_price_is_unknown(tmp_path):
    engine = Usage(10_000, 10, 0, self_hosted=True)
    records = [
        record(Cause.EVICTED, 4000, model=SONNET, usage=engine),
        record(Cause.EXPIRED, 4000, model="gpt-4o"),
    ]
    report, text = await report_on(tmp_path, records)
    assert (report["cost_usd"], report["lost_usd"], report["lost_s"]) == (None, None, None)
    assert {each["cause"]: each["lost_usd"] for each in report["causes"]} == {
        "evicted": None,
        "expired": 0.005,
    }
    assert "Spent at least $0.0188 at list prices, and lost $0.0050 to cache misses (1 call without" in text


@pytest.mark.parametrize(
    ("model", "upstream", "is_known"),
    [
        ("anthropic/claude-sonnet-4.5", "default", True),
        ("gpt-oss-120b", "default", False),
        ("deepseek-r1:8b", "default", False),
        ("openai/gpt-oss-120b", "api.groq.com", True),
        ("Qwen/Qwen3-Coder-Next", "default", False),
        ("mock", "default", False),
        ("kimi-k2", "default", False),
        ("deepseek-r1", "default", False),
        ("devstral-small", "default", False),
        ("deepseek-chat", "default", True),
        ("o3-mini", "default", True),
        ("gemini-2.5-pro", "default", True),
        ("claude-sonnet-4-5-20250929", "default", True),
    ],
)
def test_open_weights_have_a_price_only_at_a_known_host(model, upstream, is_known):
    assert (prices_of(model, upstream, 1, START_MS) is not None) is is_known


async def test_a_price_that_rests_on_a_name_says_so(tmp_path):
    records = [record(model="gpt-4o", upstream=upstream) for upstream in ("local", "api.openai.com")]
    report, text = await report_on(tmp_path, records)
    assert (report["priced_by_name"], "local go by the models' names" in text) == (["local"], True)


def test_prices_are_looked_up_in_another_process_and_only_once(monkeypatch):
    items = [PriceKey(model, "default", 1, START_MS) for model in (SONNET, "mock")]
    expected, apart = look_up(items), LookUpApart()
    monkeypatch.setattr("agenthint_proxy.cache.prices.prices_of", None)
    assert apart(items) == expected
    monkeypatch.setattr("subprocess.check_output", None)
    assert apart(items) == expected


@pytest.mark.parametrize(("pause", "growth"), [(6, 1000), (90, 1000)])
async def test_the_logged_pauses_say_whether_an_hour_would_have_paid(tmp_path, pause, growth):
    expiry = {"evidence": MissEvidence(idle_s=60 * pause, lifetime_s=300)}
    counts = [(0, 49_000), (0, 49_000 + growth), (0, 50_000 + growth)]
    records = [
        record(model=SONNET, usage=Usage(written, 0, cached, written)) for cached, written in counts[:1]
    ]
    records += [
        record(Cause.EXPIRED, lost, explanation=expiry, model=SONNET, usage=Usage(written, 0, 0, written))
        for lost, (_, written) in zip((49_000, 49_000 + growth), counts[1:], strict=True)
    ]
    as_it_was = 3.75 * sum(written for _, written in counts)
    lost = 98_000 + growth if pause < 60 else 0
    with_an_hour = 6 * (sum(written for _, written in counts) - lost) + 0.3 * lost
    report, text = await report_on(tmp_path, records)
    saved = (as_it_was - with_an_hour) / 1e6
    assert report["causes"][0]["longer_lifetime_saves_usd"] == pytest.approx(saved)
    assert ("would have saved" in text, "would not have paid" in text) == (saved > 0, saved < 0)


async def test_an_entry_leads_to_its_costliest_call_and_to_what_is_behind_it(tmp_path):
    behind = (record(Cause.PARAMETER_CHANGED, None, explanation={"parameter": "thinking"}).cache,)
    trimmed = [
        {"where": Where("message", at), "role": "tool", "tool": "read", "also": behind} for at in (3, 5, 7)
    ]
    records = [
        record(Cause.HISTORY_EDITED, lost, explanation=each)
        for lost, each in zip((6000, 2000, 900), trimmed, strict=True)
    ]
    report, text = await report_on(tmp_path, records)
    [cause], [also] = report["causes"], report["also"]
    assert (cause["call"]["id"], cause["where"]["index"], also["calls"]) == (records[0].id, 3, 3)
    assert "message 3, a result of read, is edited" in text
    assert "thinking changes: keep it the same for a whole session (see call 2 of session s-1)" in text


async def test_seconds_come_from_the_wait_for_a_first_token(tmp_path):
    def timed(*arguments):
        call = record(*arguments)
        call.first_token = call.sent + 200 + (call.usage.input - call.usage.cached) / 2
        return call

    report, text = await report_on(tmp_path, [timed(), timed(Cause.EVICTED, 8000), timed()])
    assert (report["lost_s"], report["causes"][0]["lost_s"], report["cost_usd"]) == (4, 4, None)
    assert "Lost 4 s of waiting to cache misses." in text


def test_the_speed_of_prefill_is_told_apart_from_other_waits():
    dice = random.Random(0)
    calls = [(dice.choice([200, 9000]), dice.randrange(500)) for _ in range(30)]
    whole = [Timing(tokens, output, None, 300 + tokens / 2 + 20 * output) for tokens, output in calls]
    assert seconds_per_token(whole) == pytest.approx(0.0005)
    assert seconds_per_token([Timing(9000 + n, 5, 4600, 5000) for n in range(3)]) == pytest.approx(
        0.0005, rel=0.05
    )
    assert seconds_per_token([Timing(tokens, 5, dice.uniform(200, 300), 400) for tokens, _ in calls]) is None
    assert seconds_per_token(whole[:2]) is None
    assert seconds_per_token([Timing(3000 + 300 * n, 5, 2000 + n % 2, 2100) for n in range(5)]) is None


async def test_python_gets_the_report(provider):
    async with agenthint_proxy.start(upstream=provider.url) as proxy, aiohttp.ClientSession() as http:
        for minute in range(2):
            body = wire.request("chat", [wire.User("Hello")], f"It is 12:0{minute}:00.")
            await (await http.post(f"{proxy.url}/s/a/v1/chat/completions", json=body)).read()
        assert (proxy.report()["breaks"], proxy.report("another")["calls"]) == (1, 0)
