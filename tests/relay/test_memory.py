"""Memory follows what is in flight, and large calls do not crowd out the others."""

import asyncio
import contextlib
import gc
import gzip
import json
import tracemalloc

import psutil
import pytest
from aiohttp import web

from agenthint_proxy.observe.memory_budget import MemoryBudget, Reservation
from benchmarks.large_shapes import image_request
from benchmarks.processes import free_port
from tests.support import wire
from tests.support.provider import streaming
from tests.support.wire import Said, User
from tests.support.world import JSON, until

MB = 1_000_000
HEAD = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
)


def body_of(size):
    return json.dumps(wire.request("chat", [User("x" * size)])).encode()


async def in_pieces(data):
    for at in range(0, len(data), 50_000):
        yield data[at : at + 50_000]


@contextlib.contextmanager
def traced():
    """Gives a function that says how many bytes the proxy holds. No cycle is collected meanwhile."""
    ours = [tracemalloc.Filter(True, "*/agenthint_proxy/*")]
    gc.disable()
    tracemalloc.start()
    try:
        yield lambda: sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)
    finally:
        tracemalloc.stop()
        gc.enable()


async def announce(world, size, path=b"/v1/chat/completions"):
    """An upload whose head the proxy has taken, and whose body is still to come."""
    reader, writer = await world.connect()
    writer.write(HEAD % (path, size, b"Expect: 100-continue\r\n"))
    await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def hold_up(world, body):
    """An upload that lacks its last byte, and has taken its room."""
    budget = world.proxy.relays._shared.budget  # noqa: SLF001
    before, (reader, writer) = budget.held, await announce(world, len(body))
    writer.write(body[:-1])
    await until(lambda: budget.held - before in (len(body) - 1, len(body)))
    return reader, writer


@pytest.mark.parametrize(
    "body", [body_of(3 * MB), body_of(5 * MB), body_of(5 * MB)[:-1]], ids=["ordinary", "large", "unreadable"]
)
async def test_an_outage_leaves_no_body_behind(start, body):
    world = await start(f"http://127.0.0.1:{free_port()}/v1")
    with traced() as held:
        for _ in range(5):
            async with world.post(body) as response:
                assert response.status == 502
        await until(lambda: held() < MB)


async def test_a_body_is_let_go_once_it_is_sent(world):
    world.provider.answers.append(lambda _: asyncio.Event().wait())
    with traced() as held:
        call = asyncio.ensure_future(world.post(body_of(3 * MB)))
        await world.provider.arrived.wait()
        await until(lambda: held() < MB)
    call.cancel()


@pytest.mark.parametrize("first_bytes", [b"", b'{"messages":[' + b" " * 10_000])
async def test_bodies_that_are_announced_and_not_sent_cost_no_other_call_its_hint(world, first_bytes):
    uploads = [await announce(world, mib << 20) for mib in (64, 48, 4, 4, 4, 4)]
    for _, writer in uploads:
        writer.write(first_bytes)
    for body in (body_of(100), image_request("chat", 6 * MB)):
        assert (await world.send(body)).counters == (1, 0)
    for _, writer in uploads:
        writer.close()


async def test_by_default_uploads_that_are_open_together_are_not_all_held(world):
    uploads = [await hold_up(world, bytes(30 * MB)) for _ in range(3)] + [await announce(world, 30 * MB)]
    assert (await world.get())["last_skip"] == "memory_full"
    assert (await world.send(body_of(2 * MB))).counters == (1, 0)
    for _, writer in uploads:
        writer.close()
    await until(lambda: world.proxy.relays.open_requests == 0)
    assert (await world.send(image_request("chat", 30 * MB))).counters == (1, 0)


