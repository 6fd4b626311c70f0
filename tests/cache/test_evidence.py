"""The causes that come from the evidence in the traffic, each with its place and its remedy."""

import json
import random

import pytest

from agenthint_proxy.cache.remedies import remedy
from tests.support import wire
from tests.support.billing import Agent, anthropic, openai
from tests.support.direct import Direct
from tests.support.wire import Result, Said, Tool, User

MINUTE = 60_000
MARK = {"cache_control": {"type": "ephemeral"}}
LLAMA = {"timings": {"prompt_ms": 80}}
CLAUDE_CODE = {"User-Agent": "claude-cli/2.1.0 (external, cli)"}


def prose(characters, seed=0):
    dice, words = random.Random(seed), ["the", "agent", "reads", "each", "ticket", "and", "writes", "answers"]
    return "".join(" ".join(dice.choices(words, k=14)) + ". " for _ in range(characters // 50))[:characters]


def verdict(record):
    return record.cache.cause, record.cache.lost_tokens


def advice(record):
    return remedy(record.cache, record.agent_type)


async def first_calls(systems, cached=0, proxy=None, **options):
    proxy = proxy or Direct()
    agents = [Agent(proxy, f"s{n}", system=system, **options) for n, system in enumerate(systems)]
    return [await agent.call(openai(2500, cached if n else 0), 2500) for n, agent in enumerate(agents)]


@pytest.mark.parametrize(
    "shared", [prose(9600), prose(9600).replace(".", ",")], ids=["sentences", "no full stop"]
)
async def test_an_id_ahead_of_a_shared_prompt_is_found_between_sessions(shared):
    first, *later = await first_calls([f"Ticket T-{n}. {shared}" for n in range(95, 115)])
    assert verdict(first) == ("first_call", 0)
    for record in later:
        assert (record.cache.cause, record.cache.where.offset, record.cache.volatile) == (
            "prefix_not_shared",
            0,
            True,
        )
        assert record.cache.lost_tokens == pytest.approx(2400, rel=0.05)
    assert later[-1].cache.evidence.like_session in [each.session_id for each in later[:-1]]
    assert "move that to the first user message" in advice(later[0])


@pytest.mark.parametrize(
    ("systems", "cached"),
    [
        ([prose(9600, seed) for seed in range(3)], 0),
        ([prose(9600)] * 3, 0),
        ([f"{prose(9600)} Ticket {n}." for n in range(3)], 0),
        ([f"Ticket {n}. {prose(9600)}" for n in range(3)], 2304),
        ([f"Ticket {n}. {prose(2000)}" for n in range(3)], 0),
    ],
    ids=["unrelated", "the same", "a late difference", "served all the same", "too short to be cached"],
)
async def test_other_first_calls_raise_no_alarm(systems, cached):
    assert {verdict(record) for record in await first_calls(systems, cached)} == {("first_call", 0)}


@pytest.mark.parametrize("marks_system", [False, True])
async def test_a_common_system_prompt_needs_a_marker_of_its_own(marks_system):
    proxy = Direct()
    system = [{"type": "text", "text": prose(9600)} | (MARK if marks_system else {})]
    for n in range(2):
        agent = Agent(proxy, f"s{n}", api="messages", system=system, **MARK)
        record = await agent.call(anthropic(3, 0, 2497), 2500)
    if marks_system:
        assert verdict(record) == ("first_call", 0)
    else:
        assert verdict(record) == ("prefix_not_shared", pytest.approx(2400, rel=0.05))
        assert "put a cache_control on the system prompt" in advice(record)


@pytest.mark.parametrize("cached", [None, 0])
async def test_a_mocks_made_up_counts_do_not_hide_an_id_between_sessions(cached):
    proxy = Direct()
    for n in range(2):
        record = await Agent(proxy, f"s{n}", system=f"Ticket {n}. {prose(9600)}").call(openai(10, cached), 10)
    assert verdict(record) == ("prefix_not_shared", None)


async def test_only_recent_sessions_of_the_same_tenant_and_model_are_compared():
    proxy = Direct(tenantHeader="X-Team")
    proxy.tracker.tenants.secret = b"secret"
    causes = []
    for n, (team, model, wait) in enumerate(
        [("a", "m", 0), ("b", "m", 0), ("a", "n", 0), ("a", "m", 0), ("a", "m", 61)]
    ):
        proxy.wait(wait * MINUTE)
        agent = Agent(proxy, f"s{n}", {"X-Team": team}, system=f"Ticket {n}. {prose(9600)}", model=model)
        causes.append((await agent.call(openai(2500, 0), 2500)).cache.cause)
    assert causes == ["first_call"] * 3 + ["prefix_not_shared", "first_call"]


async def test_claude_codes_own_value_has_its_variable():
    systems = [f"x-anthropic-billing-header: cch={n:05x}; {prose(9600)}" for n in (0xA1B2C, 0x3D4E5)]
    assert "CLAUDE_CODE_ATTRIBUTION_HEADER=0" in advice(
        (await first_calls(systems, 25, headers=CLAUDE_CODE))[1]
    )


async def test_sessions_that_could_share_a_prompt_but_never_ask_for_it():
    assert (
        verdict((await first_calls([prose(9600)] * 2, model="claude-sonnet-4-5"))[1])[0] == "no_cache_marker"
    )


def marked(agent, *places):
    """Has the agent put a marker on the last block of the messages at these places of each request."""
    plain = agent.talk.body

    def body(**extra):
        request = plain(**extra)
        for message in [request["messages"][place] for place in places]:
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1] |= MARK
        return request

    agent.talk.body = body
    return agent


@pytest.mark.parametrize(("pause", "cached", "also"), [(0, 3000, []), (6, 0, ["expired"])])
async def test_a_marker_that_stays_on_the_system_prompt(pause, cached, also):
    agent = Agent(proxy := Direct(), api="messages", system=[{"type": "text", "text": prose(12_000), **MARK}])
    await agent.call(anthropic(1000, 0, 3000), 4000)
    proxy.wait(pause * MINUTE)
    record = await agent.call(anthropic(2000, cached, 3000 - cached), 5000)
    assert (verdict(record), record.cache.where.part) == (("marker_misplaced", 4000 - cached), "system")
    assert [each.cause for each in record.cache.also] == also


@pytest.mark.parametrize(
    ("tools", "places", "cause"),
    [(12, [-1], "marker_misplaced"), (9, [-1], "provider_missed"), (12, [0, -1], "provider_missed")],
)
async def test_a_turn_of_more_blocks_than_the_provider_looks_back(tools, places, cause):
    agent = marked(Agent(Direct(), api="messages"), *places)
    await agent.call(anthropic(3, 0, 4997), 5000, Said(tools=tuple(Tool() for _ in range(tools))))
    record = await agent.call(anthropic(3, 0, 6997), 7000)
    assert verdict(record) == (cause, 5000)
    assert ("adds 24 blocks" in advice(record)) is (cause == "marker_misplaced")


@pytest.mark.parametrize(
    ("model", "pause", "cause"),
    [
        ("anthropic/claude-sonnet-4.5", 6, "no_cache_marker"),
        ("gpt-5.6", 29, "provider_missed"),
        ("gpt-5.6", 31, "expired"),
        ("gpt-oss-120b", 600, "provider_missed"),
    ],
)
async def test_chat_has_the_rules_of_the_model_behind_it(model, pause, cause):
    agent = Agent(proxy := Direct(), model=model)
    await agent.call(openai(5000, 0))
    proxy.wait(pause * MINUTE)
    assert verdict(await agent.call(openai(6000, 0))) == (cause, 5000)


async def test_a_server_that_caches_unasked_needs_no_marker():
    agent = Agent(Direct(), api="messages")
    records = [
        await agent.call(anthropic(tokens - cached, cached), tokens)
        for tokens, cached in [(5000, 0), (6000, 5000), (7000, 0)]
    ]
    assert verdict(records[-1]) == ("provider_missed", 6000)


async def test_a_gateway_that_names_another_host():
    agent = Agent(Direct())
    causes = [
        (await agent.call(openai(5000, cached), reply={"provider": host})).cache
        for host, cached in [("A", 0), ("A", 0), ("B", 0), ("A", 5000)]
    ]
    assert [each.cause for each in causes[1:]] == ["provider_missed", "upstream_changed", "none"]
    assert "gateway" in remedy(causes[2])


async def test_a_call_in_between_takes_the_slot_of_llama_cpp():
    agent = Agent(proxy := Direct(), prompt_cache_retention="1s")
    await agent.call(openai(5000, 0), reply=LLAMA)
    proxy.wait(MINUTE)
    assert verdict(await agent.call(openai(5500, 0), reply=LLAMA)) == ("provider_missed", 5000)
    await Agent(proxy, "title").call(openai(300, 0), reply=LLAMA)
    record = await agent.call(openai(6000, 3), reply=LLAMA)
    assert (verdict(record), record.cache.evidence.calls_between) == (("evicted", 5497), 1)
    assert "--slot-prompt-similarity 0" in advice(record) and "--cache-ram" in advice(record)


@pytest.mark.parametrize(
    ("size", "cause"), [(30_000, "evicted"), (90_000, "provider_missed"), (None, "provider_missed")]
)
async def test_a_crowd_is_held_against_the_caches_size(start, size, cause):
    world = await start(cacheTokens=size)
    agents = [Agent(world, f"s{n}") for n in range(8)]
    for agent in [*agents, agents[0]]:
        await agent.call(openai(5000, 0))
    session = await world.session("s0")
    cache, [said] = session["calls"][-1]["cache"], session["remedies"].values()
    assert (cache["cause"], cache["evidence"]["working_set"]) == (cause, 40_070)
    assert ("--schedule" in said, "in a cache of 30,000" in said) == (size != 90_000, size == 30_000)


@pytest.mark.parametrize("other", [{}, {"schedule": True}])
async def test_a_caches_size_holds_for_every_upstream_that_leads_to_its_server(start, provider, other):
    upstreams = {
        "sized": {"url": provider.url, "cacheTokens": 30_000},
        "other": {"url": provider.url} | other,
    }
    world = await start(upstreams=upstreams)
    agents = [Agent(world, f"s{n}") for n in range(8)]
    for agent in [*agents, agents[0]]:
        await agent.call(openai(5000, 0))
    cache = (await world.session("s0"))["calls"][-1]["cache"]
    assert (cache["cause"], cache["evidence"]["cache_tokens"]) == ("evicted", 30_000)


async def test_a_caches_size_is_learned_from_who_misses():
    proxy, records = Direct(), []
    agents = [Agent(proxy, f"s{n}") for n in range(8)]
    for agent in agents[:2]:
        await agent.call(openai(5000, 0))
    await agents[0].call(openai(5000, 0))  # from here on, hits are of interest
    for agent in [agents[1], agents[0]] * 2:
        await agent.call(openai(5000, 5000))
    for agent in agents[2:] + agents:
        records.append(await agent.call(openai(5000, 0)))
    assert records[-1].cache.cause == "evicted"
    assert 10_000 < records[-1].cache.evidence.cache_tokens < 40_000


def edit(agent, index, text="[trimmed]"):
    agent.talk.history[index] = Result(agent.talk.history[index].call_id, text)


@pytest.mark.parametrize("value", ["b{}", "{}" * 3], ids=["as long", "longer"])
async def test_what_was_served_is_not_the_cause(value):
    agent = Agent(
        proxy := Direct(), api="messages", system=f"cch=a0; {prose(30_000)}", headers=CLAUDE_CODE, **MARK
    )
    await agent.call(anthropic(3, 0, 7997), 8000)
    agent.talk.system = f"cch={value.format(1, 1, 1)}; {prose(30_000)}"
    assert verdict(await agent.call(anthropic(3, 7997, 4000), 12_000)) == ("none", 0)
    agent.talk.system = f"cch=a2; {prose(30_000)}"
    edit(agent, 2)
    record = await agent.call(anthropic(3, 8000, 4997), 13_000)
    assert (verdict(record), record.cache.where.index, record.cache.also) == (("history_edited", 4000), 2, ())

    agent.talk.system = f"cch={value.format(3, 3, 3)}; {prose(30_000)}"
    proxy.wait(5.5 * MINUTE)
    record = await agent.call(anthropic(3, 0, 13_497), 13_500)
    assert verdict(record) == ("expired", 13_000)
    assert (
        advice(record) == "a pause of 5.5 min outlasts the cache's 5 min: set CLAUDE_CODE_PROMPT_CACHE_TTL=1h"
    )


@pytest.mark.parametrize(
    ("sort", "server", "found"),
    [(True, LLAMA, ("history_edited", 3980)), (False, LLAMA, ("none", 0)), (True, {}, ("none", 0))],
)
async def test_a_cached_reply_that_comes_back_changed(sort, server, found):
    agent, arguments = Agent(Direct()), {"path": "a.py", "content": prose(16_000)}
    await agent.call(
        openai(1000, 0, output=4000), 1000, Said(tools=(tool := Tool("write", arguments),)), server
    )
    returned = json.loads(json.dumps(arguments, sort_keys=sort))
    agent.talk.history[1] = Said(tools=(Tool("write", returned, tool.id),))
    record = await agent.call(openai(5100, 1020 if server else 896), 5100, reply=server)
    assert verdict(record) == found
    assert found[1] == 0 or advice(record).startswith(
        "message 2, the assistant's call of write, is not the reply"
    )


async def test_every_cause_of_a_call_is_listed_with_role_and_tool(api):
    agent = Agent(
        Direct(), api=api, system=f"It is 10:00:01. {prose(3000)} Step 1.", tools=("read", "grep"), **MARK
    )
    for step, name in enumerate(("read", "grep", "read", "read")):
        await agent.call(openai(2000 + 500 * step, 0), 2000 + 500 * step, wire.calls(name))
    agent.talk.system, agent.talk.tools = f"It is 10:00:09. {prose(3000)} Step 2.", ("grep", "read")
    agent.talk.history[0] = User("Find the bug in the lexer.")
    edit(agent, 4)
    cache = (await agent.call(openai(4000, 0), 4000, reasoning_effort="high")).cache
    found = [
        (each.cause, each.where and (each.where.offset, each.where.index), each.role, each.tool)
        for each in (cache, *cache.also)
    ]
    first = int(api == "chat")
    assert found == [
        ("tools_reordered", (None, None), None, None),
        ("system_changed", (0, None), None, None),
        ("system_changed", (3000, None), None, None),
        ("parameter_changed", None, None, None),
        ("history_edited", (None, first), "user", None),
        ("history_edited", (None, first + 4), "tool", "grep"),
    ]
