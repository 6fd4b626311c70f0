"""Providers and gateways count in their own ways. The record has the reading that adds up."""

import pytest

from tests.support.billing import Agent, anthropic, openai
from tests.support.direct import Direct


def figures(records):
    return [(each.usage.input, each.usage.cached, each.cache.lost_tokens) for each in records]


async def test_a_count_that_is_left_out_is_zero_once_the_model_has_reported_one(world):
    agent = Agent(world)
    for tokens, cached in [(8000, None), (9000, 8000), (10_000, 8992), (11_000, 10_000), (12_000, None)]:
        await agent.call(openai(tokens, cached))
    await agent.call(openai(13_000, None), model="another")
    calls = (await world.session("s"))["calls"]
    assert [call["tokens"]["cached"] for call in calls] == [None, 8000, 8992, 10_000, 0, None]
    assert (calls[4]["cache"]["cause"], calls[4]["cache"]["lost_tokens"]) == ("provider_missed", 11_000)
    report = await world.get("/report")
    assert (report["lost_tokens"], report["cache_reported_tokens"]) == (11_000, 42_000)
    async with world.http.get(f"{world.url}/agenthint/metrics") as response:
        assert 'agenthint_lost_tokens_total{cause="provider_missed"} 11000.0' in await response.text()


async def test_that_a_model_reports_its_cached_tokens_outlasts_a_restart(start):
    agent = Agent(first := await start())
    await agent.call(openai(8000, 4000))
    await first.stop()
    agent.talk.world = world = await start()
    await agent.call(openai(9000, None))
    assert (await world.session("s"))["calls"][-1]["cache"]["lost_tokens"] == 8000


async def test_what_one_tenant_has_met_says_nothing_of_another():
    proxy = Direct(tenantHeader="X-Team")
    proxy.tracker.tenants.secret = b"secret"
    await Agent(proxy, headers={"X-Team": "a"}).call(openai(8000, 4000))
    assert (await Agent(proxy, headers={"X-Team": "b"}).call(openai(8000, None))).usage.cached is None


# The true tokens and cached tokens of each call, and what it lost.
RUNS = {
    "hits, then a miss": [(10_000, 0, 0), (10_360, 10_000, 0), (10_720, 0, 10_360), (11_080, 10_720, 0)],
    "a partial hit first": [(10_000, 0, 0), (10_360, 3001, 6999), (10_720, 10_360, 0)],
    "a small prompt": [(1500, 0, 0), (1600, 1500, 0), (1700, 1600, 0), (1800, 0, 1700)],
    "long results": [(3000, 0, 0), (9000, 3000, 0), (9300, 9000, 0), (9600, 0, 9300)],
}
WAYS = {
    "chat": ("chat", openai),
    "chat, apart": ("chat", lambda tokens, cached: openai(tokens - cached, cached)),
    "chat, apart but for the total": (
        "chat",
        lambda tokens, cached: openai(tokens - cached, cached, tokens + 10),
    ),
    "responses, apart": ("responses", lambda tokens, cached: openai(tokens - cached, cached)),
    "messages": ("messages", lambda tokens, cached: anthropic(tokens - cached, cached)),
    "messages, written": ("messages", lambda tokens, cached: anthropic(3, cached, tokens - cached - 3)),
    "messages, included": ("messages", anthropic),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("way", WAYS)
async def test_every_way_of_counting_gives_the_same_loss(way, run):
    api, counts = WAYS[way]
    agent = Agent(Direct(), api=api)
    records = [await agent.call(counts(tokens, cached), tokens) for tokens, cached, _ in RUNS[run]]
    assert [lost for *_, lost in figures(records)] == [lost for *_, lost in RUNS[run]]
    assert figures(records)[2:] == RUNS[run][2:]


async def test_a_gateway_is_found_out_though_its_first_call_was_a_hit():
    agent, run = Agent(Direct(), api="messages"), [(10_000, 8000), (12_000, 10_000), (14_000, 12_000)]
    records = [await agent.call(anthropic(*counts), counts[0]) for counts in run]
    assert figures(records)[1:] == [(12_000, 10_000, 0), (14_000, 12_000, 0)]


async def test_a_template_that_drops_reasoning_is_no_other_way_of_counting():
    agent, run = Agent(Direct()), [(9000, 0), (10_000, 9000), (7500, 2601)]
    records = [await agent.call(openai(*counts), 9000 + 1000 * at) for at, counts in enumerate(run)]
    assert figures(records)[-1] == (7500, 2601, 4899)


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (
            openai(10_000, 0, 10_510) | {"completion_tokens_details": {"reasoning_tokens": 500}},
            (10_000, 510, None),
        ),
        (openai(10_000, 0, 10_510), (10_000, 510, None)),
        (openai(10_000, 0) | {"completion_tokens_details": {"reasoning_tokens": 5}}, (10_000, 10, None)),
        (openai(4, 0, 10_010), (10_000, 10, 9996)),
        (openai(4, 0) | {"cache_creation_input_tokens": 9996}, (10_000, 10, 9996)),
        (
            openai(10_000, 0)
            | {"prompt_tokens_details": {"cached_tokens": 6000, "cache_write_tokens": 9000}},
            (10_000, 10, 4000),
        ),
    ],
)
async def test_the_total_shows_what_a_count_leaves_out(usage, tokens):
    usage = (await Agent(Direct()).call(usage, 10_000)).usage
    assert (usage.input, usage.output, usage.cache_written) == tokens


STEPS = [{"type": "message", **anthropic(3, 10_000, 357)}, {"type": "message", **anthropic(15_384, 10_357)}]


@pytest.mark.parametrize(
    ("evidence", "lost"),
    [({"iterations": STEPS}, 0), ({"server_tool_use": {"web_search_requests": 1}}, None), ({}, None)],
)
async def test_a_hosted_tools_steps_are_billed_and_are_no_loss(evidence, lost):
    agent = Agent(Direct(), api="messages")
    await agent.call(anthropic(3, 0, 9997), 10_000)
    summed = await agent.call(anthropic(15_387, 20_357, 357) | evidence, 10_360)
    after = await agent.call(anthropic(3, 10_357, 16_000), 26_360)
    assert figures([summed, after]) == [(36_101, 20_357, lost), (26_360, 10_357, lost)]


async def test_when_no_reading_fits_the_loss_is_unknown():
    agent = Agent(Direct())
    await agent.call(openai(30_000, 0), 10_000)
    assert (await agent.call(openai(10_400, 0), 10_400)).cache.lost_tokens is None
    assert (await agent.call(openai(10_800, 0), 10_800)).cache.lost_tokens == 10_400
