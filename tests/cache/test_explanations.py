"""What a session's calls are compared with, and how the provider's counts decide the cause."""

import json

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.wire import Result, Said, User, calls

MINUTE = 60_000
MARKER = {"cache_control": {"type": "ephemeral"}}
CANARY = "canary7f3a"


def usage_of(api, tokens, cached, written):
    if tokens is None:
        return None
    if api == "messages":
        written = tokens - (cached or 0) if written is None else written
        counts = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
        return {"input_tokens": tokens - (cached or 0) - written, "output_tokens": 1, **counts}
    return {"input_tokens": tokens, "output_tokens": 1, "input_tokens_details": {"cached_tokens": cached}}


async def last_record(world, session_id="s"):
    return (await world.session(session_id))["calls"][-1]


async def send(talk, tokens=10_000, cached=0, written=None, prefix="", takes_ms=0, **extra):
    """The next call of a tool loop, with these counts in its reply. Returns its explanation."""
    said = calls()
    talk.history = talk.history or [User("Find the bug in the parser")]
    reply = wire.whole_reply(talk.api, said) | {"usage": usage_of(talk.api, tokens, cached, written)}

    async def answer(request):
        return web.json_response(reply)

    await talk.world.send(talk.body(**extra), answer, prefix + wire.PATHS[talk.api], talk.headers, takes_ms)
    talk.history += [said, Result(said.tools[0].id)]
    talk.response_id = said.id
    return (await last_record(talk.world, talk.headers["X-Agent-Session"]))["cache"]


def verdict(explanation):
    return explanation["cause"], explanation["lost_tokens"]


def talk_of(world, session_id="s", **options):
    return world.talk(headers={"X-Agent-Session": session_id}, **options)


async def test_the_counts_have_the_last_word(world, api):
    talk = talk_of(world, api=api, **MARKER)
    assert verdict(await send(talk)) == ("first_call", 0)
    assert verdict(await send(talk, 11_000, 10_000)) == ("none", 0)
    assert verdict(await send(talk, 12_000, 3_000)) == ("provider_missed", 8_000)
    talk.system += " Be brief."
    assert verdict(await send(talk, 13_000, 12_000)) == ("none", 0)
    talk.system += " Be kind."
    assert verdict(await send(talk, 9_000, 500)) == ("system_changed", 8_500)
    talk.system += " Be quick."
    assert verdict(await send(talk, None)) == ("system_changed", None)
    assert verdict(await send(talk, None)) == ("none", None)


async def test_counts_that_are_all_zero_are_no_report(world, api):
    talk = talk_of(world, api=api)
    assert verdict(await send(talk, 0, 0)) == ("first_call", None)
    talk.system += " Be brief."
    assert verdict(await send(talk, 0, 0)) == ("system_changed", None)


async def test_a_call_is_compared_with_the_last_one_that_was_answered(world):
    talk = talk_of(world)
    await send(talk)
    await talk.copy(tools=("bash", "read")).call(500)
    assert (await last_record(world))["cache"]["added"] == ["read"]
    assert verdict(await send(talk, None)) == ("none", None)


async def test_a_retry_is_explained_as_its_first_try_would_have_been(world):
    talk = talk_of(world)
    await send(talk)
    talk.tools = ("bash", "read")
    await talk.call(500)
    assert verdict(await send(talk)) == ("tools_changed", 10_000)
    assert (await last_record(world))["kind"] == "retry"


async def test_a_fork_has_a_first_call(world):
    talk = talk_of(world)
    await send(talk), await send(talk)
    fork = talk.copy(headers={"X-Agent-Session": "fork"}, system="Other instructions")
    assert verdict(await send(fork)) == ("first_call", 0)


async def test_the_comparison_and_the_gap_survive_a_restart(start, api):
    first = await start()
    talks = [talk_of(first, name, api=api, tools=("bash", "read"), **MARKER) for name in "ab"]
    for talk in talks:
        await send(talk)
    await first.stop()
    first.clock.now += 6 * MINUTE
    talks[0].world = talks[1].world = await start()
    talks[0].tools = ("bash",)
    assert (await send(talks[0]))["removed"] == ["read"]
    assert verdict(await send(talks[1])) == ("expired", 10_000)


async def test_another_upstream_or_model_has_its_own_cache(start, provider):
    talk = talk_of(await start(upstreams={"spare": {"url": f"{provider.url}/v1"}}))
    await send(talk)
    assert verdict(await send(talk, prefix="/u/spare", model="large")) == ("upstream_changed", 10_000)
    assert verdict(await send(talk, prefix="/u/spare")) == ("model_changed", 10_000)


async def test_a_declared_compaction_is_remembered_through_a_failed_call(world):
    talk = talk_of(world)
    await send(talk), await send(talk)
    await world.event("compaction_end", session_id="s")
    talk.history = [User("The bug is in the lexer.")]
    await talk.call(500)
    assert verdict(await send(talk, 2_000, 1_990)) == ("compaction", 0)
    assert verdict(await send(talk, 2_500, 2_000)) == ("none", 0)


async def test_a_sliding_window_is_no_compaction_though_a_summary_is_asked_for(world):
    talk = talk_of(world)
    for _ in range(4):
        await send(talk)
    talk.history = [
        User("Go on"),
        *talk.history[-2:],
        Said("Fixed."),
        User("Add a summary line to the output"),
    ]
    assert (await send(talk))["cause"] == "history_edited"


