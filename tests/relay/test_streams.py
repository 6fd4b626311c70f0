"""Replies on their way back: framing, endings, encodings and provider quirks."""

import asyncio
import json
import socket
import struct

import aiohttp
import pytest
from aiohttp import web

from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import CODINGS, Said, Tool, User, calls
from tests.support.world import until

TEXT = wire.events("chat", Said("Hello there."))


def delta(finish=None, **members):
    return wire.event({"choices": [{"index": 0, "delta": members, "finish_reason": finish}]})


async def relayed(world, *chunks, headers=None, api="chat"):
    """Stream the chunks through, check that they arrive unchanged, and return the call's record."""
    world.provider.answers.append(streaming(*chunks, headers=headers))
    async with world.post(wire.request(api, [User("Hello")]), wire.PATHS[api]) as response:
        assert await response.read() == b"".join(chunks)
    return await world.last_call()


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
async def test_the_head_and_each_chunk_are_passed_on_as_they_arrive(world, content_type):
    gates = asyncio.Event(), asyncio.Event()
    world.provider.answers.append(
        streaming(gates[0], b"one", gates[1], b"two", headers={"Content-Type": content_type})
    )
    async with world.post() as response:
        gates[0].set()
        assert await response.content.readany() == b"one"
        gates[1].set()
        assert await response.read() == b"two"


async def test_comments_pass_unchanged_and_are_not_a_first_token(world):
    async def answer(request):
        response = await streaming(b": PROCESSING\n\n", TEXT[0], gate)(request)
        world.clock.now += 300
        await response.write(b"".join(TEXT[1:]))
        return response

    gate = asyncio.Event()
    world.provider.answers.append(answer)
    async with world.post() as response:
        assert await response.content.readuntil(TEXT[0]) == b": PROCESSING\n\n" + TEXT[0]
        gate.set()
        await response.read()
    assert (await world.last_call())["first_token_ms"] == 300


async def test_keep_alives_that_are_not_json_are_passed_over(world):
    call = await relayed(world, b"data:\n\n", TEXT[1], b"data: keepalive\n\ndata: 7\n\n", *TEXT[2:])
    assert call["outcome"] == "complete"


@pytest.mark.parametrize(("limit", "outcome"), [(1 << 25, "complete"), (1 << 20, "unread")])
async def test_a_very_long_event_is_relayed_whether_or_not_it_can_be_read(start, limit, outcome):
    world = await start(limits={"maxEventBytes": limit})
    assert (await relayed(world, delta(content="x" * 3_000_000), *TEXT))["outcome"] == outcome


async def test_unicode_line_separators_do_not_split_an_event(world, api):
    talk = world.talk(api=api, stream=True)
    await talk.ask("Hello", Said("one\u2028two\x85three\u2029four"))
    await talk.ask("Go on")
    assert (await world.last_call())["evidence"] == "reply_returned"


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
async def test_other_line_ends_no_space_and_split_characters_are_read(world, line_end):
    stream = b"\xef\xbb\xbf" + b"".join(wire.events("chat", Said("é😀", (Tool("naïve"),))))
    stream = stream.replace(b"data: ", b"data:").replace(b"\n", line_end)
    assert (await relayed(world, *(stream[at : at + 1] for at in range(len(stream)))))["tools"] == ["naïve"]


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "99999"}])
async def test_a_cut_stream_is_cut_for_the_client_with_no_bytes_added(world, headers):
    gate, half = asyncio.Event(), TEXT[1] + TEXT[2][:20]
    world.provider.answers.append(streaming(half, gate, "cut", headers=headers))
    async with world.post() as response:
        assert await response.content.readexactly(len(half)) == half
        gate.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.content.readany()
    status = await world.get()
    assert ((await world.last_call())["outcome"], status["relay_errors"]) == ("failed", {"upstream_cut": 1})
    assert status["sessions"][0]["state"] == "running"


