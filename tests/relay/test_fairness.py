"""What would take long is read off the event loop, or not at all. benchmarks/fairness.py times it."""

import asyncio
import gzip
import json
import threading

import pytest

from agenthint_proxy.apis import api_at, content
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.facts.history import HUMAN, history_of
from benchmarks.large_shapes import MB, array, image_request, replies, request, requests, user
from tests.relay.test_streams import relayed
from tests.support import wire


@pytest.fixture
def threads(monkeypatch):
    """Those in which messages' parts have been read."""
    seen, parts_of = set(), content.parts_of
    monkeypatch.setattr(
        content, "parts_of", lambda said: seen.add(threading.current_thread()) or parts_of(said)
    )
    return seen


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("an image", None),
        ("300 images", None),
        ("a table in a text", None),
        ("nested values and a NaN, in gzip", "too_large"),
        ("too much text", "too_large"),
        ("text that looks like an image", "too_large"),
        ("an image of escapes", "too_large"),
        ("an untyped member", "too_large"),
        ("a million parts", "too_large"),
    ],
)
async def test_the_limits_count_what_is_costly_and_not_what_is_only_large(world, shape, cause):
    body = requests("chat")[shape]()
    sent = await world.send(body, headers={"Content-Encoding": "gzip"} if "gzip" in shape else {})
    assert (sent.body == body, (await world.get())["last_skip"]) == (True, cause)


@pytest.mark.parametrize(
    "line", ["def main():\n", "长\n" + "x" * 60, '{"a": [1, 2]}, ' + "😀 " * 2 + "x" * 60]
)
async def test_16_mb_of_text_get_a_hint_in_any_spelling(world, line):
    body = wire.request("chat", [wire.User(line * (16 * MB // len(line.encode())))])
    assert (await world.send(json.dumps(body).encode())).counters == (1, 0)


async def test_no_ordinary_call_and_no_reply_waits_for_a_large_request(world):
    gate = threading.Event()
    busy = asyncio.ensure_future(world.proxy.relays._shared.requests.worker.run(gate.wait))  # noqa: SLF001
    try:
        packed = gzip.compress(request("chat", user(b'"Hello"')))
        assert (await world.send()).hint and (
            await world.send(packed, headers={"Content-Encoding": "gzip"})
        ).hint
        assert (await relayed(world, replies("chat")["a long stream"]()[-300_000:]))["outcome"] == "complete"
    finally:
        gate.set()
        await busy


async def test_flaws_beside_a_large_image_do_not_cost_the_hint(world, api):
    body = image_request(api, 6 * MB, b',"user":"\\ud83d","temperature":NaN')
    assert (await world.send(body, path=wire.PATHS[api])).counters == (1, 0)


async def test_a_small_request_of_many_parts_is_not_read_on_the_event_loop(world, api, threads):
    body = request(api, *[user(array(b'"a"', 10_000))] * 2)
    assert (await world.send(body, answer=500, path=wire.PATHS[api])).hint
    assert threads and threading.main_thread() not in threads


def test_only_the_ends_of_a_huge_message_are_kept_as_text_and_all_of_it_is_digested(api):
    body = request(api, user(array(b'"%b"' % (b"x" * 5000), 2000)))
    prompt = PromptReader(api_at(wire.PATHS[api]), 10_000).read(body)
    assert prompt.history == history_of([(HUMAN, "x" * 5000)] * 2000)
    assert len(prompt.latest) <= 256 and sum(len(text) for _, text in prompt.latest) < 2.2 * MB


async def test_a_large_reply_with_infinity_is_read_off_the_event_loop_and_never_built_whole(
    world, threads, monkeypatch
):
    parsed, loads = [], json.loads
    monkeypatch.setattr(
        json, "loads", lambda text, **options: parsed.append(len(text)) or loads(text, **options)
    )
    call = await relayed(
        world, replies("chat")["log probabilities with -Infinity"]().replace(b'"Hello."', b'["Hello."]')
    )
    assert (call["outcome"], sum(parsed) < MB, len(threads)) == ("complete", True, 2)


@pytest.mark.parametrize("shape", ["an untyped member", "a stream of long texts", "an event of many lines"])
async def test_a_reply_that_is_too_costly_is_relayed_unread(world, shape):
    assert (await relayed(world, replies("chat")[shape]()))["outcome"] == "unread"