@pytest.mark.parametrize(
    ("api", "asked", "takes", "gap", "cause"),
    [
        ("chat", {}, 4, 4, "provider_missed"),
        ("chat", {}, 0, 600, "provider_missed"),
        ("chat", {"prompt_cache_options": {}}, 0, 20, "provider_missed"),
        ("chat", {"prompt_cache_options": {"mode": "implicit"}}, 0, 31, "expired"),
        ("responses", {"prompt_cache_options": {"mode": "explicit"}}, 0, 31, "no_cache_marker"),
        ("responses", {"prompt_cache_retention": "24h"}, 0, 50, "provider_missed"),
        ("responses", {"prompt_cache_options": {"ttl": "30m"}}, 0, 31, "expired"),
        ("messages", {}, 0, 6, "no_cache_marker"),
        ("messages", {"cache_control": None}, 0, 1, "no_cache_marker"),
        ("messages", MARKER, 4, 2, "expired"),
        ("messages", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 0, 50, "provider_missed"),
    ],
)
async def test_a_miss_is_held_against_the_lifetime_asked_for(world, api, asked, takes, gap, cause):
    talk = talk_of(world, api=api, **asked)
    await send(talk, takes_ms=takes * MINUTE)
    world.clock.now += gap * MINUTE
    assert verdict(await send(talk)) == (cause, 10_000)


async def test_a_partial_block_is_no_loss_once_the_block_size_shows(world):
    talk, block, tokens, lost = talk_of(world), 2096, 5000, []
    await send(talk, tokens)
    for _ in range(6):
        lost.append((await send(talk, tokens + 1700, tokens // block * block))["lost_tokens"])
        tokens += 1700
    assert lost == [None, None, 0, 0, 0, 0]
    assert verdict(await send(talk, tokens, 2 * block)) == ("provider_missed", tokens - 2 * block)


@pytest.mark.parametrize(("cached", "lost"), [(9_984, 0), (9_990, 0), (9_951, 49), (8_192, 1_808)])
async def test_a_change_is_blamed_for_what_rounding_cannot_explain(world, cached, lost):
    talk = talk_of(world)
    await send(talk)
    assert (await send(talk, cached=cached, reasoning_effort="high"))["lost_tokens"] == lost


async def test_a_prompt_below_the_minimum_is_no_miss(world):
    talk = talk_of(world)
    await send(talk, 900)
    assert verdict(await send(talk, 950)) == ("none", 0)
    await send(talk_of(world, "other"), 400, cached=304)  # so this provider has no such minimum
    assert verdict(await send(talk, 990)) == ("provider_missed", 950)


async def test_a_prompt_that_anthropic_declined_to_cache_is_no_miss(world):
    talk = talk_of(world, api="messages", **MARKER)
    await send(talk, 3_000, written=0)
    assert verdict(await send(talk, 4_090)) == ("none", 0)
    assert verdict(await send(talk, 5_000)) == ("provider_missed", 4_090)


async def test_a_history_that_the_provider_holds_is_not_compared(world):
    talk = talk_of(world, api="responses")
    await send(talk)

    async def follow_up():
        talk.history = talk.history[-1:]
        return await send(talk, None, previous_response_id=talk.response_id)

    assert [(await follow_up())["cause"] for _ in range(2)] == ["none", "none"]
    talk.system = "Other instructions"
    assert (await follow_up())["cause"] == "system_changed"
    talk.history.insert(0, User("Find the bug in the parser"))
    assert (await send(talk))["cause"] == "first_call"


async def test_a_prefill_that_comes_back_completed_is_no_edit(world):
    talk = talk_of(world, api="messages", history=[User("List the files"), Said("Here they")])
    await send(talk)
    talk.history = [User("List the files"), Said("Here they are: a, b."), User("Thanks")]
    assert verdict(await send(talk, None)) == ("none", None)


async def test_only_what_is_shaped_like_a_name_is_kept(start):
    world, sentence = await start(), f"the password is {CANARY}"
    talk = talk_of(world, system=sentence, history=[User(sentence)])
    await send(talk, model="org/Model-7B:q4")
    assert (await last_record(world))["model"] == "org/Model-7B:q4"
    await send(talk, model=f"sk-{CANARY}")
    await send(talk, model=sentence)
    talk.tools = ("bash", sentence)
    assert (await send(talk, model=sentence, prompt_cache_key=CANARY))["added"] == ["unknown"]
    assert CANARY not in json.dumps(await world.session("s"))
    await world.stop()
    assert not any(
        CANARY.encode() in path.read_bytes() for path in world.store_path.parent.glob("*.sqlite3*")
    )


@pytest.mark.parametrize("form", [str, lambda text: list(text.encode())], ids=["text", "token ids"])
async def test_a_flat_prompt_grows_or_is_edited(start, form):
    async def answer(request):
        return web.json_response({"choices": [{"text": "ls", "finish_reason": "stop"}]})

    async def cause(world, text, **extra):
        body = {"model": "mock", "prompt": form(text), **extra}
        await world.send(body, answer, "/v1/completions", {"X-Agent-Session": "s"})
        return (await last_record(world))["cache"]["cause"]

    world, task = await start(), "Find the bug in the parser. " * 400
    assert [await cause(world, task + "ls" * steps) for steps in range(2)] == ["first_call", "none"]
    await world.stop()
    world = await start()
    assert await cause(world, task + "ls" * 2) == "none"
    assert await cause(world, task + "lx" * 3) == "history_edited"
    assert await cause(world, task + "lx" * 4, cache_salt="other") == "parameter_changed"
