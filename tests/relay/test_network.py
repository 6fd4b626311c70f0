"""Reaching the upstream, and saying why when that fails."""

import asyncio
import contextlib
import socket
import ssl

import psutil
import pytest
from yarl import URL

from agenthint_proxy.net import proxies
from benchmarks.processes import free_port
from tests.support.provider import Provider, streaming

pytestmark = pytest.mark.both_loops


async def failure(world):
    async with world.post() as response:
        error = (await response.json())["error"]
    assert (await world.last_call())["outcome"] == "failed"
    return response.status, error["code"], error["message"]


def dns(monkeypatch, *addresses):
    """Makes them those of models.example. Returns a list, which grows with each lookup."""

    async def look_up(loop, host, *arguments, **options):
        if host != "models.example":
            return await original(loop, host, *arguments, **options)
        lookups.append(host)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", each) for each in addresses]

    kind = type(asyncio.get_running_loop())
    lookups, original = [], kind.getaddrinfo
    monkeypatch.setattr(kind, "getaddrinfo", look_up)
    return lookups


@pytest.fixture
async def secure(stack, tls):
    provider = await stack.enter_async_context(Provider().serving(tls=tls))
    provider.bundle = tls.bundle
    return provider


async def test_a_refused_connection_is_a_502_that_mentions_containers(start):
    status, code, message = await failure(await start(f"http://127.0.0.1:{free_port()}/v1"))
    assert (status, code, "refused" in message, "host.docker.internal" in message) == (
        502,
        "upstream_connect_error",
        True,
        True,
    )


async def test_an_unknown_name_is_a_502_that_names_dns(start, monkeypatch):
    dns(monkeypatch)
    assert (await failure(await start("http://models.example/v1")))[:2] == (502, "upstream_dns_error")


async def test_a_connection_that_does_not_come_up_is_a_504(start, listen):
    port = await listen(lambda reader, _: reader.read())
    world = await start(f"https://127.0.0.1:{port}/v1", limits={"connectTimeoutMs": 50})
    assert (await failure(world))[:2] == (504, "upstream_connect_timeout")


async def test_there_is_no_total_timeout_and_the_idle_timeout_is_optional(start, provider):
    async def steady(request):
        response = await streaming()(request)
        for _ in range(12):
            await asyncio.sleep(0.1)
            await response.write(b".")
        return response

    world = await start(limits={"upstreamIdleMs": 900, "connectTimeoutMs": 900})
    provider.answers += [steady, lambda _: asyncio.Event().wait()]
    async with world.post() as response:
        assert await response.read() == b"." * 12
    assert (await failure(world))[:2] == (504, "upstream_timeout")


async def test_a_reply_that_is_not_http_is_a_502(start, listen):
    async def babble(reader, writer):
        writer.write(b"SSH-2.0\r\n\r\n")
        await reader.read()

    assert (await failure(await start(f"http://127.0.0.1:{await listen(babble)}")))[0] == 502


async def test_a_post_that_may_have_arrived_is_never_sent_twice(world):
    async def drop(request):
        request.transport.abort()
        await asyncio.Event().wait()

    await world.send()
    world.provider.answers.append(drop)
    assert (await failure(world))[:2] == (502, "upstream_disconnected")
    assert len(world.provider.received) == 2


async def test_an_idle_connection_is_given_up_before_a_provider_would_drop_it(world):
    peers = []

    async def answer(request):
        peers.append(request.transport.get_extra_info("peername"))
        return await streaming(b".")(request)

    for pause in (0, 0, 4.2):
        await asyncio.sleep(pause)
        await world.send(answer=answer)
    assert peers[0] == peers[1] != peers[2]


async def test_upstream_connections_have_tcp_keepalive(world):
    await world.send()
    [connection] = [
        c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == world.provider.port
    ]
    with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as upstream:
        assert upstream.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_tls_is_verified_and_ssl_cert_file_adds_a_ca(start, secure, monkeypatch):
    status, code, message = await failure(await start(f"{secure.url}/v1"))
    assert (status, code, "SSL_CERT_FILE" in message) == (502, "upstream_tls_error", True)
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)
    world = await start(f"{secure.url}/v1")
    world.provider = secure
    assert (await world.talk(stream=True).work(1)).counters == (2, 0)


@pytest.mark.parametrize("named_by", ["SSL_CERT_FILE", "the system"])
async def test_trusted_certificates_are_loaded_at_start_and_not_for_each_connection(
    start, secure, monkeypatch, named_by
):
    loads = []

    def load_system_bundle(context):
        loads.append(context)
        if named_by == "the system":
            context.load_verify_locations(secure.bundle)

    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", load_system_bundle)
    if named_by == "SSL_CERT_FILE":
        monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)
    world = await start(f"{secure.url}/v1")
    world.provider, at_start = secure, len(loads)
    assert ((await world.send()).response.status, len(loads)) == (200, at_start)


async def test_a_trusted_certificate_for_another_name_is_refused(start, secure, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)
    world = await start(f"https://localhost:{secure.port}/v1")
    assert (await failure(world))[:2] == (502, "upstream_tls_error")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_http_proxy_is_used(start, provider, secure, monkeypatch, scheme):
    proxy = secure if scheme == "https" else provider
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:word@"))
    world = await start("http://models.example/v1")
    world.provider = proxy
    sent = await world.send()
    assert (sent.target, sent.headers["Proxy-Authorization"]) == (
        "http://models.example/v1/chat/completions",
        "Basic bWU6d29yZA==",
    )


