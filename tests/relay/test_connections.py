"""Connections that say nothing are closed, and the process's files are not left to them."""

import asyncio
import errno
import resource
import socket

import pytest
from yarl import URL

from agenthint_proxy.net import outbound
from tests.support.provider import streaming
from tests.support.raw_http import read_request

HEALTH = b"GET /agenthint/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


async def ask(reader, writer, request=HEALTH):
    writer.write(request)
    assert b" 200 " in await reader.readuntil(b"}")


async def is_closed(reader, writer):
    async with asyncio.timeout(10):
        rest = await reader.read()
    writer.close()
    return rest == b""


@pytest.mark.parametrize("served", [False, True])
async def test_half_a_head_is_closed(start, served):
    reader, writer = await (await start(limits={"uploadIdleMs": 50})).connect()
    if served:
        await ask(reader, writer)
    writer.write(HEALTH[:30])
    assert await is_closed(reader, writer)


async def test_a_connection_that_never_sends_is_closed_and_an_idle_one_lasts_longer(start):
    world = await start(limits={"uploadIdleMs": 200})
    idle = await world.connect()
    await ask(*idle)
    assert await is_closed(*await world.connect())
    await ask(*idle)
    idle[1].close()


async def test_an_idle_connection_is_closed_but_never_under_a_request(start):
    world, gate = await start(limits={"clientKeepAliveMs": 200}), asyncio.Event()
    world.provider.answers.append(streaming(gate, b"late"))
    beginning, idle = await world.connect(), await world.connect()
    async with world.post() as waiting_for_the_model:
        await ask(*beginning)
        beginning[1].write(HEALTH[:30])
        await ask(*idle)
        assert await is_closed(*idle)
        await ask(*beginning, HEALTH[30:])
        gate.set()
        assert await waiting_for_the_model.read() == b"late"
    beginning[1].close()


async def test_more_silent_connections_than_files_do_not_fail_a_call(serve, stack):
    world = await serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    gate, url = asyncio.Event(), URL(world.url)
    world.provider.answers.append(streaming(gate, b"late"))
    async with world.post() as open_call:
        for _ in range(300):
            stack.enter_context(socket.create_connection((url.host, url.port)))
        assert (await world.send()).response.status == 200
        gate.set()
        assert await open_call.read() == b"late"
    assert "limit of 256 open files" in world.output()


async def test_running_out_of_files_is_named_as_such(start, monkeypatch):
    def no_file(_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(outbound, "socket_with_keepalive", no_file)
    async with (await start()).post() as response:
        error = (await response.json())["error"]
    assert (response.status, error["code"], "docker" in error["message"]) == (503, "out_of_files", False)


@pytest.mark.parametrize(("server", "connections"), [(b"llama.cpp", 2), (b"uvicorn", 1)])
async def test_a_connection_that_llama_cpp_is_about_to_close_is_not_used_again(
    start, listen, server, connections
):
    opened = []

    async def streams(reader, writer):
        opened.append(writer)
        while await read_request(reader):
            writer.write(
                b"HTTP/1.1 200 OK\r\nServer: %b\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" % server
            )

    world = await start(f"http://127.0.0.1:{await listen(streams)}/v1")
    for _ in range(2):
        async with world.post() as response:
            assert (response.status, await response.read()) == (200, b"")
    assert len(opened) == connections
