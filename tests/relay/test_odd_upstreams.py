"""Upstreams that bend HTTP, answer early or stall, and when their connections are used again."""

import asyncio
import io
import itertools
import json
import socket

import aiohttp
import pytest
from yarl import URL

from agenthint_proxy.relay.pool import Pool
from tests.support import raw_http
from tests.support.raw_http import OK, read_request
from tests.support.world import until

pytestmark = pytest.mark.both_loops

MB = 1_000_000
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TOO_LARGE = b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno"


@pytest.fixture
def behind(start, listen, tls, monkeypatch):
    """A proxy in front of a server that speaks whatever `handle` does."""

    async def start_both(handle, scheme="http", **limits):
        monkeypatch.setenv("SSL_CERT_FILE", tls.bundle)
        port = await listen(handle, tls if scheme == "https" else None)
        return await start(f"{scheme}://127.0.0.1:{port}/v1", limits=limits)

    return start_both


def answering(*replies):
    """Gives each reply in turn, or hangs up at None. `asked` has each connection and request."""
    waiting, numbers = iter(replies), itertools.count()

    async def handle(reader, writer):
        number = next(numbers)
        while request := await read_request(reader):
            handle.asked.append((number, request))
            if (reply := next(waiting)) is None:
                return
            writer.write(reply)

    handle.asked = []
    return handle


def ask(world, method=b"GET", rest=b"\r\n"):
    return raw_http.ask(URL(world.url).port, b"%b /v1/x HTTP/1.1\r\nHost: localhost\r\n%b" % (method, rest))


async def test_interim_replies_reach_the_client_at_once_unless_it_speaks_http_1_0(behind):
    interim = b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"

    async def handle(reader, writer):
        while await read_request(reader):
            writer.write(interim)
            await seen.wait()
            writer.write(OK)

    seen, world = asyncio.Event(), await behind(handle)
    reader, writer = await world.connect()
    writer.write(b"GET /v1/x HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert await asyncio.wait_for(reader.readexactly(len(interim)), 20) == interim
    seen.set()
    assert await reader.readexactly(len(OK)) == OK
    writer.close()
    assert (await world.raw(b"GET /v1/x HTTP/1.0\r\n\r\n")).startswith(b"HTTP/1.0 200")


async def test_the_bytes_of_headers_pass_unchanged_both_ways_and_none_is_added(behind):
    fields = b"content-TYPE: a\r\nX-Odd: caf\xe9 \xe4\xb8\xad\r\nx-odd: \r\nAUTHORIZATION: b\r\n"
    world = await behind(upstream := answering(b"HTTP/1.1 200 Tr\xe8s bien\r\n" + fields + OK[17:]))
    reply = await world.raw(b"GET /v1/x HTTP/1.0\r\n" + fields + b"\r\n")
    assert reply == b"HTTP/1.0 200 Tr\xe8s bien\r\n" + fields + OK[17:]
    assert upstream.asked[0][1].split(b"\r\n", 2)[2] == fields + b"\r\n"


async def test_a_connection_header_cannot_take_the_framing_away(behind):
    world = await behind(upstream := answering(OK.replace(b"OK", b"OK\r\nConnection: content-length")))
    seen = await ask(world, b"POST", b"Connection: content-length\r\nContent-Length: 3\r\n\r\nabc")
    assert (seen.body, seen.is_whole) == (b"ok", True)
    assert upstream.asked[0][1].endswith(b"Content-Length: 3\r\n\r\nabc")


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok",
        b"HTTP/1.1 200\r\nX-Folded: a\r\n b\r\nContent-Length : 2 \r\n\r\nok",
        b"HTTP/1.0 100 Continue\r\nContent-Length: 0\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\nUpgrade: h2\r\nConnection: Upgrade\r\n" + OK[17:],
        CHUNKED + b"2 \r\nok\r\n0\r\n\r\n",
    ],
)
async def test_flaws_that_common_clients_accept_are_put_right(behind, reply):
    seen = await ask(await behind(answering(reply)))
    assert (seen.status, seen.body, seen.is_whole) == (200, b"ok", True)


@pytest.mark.parametrize(
    "head",
    [
        b"200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n",
        b"200 OK\r\nContent-Length: -2\r\n\r\n",
        b"200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n",
        b"200 OK\r\nTransfer-Encoding: chunked, identity\r\n\r\n",
        b"200 OK\r\nTransfer-Encoding: chunked\t\r\n\r\n",
        b"200 OK\r\nX: a\x00b\r\n\r\n",
        b"200 OK\r\nX: a\rb\r\n\r\n",
        b"101 Switching Protocols\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n",
        b"199 Interim\r\nContent-Length: 2\r\n\r\nno" + OK,
        b"099 Low\r\n\r\n",
        b"200 OK\r\n" + b"X: 1\r\n" * 11 + b"\r\n",
        b"200 OK\r\nX: " + b"1" * 1000 + b"\r\n\r\n",
        b"200 OK\r\nX: " + b"1" * 5000,
        b"200 " + b"K" * 5000,
    ],
    ids=lambda head: repr(head[:50]),
)
async def test_a_head_that_is_ambiguous_or_past_a_limit_is_a_502(behind, head):
    seen = await ask(await behind(answering(b"HTTP/1.1 " + head), maxHeaderBytes=1000, maxHeaders=10))
    assert (seen.status, json.loads(seen.body)["error"]["code"]) == (502, "upstream_bad_reply")