async def test_a_clean_end_without_a_finish_is_incomplete_and_ends_no_turn(world, api):
    call = await relayed(world, *wire.events(api, Said("Hello there."))[:-3], api=api)
    assert (call["outcome"], (await world.get())["sessions"][0]["state"]) == ("incomplete", "running")


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("chat", b'data: {"error":{"message":"overloaded"}}\n\n'),
        ("chat", b'error: {"code":500}\n\n'),
        ("chat", delta(finish="error")),
        ("responses", wire.event({"type": "response.failed", "response": {"status": "failed"}})),
        ("messages", wire.event({"type": "error", "error": {"type": "overloaded_error"}})),
    ],
)
async def test_an_error_inside_a_200_stream_is_a_failed_call_that_teaches_nothing(world, api, error):
    events = wire.events(api, Said("Hello there."))
    assert (await relayed(world, *events[:-1], error, events[-1], api=api))["outcome"] == "failed"
    assert (await world.get())["prediction_inputs"]["samples"] == 0


@pytest.mark.parametrize("phase", ["before the head", "in mid-stream", "in a whole reply"])
async def test_a_client_that_leaves_cancels_the_upstream_call(world, phase):
    cancelled = asyncio.Event()

    async def answer(request):
        try:
            if phase != "before the head":
                headers = {"Content-Length": "99999"} if phase == "in a whole reply" else {}
                await streaming(TEXT[1], headers=headers)(request)
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def leave():
        async with world.post() as response:
            await response.content.readany()
            response.close()

    world.provider.answers.append(answer)
    call = asyncio.create_task(leave())
    await world.provider.arrived.wait()
    call.cancel() if phase == "before the head" else await call
    await cancelled.wait()
    assert (await world.last_call())["outcome"] == "abandoned"


async def test_a_retry_that_arrives_as_its_client_leaves_is_the_same_call(world):
    talk = world.talk()
    first = await talk.ask("Fix it", calls())
    body = json.dumps(talk.body()).encode()
    request = b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    (old_reader, old), (new_reader, new) = await world.connect(), await world.connect()
    world.provider.answers.append(streaming(asyncio.Event()))
    old.write(request)
    await old_reader.readline()
    new.write(request)
    old.write_eof()
    await new_reader.read()
    old.close()
    new.close()
    assert ((retry := world.provider.received[-1]).id, retry.counters) == (first.id, (2, 0))


async def test_a_client_that_goes_on_at_the_last_event_is_recognised(world, api):
    talk, said = world.talk(api=api, history=[User("Hello")]), calls()
    world.provider.answers.append(streaming(*(events := wire.events(api, said)), asyncio.Event()))
    async with world.post(talk.body(), wire.PATHS[api]) as response:
        await response.content.readexactly(sum(map(len, events)))
        talk.history += [said, wire.Result(said.tools[0].id)]
        assert ((sent := await talk.call()).id, sent.counters) == (
            response.headers["X-Agent-Session"],
            (2, 0),
        )


async def test_a_slow_client_slows_the_upstream(world):
    written, stalled = [], asyncio.Event()

    async def answer(request):
        response = await streaming()(request)
        for _ in range(400):
            write = asyncio.ensure_future(response.write(b"x" * 500_000))
            if not (await asyncio.wait([write], timeout=0.5))[0]:
                stalled.set()
                await write
            written.append(1)
        stalled.set()
        return response

    world.provider.answers.append(answer)
    async with world.post() as response:
        await stalled.wait()
        assert len(written) < 100
        assert sum([len(chunk) async for chunk in response.content.iter_any()]) == 200_000_000


