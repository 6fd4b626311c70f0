"""Requests on their way out: URLs, headers, encodings and limits."""

import asyncio
import gzip
import json
import resource
import tracemalloc

import pytest
from aiohttp import web
from yarl import URL

from agenthint_proxy.apis.codings import zstd
from tests.support import wire
from tests.support.wire import CODINGS, Result, User, calls
from tests.support.world import until

BODY = json.dumps(wire.request("chat", [User("Hello")])).encode()


async def in_pieces(data, size=10_000):
    for at in range(0, len(data), size):
        yield data[at : at + size]


async def refusal(request):
    async with request as response:
        error = (await response.json())["error"]
        assert set(error) == {"message", "type", "code"}
        return response.status, error["code"]


@pytest.mark.parametrize(
    ("base", "asked", "sent"),
    [
        ("/api/v4", "/v1/chat/completions", "/api/v4/chat/completions"),
        ("/api/v4/", "/chat/completions", "/api/v4/chat/completions"),
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("/", "/openai/chat/completions", "/openai/chat/completions"),
        ("/v1", "/v1beta/chat/completions", "/v1/v1beta/chat/completions"),
    ],
)
async def test_the_upstream_is_what_v1_stands_for(start, provider, base, asked, sent):
    received = await (await start(provider.url + base)).send(path=asked)
    assert (received.target, received.counters) == (sent, (1, 0))


async def test_the_raw_path_and_query_are_kept_and_the_upstreams_query_is_added(start, provider):
    world = await start(f"{provider.url}/v1?api-version=2024%2D1")
    sent = await world.send(path="/v1/a/../b%7Ec//d?x=%2F%3a&y=a+b")
    assert sent.target == "/v1/a/../b%7Ec//d?x=%2F%3a&y=a+b&api-version=2024%2D1"


@pytest.mark.parametrize(
    "path",
    [
        "/v1/../admin",
        "/v1/a/../../admin",
        "/%2e%2e/admin",
        "/v1/..%2Fadmin",
        "/v1//../x",
        "/v1/..;/x",
        "/v1/%252e%252e/x",
        "/v1/a%2Fb/../../x",
    ],
)
async def test_no_path_leads_outside_the_base_path(world, path):
    assert await refusal(world.post(path=path)) == (400, "path_outside_upstream")
    assert not world.provider.received


async def test_a_path_that_looks_like_a_host_stays_a_path(start, provider):
    assert (
        await (await start(provider.url)).send(path="//elsewhere.invalid/x")
    ).target == "//elsewhere.invalid/x"


@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE", "PUT", "PATCH", "OPTIONS"])
async def test_every_method_is_relayed_and_only_model_calls_are_hinted(world, method):
    async with world.http.request(method, f"{world.url}/v1/chat/completions") as response:
        assert (response.status, response.content_length > 0) == (200, True)
    others = [
        await world.send(path=path) for path in ("/v1/embeddings", "/v1/messages/count_tokens", "/agenthints")
    ]
    assert world.provider.received[0].method == method
    assert ([each.hint for each in world.provider.received], others[0].body) == ([None] * 4, BODY)
    assert (await world.get())["skipped"] == 0


async def test_end_to_end_headers_pass_and_none_is_added_but_the_hint(world):
    headers = [
        ("Authorization", "Bearer " + "k" * 20_000),
        ("X-Twice", "1"),
        ("X-Twice", "2"),
        ("X-Name", "Zoë 中"),
    ]
    sent = await world.send(
        headers=[*headers, ("Connection", "x-hop"), ("X-Hop", "1"), ("Proxy-Authorization", "x")]
    )
    ours = ("Host", "Content-Length", "X-Agent-Hint")
    assert [pair for pair in sent.headers.items() if pair[0] not in ours] == headers
    assert sent.headers["Host"] == f"127.0.0.1:{world.provider.port}"


