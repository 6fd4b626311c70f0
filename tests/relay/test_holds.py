"""The moments that the relay gives the observation, and what it holds back when it is asked to."""

import asyncio

import pytest

from agenthint_proxy.observe.call import CallObservation
from tests.support import raw_http, wire
from tests.support.provider import streaming

pytestmark = pytest.mark.both_loops

EVENTS = wire.events("chat", wire.Said("Hello there."))
BODY = b'{"messages":[{"role":"user","content":"Hello"}]}'
REQUEST = (
    b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
)


class Holding:
    """Makes one of the observation's methods ask for a hold, which lasts until `released` is set."""

    def __init__(self, monkeypatch, name, when=lambda *_: True):
        self.began, self.released, original = asyncio.Event(), asyncio.Event(), getattr(CallObservation, name)

        def asking(observation, *arguments):
            assert original(observation, *arguments) is None
            return self.hold if when(*arguments) else None

        monkeypatch.setattr(CallObservation, name, asking)

    async def hold(self):
        self.began.set()
        await self.released.wait()


@pytest.mark.parametrize(
    ("method", "answer", "withheld"),
    [
        ("reply_started", 429, b"HTTP/1.1 429"),
        ("reply_started", streaming(*EVENTS), b"HTTP/1.1 200"),
        ("take", streaming(*EVENTS), b"\r\n0\r\n\r\n"),
        ("take", wire.Said("Hello there."), b"Hello there."),
        ("failed", streaming(EVENTS[0], "cut"), b"(closed)"),
        ("failed", lambda request: request.transport.abort() or asyncio.Event().wait(), b"HTTP/1.1 502"),
    ],
)
async def test_the_client_waits_for_a_hold(world, monkeypatch, method, answer, withheld):
    async def read():
        while data := await reader.read(65536):
            got.extend(data)
        got.extend(b"(closed)")

    holding = Holding(monkeypatch, method, lambda *told: method != "take" or told[1])
    world.provider.answers.append(answer)
    (reader, writer), got = await world.connect(), bytearray()
    writer.write(REQUEST)
    reading = asyncio.create_task(read())
    await holding.began.wait()
    await world.get()  # the loop turns many times
    assert withheld not in got
    holding.released.set()
    await reading
    assert withheld in got
    writer.close()


async def test_what_comes_during_a_hold_follows_in_order(world, monkeypatch):
    holding = Holding(monkeypatch, "take")
    world.provider.answers.append(streaming(EVENTS[0], holding.began, *EVENTS[1:]))
    call = asyncio.ensure_future(world.post())
    await holding.began.wait()
    await world.get()
    holding.released.set()
    assert await (await call).read() == b"".join(EVENTS)
    assert (await world.last_call())["outcome"] == "complete"


async def test_a_refusal_is_heard_though_writing_the_upload_fails_first(start, listen, monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\n")
        await holding.began.wait()  # which keeps the proxy from reading on
        writer.write(b"no")
        raw_http.reset(writer)

    holding = Holding(monkeypatch, "reply_started")
    world = await start(f"http://127.0.0.1:{await listen(refuse)}/v1", limits={"maxInspectBytes": 1000})
    reader, writer = await world.connect()
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n")
    await holding.began.wait()
    for _ in range(3):
        await world.get()
        writer.write(b"x")
    holding.released.set()
    assert (await reader.readuntil(b"\r\n\r\nno")).startswith(b"HTTP/1.1 413")
    writer.close()


async def test_a_client_may_leave_during_a_hold(world, monkeypatch):
    holding = Holding(monkeypatch, "reply_started")
    world.provider.answers.append(streaming(asyncio.Event()))
    call = asyncio.ensure_future(world.post())
    await holding.began.wait()
    call.cancel()
    assert (await world.last_call())["outcome"] == "abandoned"