@pytest.mark.parametrize("scheme", ["", "https://"])
async def test_https_proxy_is_tunnelled_through(start, secure, tls, listen, monkeypatch, scheme):
    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 418 Not From The Upstream\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    asked, port = [], await listen(tunnel, tls if scheme else None)
    monkeypatch.setenv("https_proxy", f"{scheme}me:word@127.0.0.1:{port}")
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)
    world = await start("https://models.example/v1")
    world.provider = secure
    sent = await world.send(headers={"Authorization": "Bearer key"})
    assert (sent.counters, sent.response.status, "Proxy-Authorization" in sent.headers) == (
        (1, 0),
        200,
        False,
    )
    assert (asked[0].startswith(b"CONNECT models.example:443 "), b"key" in asked[0]) == (True, False)
    assert b"\r\nProxy-Authorization: Basic bWU6d29yZA==\r\n" in asked[0]
    large = b"x" * 6_000_000
    assert ((await world.send(large)).body == large, len(asked)) == (True, 1)


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (b"HTTP/1.1 407 Who\r\nContent-Length: 6\r\n\r\nsecret", "proxy_refused", "answered 407"),
        (b"SSH-2.0\r\n", "bad_reply", "HTTP(S)_PROXY"),
        (b"", "disconnected", "HTTP(S)_PROXY"),
    ],
)
async def test_a_proxy_that_gives_no_tunnel_is_named(start, listen, monkeypatch, answer, code, words):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)

    monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{await listen(refuse)}")
    status, found, message = await failure(await start("https://models.example/v1"))
    assert (status, found, words in message, "secret" in message) == (502, f"upstream_{code}", True, False)


async def test_the_certificate_of_an_https_proxy_is_verified(start, secure, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", secure.url)
    _, code, message = await failure(await start("http://models.example/v1"))
    assert (code, "HTTP(S)_PROXY" in message, secure.received) == ("upstream_tls_error", True, [])


async def test_an_upstream_that_does_not_speak_tls_is_told_apart(start, provider):
    _, code, message = await failure(await start(f"https://127.0.0.1:{provider.port}/v1"))
    assert (code, "speaks https" in message) == ("upstream_tls_error", True)


@pytest.mark.parametrize("first", ["refuses", "hangs"])
async def test_the_next_address_is_tried_and_a_burst_shares_one_lookup(
    start, provider, stack, monkeypatch, first
):
    dead = stack.enter_context(socket.socket())
    dead.bind(("127.0.0.1", 0))
    if first == "hangs":  # with a full backlog
        dead.listen(0)
        stack.enter_context(socket.create_connection(dead.getsockname()))

    lookups = dns(monkeypatch, dead.getsockname(), ("127.0.0.1", provider.port))
    world = await start("http://models.example/v1")
    replies = await asyncio.gather(*(world.post() for _ in range(4)))
    assert ([each.status for each in replies], len(lookups)) == ([200] * 4, 1)


async def test_an_unreachable_proxy_is_named(start, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert (await failure(await start("http://models.example/v1")))[:2] == (502, "upstream_proxy_unreachable")


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("api.example", True),
        ("gpu.corp.example", False),
        ("192.0.2.7", False),
        ("198.51.100.7", True),
        ("localhost", False),
        ("gpu.lab", False),
        ("gpu.matlab", True),
        ("one.example", False),
        ("two.example", True),
        ("[2001:db8::1]", False),
    ],
)
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_no_proxy_takes_names_wildcards_ports_and_ranges(monkeypatch, variable, host, proxied):
    monkeypatch.setenv(variable, "http://proxy.example:3128")
    monkeypatch.setenv(
        "NO_PROXY", ".corp.example, 192.0.2.0/24 *.LAB one.example:8000,two.example:1 [2001:db8::1]"
    )
    assert bool(proxies.proxy_for(URL(f"http://{host}:8000"))) == proxied


async def test_netrc_is_not_read(start, monkeypatch, tmp_path):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password word")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    assert "Authorization" not in (await (await start()).send()).headers


async def test_credentials_in_the_upstream_url_serve_a_client_that_sends_none(start, provider):
    world = await start(provider.url.replace("//", "//me:word@"))
    assert (await world.send()).headers["Authorization"] == "Basic bWU6d29yZA=="
    assert (await world.send(headers={"Authorization": "Bearer k"})).headers["Authorization"] == "Bearer k"


@pytest.mark.may_skip
async def test_ipv6_on_both_sides(start, stack):
    try:
        provider = await stack.enter_async_context(Provider().serving("::1"))
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    world = await start(provider.url, host="::1")
    world.provider = provider
    assert (world.url.startswith("http://[::1]:"), (await world.send()).counters) == (True, (1, 0))


async def test_an_upstream_that_comes_round_by_a_forwarded_port_is_refused(start, listen):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def forward(reader, writer):
        back_reader, back_writer = await world.connect()
        with contextlib.closing(back_writer):
            await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    world = await start(f"http://127.0.0.1:{await listen(forward)}/v1")
    assert (await failure(world))[:2] == (502, "upstream_loop")