async def test_ids_and_tool_names_outside_ascii_stay_inert_in_headers(start):
    world = await start(router="vllm")
    sent = await world.send(
        answer=calls("中\r\nX-Evil: 1"), path="/s/%E4%B8%AD%0D%0AX:%201/v1/chat/completions"
    )
    assert sent.id == "中\r\nX: 1"
    assert sent.headers["x-session-id"] == sent.response.headers["X-Agent-Session"] == "%E4%B8%AD%0D%0AX:%201"
    head = b"POST /v1/chat/completions HTTP/1.0\r\nX-Agent-Session: caf\xe9\r\n"
    assert b" 200 " in await world.raw(head + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY))
    assert (await world.get())["injected"] == 2


async def test_a_redirect_is_passed_on_and_not_followed(world):
    async def moved(_):
        return web.Response(status=302, headers={"Location": "/v1/elsewhere"})

    sent = await world.send(answer=moved)
    assert (sent.response.status, sent.response.headers["Location"], len(world.provider.received)) == (
        302,
        "/v1/elsewhere",
        1,
    )


@pytest.mark.parametrize("coding", CODINGS)
async def test_a_compressed_request_is_forwarded_as_it_came_and_hinted(world, coding):
    sent = await world.send(packed := CODINGS[coding](BODY), headers={"Content-Encoding": coding})
    assert (sent.body, sent.headers["Content-Encoding"], sent.counters) == (packed, coding, (1, 0))


@pytest.mark.parametrize(
    ("body", "coding", "cause"),
    [
        (b"", None, "unreadable"),
        (b"not json", None, "unreadable"),
        (b'{"messages": 5}', None, "unreadable"),
        (b'{"messages": [7]}', None, "unreadable"),
        (b'{"messages": []}', None, "no_messages"),
        (BODY[:-1], None, "unreadable"),
        (BODY, "gzip", "unreadable"),
        (BODY, "lzma", "unknown_encoding"),
    ],
)
async def test_a_body_that_cannot_be_understood_is_relayed_without_a_hint(world, body, coding, cause):
    sent = await world.send(body, headers={"Content-Encoding": coding} if coding else {})
    status = await world.get()
    assert (sent.body, sent.hint, status["skipped"], status["last_skip"]) == (body, None, 1, cause)


async def test_hostile_bodies_are_relayed_under_a_cap_on_memory_and_cpu_time(serve):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    def holding(content):
        return b'{"messages":[{"role":"user","content":%b}]}' % content

    world = await serve(preexec_fn=cap)
    spaces = b" " * (1 << 24)
    for body, coding, cause in [
        (gzip.compress(spaces) * 128, "gzip", "too_large"),
        (zstd.compress(spaces) * 128, "zstd", "too_large"),
        (gzip.compress(b"") * 500_000, "gzip", "too_large"),
        (holding(b"[" * 1_000_000 + b"]" * 1_000_000), "", "unreadable"),
        (b'{"messages":[%b0]}' % (b"0," * 20_000_000), "", "too_large"),
        (b'{"messages":[%b{}]}' % (b"{}," * 500_000), "", "too_large"),
        (holding(b'"%b"' % (b"a<system-reminder>" * 1_000_000)), "", None),
        (holding(b'"%b"' % (b"summarise [user]: [ " * 1_000_000)), "", None),
        (holding(b"[%b{}]" % (b"{}," * 1_000_000)), "", "too_large"),
    ]:
        sent = await world.send(body, headers={"Content-Encoding": coding} if coding else {})
        assert (sent.body == body, sent.response.status, (await world.get())["last_skip"]) == (
            True,
            200,
            cause,
        )
    assert (await world.get())["faults"] == {}