def test_of_many_large_uploads_in_step_as_many_are_read_as_have_room():
    budget = MemoryBudget(128 * MB)
    reading = [Reservation(budget) for _ in range(40)]
    for size in range(0, 30 * MB + 1, MB // 4):
        reading = [each for each in reading if each.resize(size, 30 * MB)]
    assert (len(reading), budget.held < 112 * MB) == (3, True)


@pytest.mark.parametrize("chunked", [False, True])
async def test_past_the_limit_on_held_bytes_a_call_is_streamed_through_whole(start, chunked):
    world, body = await start(limits={"maxHeldBytes": 500_000}), body_of(300_000)
    reader, writer = await hold_up(world, body)
    sent = await world.send(in_pieces(body) if chunked else body)
    assert (sent.body, sent.hint, (await world.get())["last_skip"]) == (body, None, "memory_full")
    writer.write(body[-1:])
    assert b" 200 " in await reader.readline()
    writer.close()
    assert world.provider.received[-1].hint
    assert (await world.send(in_pieces(body) if chunked else body)).hint


async def test_large_uploads_leave_room_for_ordinary_calls(start):
    world = await start(limits={"maxHeldBytes": 10 * MB})
    uploads = [await hold_up(world, bytes(5 * MB)), await announce(world, 5 * MB)]
    assert (await world.get())["last_skip"] == "memory_full"
    assert (await world.send(body_of(MB))).hint
    for _, writer in uploads:
        writer.close()


@pytest.mark.parametrize("limit", ["maxHeldBytes", "maxInspectBytes"])
@pytest.mark.parametrize(
    ("prefix", "headers", "expected"),
    [
        ("", {"X-Agent-Session": "mine"}, "mine"),
        ("/s/mine", {}, "mine"),
        ("", {"thread-id": "mine"}, "mine"),
        ("", {"x-claude-code-session-id": "root", "x-claude-code-agent-id": "mine"}, "mine"),
        ("", {}, None),
    ],
)
async def test_a_call_that_is_not_read_keeps_its_place_at_the_router(start, limit, prefix, headers, expected):
    world = await start(router="vllm", limits={limit: 1000})
    sent = await world.send(body_of(2000), path=prefix + wire.PATHS["chat"], headers=headers)
    assert (sent.hint, sent.headers.get("x-session-id")) == (None, expected)


@pytest.mark.parametrize("coding", [None, "gzip"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_large_reply_is_read_before_the_clients_next_request(world, api, stream, coding):
    talk, said = world.talk(api=api, history=[User("Hello")]), Said("x" * 3 * MB)
    reply = b"".join(wire.reply_chunks(api, said, stream))
    headers = {"Content-Encoding": coding} if coding else {}
    first = await talk.call(streaming(gzip.compress(reply) if coding else reply, headers=headers))
    talk.history.append(said)
    second = await talk.ask("More")
    assert (second.id, second.counters) == (first.id, (2, 0))
    assert (await world.last_call())["evidence"] == "reply_returned"


async def test_a_reply_for_which_there_is_no_room_is_relayed_unread(start):
    world = await start(limits={"maxHeldBytes": MB})
    reply = json.dumps(wire.whole_reply("chat", Said("x" * 4 * MB))).encode()

    async def answer(_):
        return web.Response(body=reply)

    world.provider.answers.append(answer)
    async with world.post() as response:
        assert await response.read() == reply
    assert (await world.last_call())["outcome"] == "unread"
    assert (await world.send(body_of(MB - 1000))).hint


async def test_a_long_stream_counts_by_what_is_kept_of_it(start):
    world = await start(limits={"maxHeldBytes": 3 * MB})
    first, word, *rest = wire.events("chat", Said("word word "))
    await world.send(answer=streaming(first, *[(b": " + b"padding " * 200 + b"\n" + word) * 50] * 100, *rest))
    assert (await world.last_call())["outcome"] == "complete"


async def test_large_hook_payloads_take_turns_and_small_ones_do_not_wait(serve):
    def payload(session, size):
        return json.dumps(
            {"hook_event_name": "SessionStart", "session_id": session, "x": "x" * size}
        ).encode()

    world, large = await serve(), [payload(f"large-{number}", 15 * MB) for number in range(8)]
    memory = psutil.Process(world.process.pid).memory_info
    idle = memory().rss
    uploads = [await announce(world, len(each), b"/agenthint/hooks/codex") for each in large]
    for (_, writer), each in zip(uploads, large, strict=True):
        writer.write(each[:-1])
    for _ in range(100):  # meanwhile the proxy takes all that it will of the large ones
        async with world.post(payload("small", 10), "/agenthint/hooks/codex", JSON) as response:
            assert response.status == 200
    assert memory().rss - idle < 80 * MB
    for _, writer in uploads:
        writer.write(b"}")
    for reader, writer in uploads:
        assert b" 200 " in await reader.readline()
        writer.close()
    assert len((await world.get())["sessions"]) == 9