@pytest.mark.parametrize("fold", [b"\r\n ", b"\n "])
async def test_framing_never_passes_for_the_body_when_its_header_is_folded(behind, fold):
    reply = CHUNKED.replace(b"chunked", b"chunked" + fold) + b"2\r\nok\r\n0\r\n\r\n"
    seen = await ask(await behind(answering(reply)))
    assert (seen.status, seen.body, seen.is_whole) == (200, b"", False)


@pytest.mark.parametrize("opening", [b"0\r\nX: ", b"1;"], ids=["trailer", "extension"])
async def test_framing_that_never_ends_is_a_cut(behind, opening):
    seen = await ask(await behind(answering(CHUNKED + opening + b"x" * MB)))
    assert (seen.status, seen.body, seen.is_whole) == (200, b"", False)


@pytest.mark.parametrize(
    ("method", "reply", "is_reused"),
    [
        (b"GET", OK, True),
        (b"GET", CHUNKED + b"0\r\nX: 1\r\n\r\n", True),
        (b"GET", b"HTTP/1.1 204 None\r\n\r\n", True),
        (b"GET", b"HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\n", False),
        (b"GET", OK.replace(b"OK", b"OK\r\nConnection: close"), False),
        (b"GET", OK.replace(b"1.1", b"1.0"), False),
        (b"GET", OK + OK.replace(b"ok", b"no"), False),
        (b"GET", OK + b"H", False),
        (b"GET", CHUNKED + b"ZZ\r\n", False),
        (b"HEAD", OK[:-2], False),
    ],
)
async def test_a_connection_is_used_again_only_when_nothing_is_in_doubt(behind, method, reply, is_reused):
    world = await behind(upstream := answering(reply, OK))
    assert (await ask(world, method)).surplus == b""
    assert (await ask(world, b"POST")).body == b"ok"
    assert [number for number, _ in upstream.asked] == [0, 0 if is_reused else 1]