async def test_a_long_conversation_is_hinted_and_its_body_is_not_kept(world):
    talk = world.talk(history=[User("Look at this")])
    await talk.call(calls(), result="x" * 6_000_000)
    tracemalloc.start()
    try:
        sent = await talk.call()
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/agenthint_proxy/*")])
    finally:
        tracemalloc.stop()
    assert (sent.counters, sum(trace.size for trace in kept.traces) < 100_000) == ((2, 0), True)


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_body_too_large_to_inspect_is_streamed_through(start, chunked):
    world = await start(limits={"maxInspectBytes": 25_000})
    body = json.dumps(wire.request("chat", [User("x" * 300_000)])).encode()
    sent = await world.send(in_pieces(body) if chunked else body)
    assert (sent.body, sent.hint, (await world.get())["last_skip"]) == (body, None, "too_large")
    assert ("Content-Length" in sent.headers) != chunked


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("inspected", [1000, 1 << 20])
async def test_a_body_past_the_limit_gets_413(start, chunked, inspected):
    world = await start(limits={"maxRequestBytes": 50_000, "maxInspectBytes": inspected})
    body = b"x" * 300_000
    assert await refusal(world.post(in_pieces(body) if chunked else body)) == (413, "request_too_large")
    assert not world.provider.received


@pytest.mark.parametrize("size", [100, 1_000_000])
async def test_a_stalled_upload_gets_408(start, size):
    world = await start(limits={"uploadIdleMs": 50, "maxInspectBytes": 1000})
    reader, writer = await world.connect()
    writer.write(
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{" % size
    )
    assert b" 408 " in await reader.readline()
    writer.close()


async def test_a_client_that_leaves_in_mid_upload_ends_the_upstream_request(start):
    world = await start(limits={"maxInspectBytes": 1000})
    _, writer = await world.connect()
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n{")
    await until(lambda: world.proxy.relays.open_requests == 1)
    writer.close()
    await until(lambda: world.proxy.relays.open_requests == 0)
    assert not world.provider.received


async def test_a_header_past_the_limit_gets_400(start):
    async with (await start(limits={"maxHeaderBytes": 1000})).post(headers={"X-Big": "x" * 2000}) as response:
        assert response.status == 400


async def test_lone_surrogates_and_stray_bytes_do_not_cost_a_session_its_hints(world, api):
    talk = world.talk(api=api)
    first = await talk.ask("Half an emoji: \ud83d", calls(), result="cut \udc00 here")
    assert [(await talk.call(calls())).counters for _ in range(8)] == [(n, 0) for n in range(2, 10)]
    talk.history[-1] = Result(talk.history[-1].call_id, "STRAY")
    sent = await world.send(json.dumps(talk.body()).encode().replace(b"STRAY", b"\xff"), path=wire.PATHS[api])
    assert (sent.id, sent.counters) == (first.id, (10, 0))


async def test_expect_100_continue_and_an_h2c_offer_are_served(world):
    reader, writer = await world.connect()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % len(BODY)
    writer.write(head + b"Expect: 100-continue\r\n\r\n")
    assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
    writer.write(
        BODY
        + head
        + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n"
        + BODY
    )
    async with asyncio.timeout(10):
        for _ in range(2):
            await reader.readuntil(b"HTTP/1.1 200")
    writer.close()
    assert [(each.body, "Upgrade" in each.headers) for each in world.provider.received] == [(BODY, False)] * 2


async def test_a_websocket_upgrade_gets_426_so_that_the_client_falls_back(world):
    upgrade = world.http.get(
        f"{world.url}/v1/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"}
    )
    assert await refusal(upgrade) == (426, "websocket_not_supported")
    assert (await world.talk(api="responses").ask("Hello")).counters == (1, 0)


async def test_as_http_proxy_it_serves_the_upstream_and_nothing_else(start, provider):
    world = await start(f"{provider.url}/api/v4")
    async with world.http.post(f"{provider.url}/api/v4/chat/completions?a=1", data=BODY, proxy=world.url):
        assert (provider.received[0].target, provider.received[0].counters) == (
            "/api/v4/chat/completions?a=1",
            (1, 0),
        )
    other = URL(provider.url).with_port(provider.port + 1)
    for line in (f"GET {other}/v1/models", f"CONNECT 127.0.0.1:{provider.port}"):
        reader, writer = await world.connect()
        writer.write(f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        answer = await reader.readuntil(b"}}")
        writer.close()
        assert (b" 403 " in answer, b"OPENAI_BASE_URL" in answer, len(provider.received)) == (True, True, 1)