async def test_status_error_body_and_headers_pass_through(world):
    headers = [("Retry-After", "7"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Server", "theirs")]

    async def answer(_):
        return web.Response(
            status=429, reason="Slow Down", body=b"later", headers=[*headers, ("Keep-Alive", "5")]
        )

    world.provider.answers.append(answer)
    async with world.post() as response:
        assert (response.status, response.reason, await response.read()) == (429, "Slow Down", b"later")
    assert set(headers) <= set(response.headers.items())
    assert ("Keep-Alive" in response.headers, len(world.provider.received)) == (False, 1)
    assert "Cookie" not in (await world.send()).headers


@pytest.mark.parametrize("coding", CODINGS)
async def test_a_compressed_reply_is_relayed_untouched_and_read_from_a_copy(world, api, coding):
    packed = CODINGS[coding](b"".join(wire.events(api, calls())))
    call = await relayed(world, packed[:30], packed[30:], headers={"Content-Encoding": coding}, api=api)
    assert call["tools"] == ["bash"]


@pytest.mark.parametrize("coding", ["br", "gzip", "lzma"])
async def test_a_reply_that_cannot_be_decoded_is_still_relayed(world, coding):
    assert (await relayed(world, *TEXT, headers={"Content-Encoding": coding}))["outcome"] == "unread"
    assert (
        await world.talk(system=None, history=[User("Hello"), Said("Hello there.")]).ask("More")
    ).counters == (2, 0)


async def test_numbers_that_are_not_finite_are_read_but_not_kept(world):
    last = b'data: {"choices":[{"delta":{},"logprobs":-Infinity,"finish_reason":"stop"}],'
    call = await relayed(world, TEXT[1], last + b'"usage":{"completion_tokens":NaN,"prompt_tokens":5}}\n\n')
    assert (call["outcome"], call["tokens"]["input"], call["tokens"]["output"]) == ("complete", 5, None)


async def test_tool_calls_open_a_tool_wait_whatever_the_finish_reason(world):
    await relayed(
        world, delta("stop", tool_calls=[{"id": "a", "function": {"name": "bash", "arguments": "{}"}}])
    )
    assert (await world.get())["sessions"][0]["state"] == "tool"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
async def test_tool_calls_with_a_missing_or_constant_index_are_kept_apart(world, index, ids):
    parts = [{"id": ids[0], "function": {"name": "bash"}}, {"function": {"arguments": "{}"}}]
    parts += [{"id": ids[1], "function": {"name": "read", "arguments": {"path": "x"}}}]
    call = await relayed(world, *(delta(tool_calls=[part | index]) for part in parts), delta("stop"))
    assert call["tools"] == ["bash", "read"]


async def test_usage_is_taken_from_any_chunk_and_never_asked_for(world):
    call = await relayed(world, b'data: {"id":"","choices":[],"prompt_filter_results":[]}\n\n', *TEXT)
    assert (call["tokens"]["output"], b"include_usage" in world.provider.received[0].body) == (7, False)
    assert (await relayed(world, *TEXT[:-2], TEXT[-1]))["tokens"] == dict.fromkeys(
        ["input", "output", "cached", "cache_written", "cached_share"]
    )


async def test_more_than_100_calls_can_be_open_at_once(world):
    gate = asyncio.Event()
    world.provider.default = lambda _: streaming(gate, *TEXT)

    async def call():
        async with world.post() as response:
            return await response.read()

    all_calls = asyncio.gather(*(call() for _ in range(150)))
    await until(lambda: len(world.provider.received) == 150)
    gate.set()
    assert await all_calls == [b"".join(TEXT)] * 150
    assert len({each.id for each in world.provider.received}) == 150


async def test_an_http_1_0_client_gets_the_stream_unchunked(world):
    body, gate = json.dumps(wire.request("chat", [User("Hello")])).encode(), asyncio.Event()
    world.provider.answers.append(streaming(TEXT[0], gate, *TEXT[1:]))
    reader, writer = await world.connect()
    writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    await reader.readuntil(b"\r\n\r\n" + TEXT[0])
    gate.set()
    assert await reader.read() == b"".join(TEXT[1:])
    writer.close()


@pytest.mark.parametrize(
    ("head", "opening"),
    [(b"Transfer-Encoding: chunked", b"2\r\nab\r\n"), (b"Connection: close", b"ab")],
    ids=["bad chunk", "reset"],
)
async def test_a_malformed_chunk_or_a_reset_cuts_the_client_too(world, head, opening):
    gate = asyncio.Event()

    async def answer(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (head, opening))
        await gate.wait()
        if b"chunked" in head:
            request.transport.write(b"ZZ\r\nbad\r\n")
        else:
            request.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            request.transport.abort()
        await asyncio.Event().wait()

    world.provider.answers.append(answer)
    async with world.post() as response:
        assert await response.content.readexactly(2) == b"ab"
        gate.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_odd_bytes_in_a_reply_header_pass_unchanged(world):
    async def answer(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nX-Odd: caf\xe9\x01!\r\nContent-Length: 2\r\n\r\nok")
        await asyncio.Event().wait()

    response = (await world.send(answer=answer)).response
    assert (response.status, response.raw_headers[0]) == (200, (b"X-Odd", b"caf\xe9\x01!"))