@pytest.mark.parametrize("unasked", [b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", None])
async def test_an_idle_connection_that_speaks_or_closes_is_dropped(behind, unasked):
    async def handle(reader, writer):
        await read_request(reader)
        writer.write(OK)
        if not idle.is_set():
            await idle.wait()
            writer.write(unasked) if unasked else writer.write_eof()
            rest.append(await reader.read())

    idle, rest = asyncio.Event(), []
    world = await behind(handle, upstreamKeepAliveMs=600_000)
    await ask(world)
    idle.set()
    assert (await until(lambda: rest), (await ask(world, b"POST")).body) == ([b""], b"ok")


async def test_a_close_that_the_event_loop_has_yet_to_see_costs_no_post(behind, monkeypatch):
    async def handle(reader, writer):
        sockets.append(writer.get_extra_info("socket"))
        while await read_request(reader):
            writer.write(OK)

    def just_too_late(pool):
        with sockets[0].dup() as first:
            first.shutdown(socket.SHUT_WR)
        return take(pool)

    sockets, take = [], Pool.take
    world = await behind(handle, upstreamKeepAliveMs=600_000)
    await ask(world)
    monkeypatch.setattr(Pool, "take", just_too_late)
    assert ((await ask(world, b"POST")).status, len(sockets)) == (200, 2)


@pytest.mark.parametrize(
    ("method", "status", "times"), [(b"GET", 200, 2), (b"PUT", 200, 2), (b"POST", 502, 1), (b"PATCH", 502, 1)]
)
async def test_only_what_is_harmless_is_repeated_when_a_kept_connection_closes(behind, method, status, times):
    world = await behind(upstream := answering(OK, None, OK))
    await ask(world)
    assert (await ask(world, method, b"Content-Length: 3\r\n\r\nabc")).status == status
    assert [request[-3:] for _, request in upstream.asked[1:]] == [b"abc"] * times


async def test_a_server_that_answers_before_it_is_asked_is_heard(behind):
    async def handle(reader, writer):
        writer.write(TOO_LARGE)
        await reader.read()

    assert (await ask(await behind(handle))).status == 413


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("size", [3 * MB, 30 * MB])
@pytest.mark.parametrize("inspected", [1000, 64 * MB], ids=["streamed", "held"])
async def test_a_reply_that_comes_during_the_upload_is_passed_on(behind, scheme, size, inspected):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(TOO_LARGE)
        await asyncio.Event().wait()

    world = await behind(handle, scheme, maxInspectBytes=inspected)
    async with world.post(b"x" * size) as response:
        assert (response.status, await response.read()) == (413, b"no")
    await until(lambda: world.proxy.relays.open_requests == 0)


async def test_a_refusal_is_heard_though_the_upstream_hangs_up_on_the_upload(behind):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(TOO_LARGE)
        raw_http.reset(writer)

    world = await behind(handle)
    for size in (MB, 3 * MB, 5 * MB, 20 * MB):
        async with world.post(b"x" * size) as response:
            assert (response.status, await response.read()) == (413, b"no")


async def test_a_connection_that_answered_out_of_turn_is_not_used_again(behind):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(CHUNKED)
        await reader.readexactly(999_999)
        writer.write(b"0\r\n\r\n")
        rest.append(await reader.read())

    rest, world = [], await behind(handle, upstreamKeepAliveMs=600_000)
    reader, writer = await world.connect()
    writer.write(b"POST /v1/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n")
    await reader.readuntil(CHUNKED)
    writer.write(b"x" * 999_999)
    assert (await reader.readexactly(5), await until(lambda: rest)) == (b"0\r\n\r\n", [b""])
    writer.close()


async def test_a_connection_with_half_an_upload_on_it_is_not_used_again(behind):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(TOO_LARGE)
        rest.append(await reader.read())

    rest, world = [], await behind(handle, upstreamKeepAliveMs=600_000)
    assert (await ask(world, b"POST", b"Content-Length: 999999\r\n\r\n")).status == 413
    assert await until(lambda: rest) == [b""]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_upstream_that_reads_slowly_slows_the_upload(behind, scheme):
    async def handle(reader, writer):
        await stalled.wait()
        writer.write(OK if (await read_request(reader)).endswith(b"x" * 100 * MB) else TOO_LARGE)

    stalled = asyncio.Event()
    reader, writer = await (await behind(handle, scheme)).connect()
    writer.write(b"POST /v1/files HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (100 * MB))
    for sent in range(100):
        writer.write(b"x" * MB)
        if not (await asyncio.wait([drain := asyncio.create_task(writer.drain())], timeout=0.5))[0]:
            stalled.set()
        await drain
        assert sent < 50 or stalled.is_set()
    assert (await reader.read()).endswith(b"ok")
    writer.close()


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_slow_client_loses_nothing_when_the_upstream_closes_and_is_no_idle_upstream(behind, scheme):
    async def handle(reader, writer):
        await read_request(reader)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(60):
            writer.write(b"x" * MB)
            if not (await asyncio.wait([drain := asyncio.create_task(writer.drain())], timeout=1.5))[0]:
                stalled.set()
            await drain

    stalled, size = asyncio.Event(), 0
    async with (await behind(handle, scheme, upstreamIdleMs=1000)).post(path="/v1/files") as response:
        await stalled.wait()
        async for chunk in response.content.iter_any():
            size += len(chunk)
    assert size == 60 * MB


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_upstream_that_stops_reading_the_upload_is_silent_too(behind, scheme):
    world = await behind(lambda *_: asyncio.Event().wait(), scheme, upstreamIdleMs=200)
    async with world.post(io.BytesIO(b"x" * 30 * MB)) as response:
        assert response.status == 504


async def test_a_slow_upload_is_no_silence_of_the_upstream(behind):
    world = await behind(answering(OK), upstreamIdleMs=100, uploadIdleMs=600)
    assert (await ask(world, b"POST", b"Content-Length: 999999\r\n\r\n")).status == 408


async def test_silence_in_mid_reply_is_a_cut(behind):
    world = await behind(answering(CHUNKED + b"2\r\nok\r\n"), upstreamIdleMs=200)
    async with world.post() as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert (await world.last_call())["outcome"] == "failed"


async def test_an_upload_that_stalls_after_the_reply_has_begun_is_a_cut_and_not_the_upstreams_fault(behind):
    async def handle(reader, writer):
        writer.write(CHUNKED)
        await reader.read()

    world = await behind(handle, uploadIdleMs=300)
    seen = await ask(world, b"POST", b"Content-Length: 999999\r\n\r\n")
    assert (seen.status, seen.is_whole, (await world.get())["relay_errors"]) == (200, False, {})


async def test_an_http_1_0_client_keeps_its_connection_only_after_a_reply_of_known_length(behind):
    world = await behind(answering(OK, CHUNKED + b"2\r\nab\r\n0\r\n\r\n"))
    replies = await world.raw(b"GET /v1/x HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" * 2)
    assert replies == (
        b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nokHTTP/1.0 200 OK\r\n\r\nab"
    )
