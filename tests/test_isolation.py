"""A fault in any part leaves the call alone, and nothing private is kept."""

import asyncio
import os
import signal
import subprocess
import sys

import aiohttp
import pytest

from benchmarks.processes import free_port
from tests.support import wire
from tests.support.provider import Provider, streaming
from tests.support.wire import Said, Tool, User
from tests.support.world import JSON, World, until

EVENTS = wire.events("chat", Said("Hello there."))
CANARY = "canary7f3a"


@pytest.mark.parametrize(
    ("stage", "target"),
    [
        ("request_reading", "apis.prompts.PromptReader._prompt"),
        ("request_reading", "agents.declarations.read_declarations"),
        ("reply_reading", "apis.replies.ReplyReader.__init__"),
        ("reply_reading", "apis.replies.ReplyReader.take"),
        ("reply_reading", "apis.replies.ReplyReader.parse"),
        ("reply_reading", "apis.replies.ReplyReader.reply"),
        ("session_lookup", "matching.identity.recognise"),
        ("session_lookup", "sessions.calls.finish"),
        ("hint_building", "hint.encoding.encode"),
        ("cache_explaining", "apis.exact.content"),
        ("cache_explaining", "apis.outlines.Outliner.outline"),
        ("cache_explaining", "cache.inspector.Inspector.details"),
        ("cache_explaining", "cache.openings.Openings.explain"),
        ("store", "store.sqlite.database.dump_session"),
        ("store", "store.sqlite.database.Database.save"),
        ("reporter", "telemetry.state_reporter.payload"),
        ("reporter", "telemetry.delivery._headers"),
    ],
)
async def test_a_fault_is_counted_and_the_call_succeeds(start, monkeypatch, stage, target):
    def broken(*_, **__):
        raise RuntimeError(CANARY)

    reporting = {"enabled": True, "endpoint": f"http://127.0.0.1:{free_port()}", "maxRetries": 0}
    world = await start(faults_expected=True, reporting=reporting)
    monkeypatch.setattr(f"agenthint_proxy.{target}", broken)
    world.provider.answers.append(streaming(*EVENTS))
    async with world.post() as response:
        assert (response.status, await response.read()) == (200, b"".join(EVENTS))
    await until(lambda: world.proxy.log.faults)
    status = await world.get()
    assert (list(status["faults"]), CANARY in str(status)) == ([stage], False)


@pytest.mark.parametrize("trouble", ["closed", "never read"])
async def test_a_log_that_cannot_be_written_is_counted_and_stalls_nothing(provider, http, stack, trouble):
    port = free_port()
    short_queue = "from agenthint_proxy import cli, telemetry; telemetry.logs.QUEUE_LIMIT = 50; cli.main()"
    command = [sys.executable, "-c", f"import agenthint_proxy.telemetry.logs; {short_queue}"]
    argv = [*command, "serve", "--upstream", provider.url, "--port", str(port), "--log-level", "debug"]
    process = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.PIPE))
    stack.callback(process.kill)
    await asyncio.to_thread(process.stderr.readline)
    if trouble == "closed":
        process.stderr.close()
    world = World(f"http://127.0.0.1:{port}", provider, http)
    for _ in range(600):
        assert (await world.send()).response.status == 200
    assert (await world.get())["faults"]["logging"] > 0
    process.terminate()
    assert await asyncio.to_thread(process.wait, 30) == 0


async def test_a_canary_key_query_and_prompt_appear_nowhere(serve, stack, provider, config_file, tmp_path):
    collector = await stack.enter_async_context(Provider().serving())
    collector.default = lambda _: 400
    config = config_file({"reporting": {"enabled": True, "endpoint": f"{collector.url}/?k={CANARY}"}})
    upstream = f"{provider.url}/v1?key={CANARY}".replace("//", f"//me:{CANARY}@")
    world = await serve(
        "--log-level", "debug", "--config", config, upstream=upstream, env={"AGENTHINT_TOKEN": CANARY}
    )
    headers, shown = {"Authorization": f"Bearer {CANARY}", "X-Api-Key": CANARY}, []

    async def show(request):
        async with request as response:
            shown.append(await response.text())

    for api in wire.APIS:
        talk = world.talk(api=api, system=f"Secret {CANARY} rules", headers=headers, stream=True, user=CANARY)
        await talk.ask(
            f"My secret is {CANARY}",
            Said(f"So {CANARY} it is", (Tool(arguments={"k": CANARY}),)),
            result=CANARY,
        )
        await talk.call(streaming(f"data: {CANARY}\n\n".encode(), "cut"))
        await talk.call(Said(f"A secret {CANARY} in the reply"))

    async def babble(request):
        request.transport.write(f"{CANARY}\r\n\r\n".encode())
        await asyncio.Event().wait()

    provider.answers.append(babble)
    await show(
        world.post(wire.request("chat", [User(CANARY)]), f"/v1/chat/completions?key={CANARY}", headers)
    )
    await world.send(CANARY.encode(), headers=headers)
    await show(world.post(path=f"/v1/../x?key={CANARY}", headers=headers))
    for body in ({"event": CANARY}, {"event": "turn_end", CANARY: 1}, CANARY.encode()):
        await show(world.post(body, "/agenthint/events", JSON))
    await show(
        world.post(
            {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": CANARY},
            "/agenthint/hooks/codex",
            JSON,
        )
    )
    shown.append(
        (await world.raw(f"GET /?key={CANARY} HTTP/1.1\r\nAuthorization {CANARY}\r\n\r\n".encode())).decode()
    )
    sessions = [f"/sessions/{each['session_id']}" for each in (await world.get())["sessions"]]
    for path in ("", "/metrics", "/ui", *sessions):
        await show(world.http.get(f"{world.url}/agenthint{path}"))
    world.process.terminate()
    assert await world.exit_code() == 0

    stored = [path.read_bytes() for path in (tmp_path / "state").iterdir()]
    hints = [str(each.hint) for each in provider.received]
    everything = [*shown, world.output(), *hints, *(each.body for each in collector.received), *stored]
    assert all((stored, collector.received, '"call"' in world.output()))
    assert [text for text in map(str, everything) if CANARY in text] == []


async def open_stream(world, gate):
    world.provider.answers.append(streaming(EVENTS[0], gate, *EVENTS[1:]))
    response = await world.post()
    await response.content.readexactly(len(EVENTS[0]))
    return response


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_open_streams_finish_and_exits_0(serve, number):
    world, gate = await serve(), asyncio.Event()
    response = await open_stream(world, gate)
    os.kill(world.process.pid, number)
    await until(lambda: "stopping" in world.output())
    gate.set()
    assert await response.read() == b"".join(EVENTS[1:])
    assert (await world.exit_code(), "Traceback" in world.output()) == (0, False)
    assert (await (await serve()).get())["sessions"][0]["state"] == "pause"


@pytest.mark.parametrize(("grace_ms", "signals", "code"), [(50, 1, 0), (600_000, 2, 143)])
async def test_the_grace_period_or_a_second_signal_cuts_what_is_left(
    serve, config_file, grace_ms, signals, code
):
    world = await serve("--config", config_file({"limits": {"shutdownGraceMs": grace_ms}}))
    response = await open_stream(world, asyncio.Event())
    for _ in range(signals):
        world.process.terminate()
        await until(lambda: "stopping" in world.output())
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    assert await world.exit_code() == code
