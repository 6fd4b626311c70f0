import asyncio
import json
import signal

import pytest
from aiohttp import web

from benchmarks.processes import free_port
from tests.support.provider import Provider, streaming
from tests.support.wire import Said, Tool
from tests.support.world import until


@pytest.fixture
async def collector(stack):
    server = await stack.enter_async_context(Provider().serving())
    server.default = lambda _: 200
    server.reports = lambda: [json.loads(each.body) for each in server.received]
    server.config = {"enabled": True, "endpoint": f"{server.url}/agent-status"}
    return server


async def health(world, **wanted):
    async def reached():
        reporting = (await world.get())["reporting"]
        return reporting.items() >= wanted.items() and reporting

    return await until(reached)


async def test_reporting_is_off_by_default(world):
    await world.send()
    assert (await world.get())["reporting"] == {
        "enabled": False,
        "endpoint": "",
        "queued": 0,
        "sent": 0,
        "failed": 0,
        "dropped": 0,
        "last_error": None,
        "failing": False,
    }


async def test_each_change_is_reported_once_and_in_order_v26(start, collector):
    world = await start(reporting=collector.config, enabled=False, humanInputWaitMs=45_000)
    talk = world.talk(headers={"X-Agent-Session": "s"})
    await talk.ask("Fix it", Said(tools=(Tool(id="a"),)))
    await world.event("tool_start", call_id="a")
    await world.event("human_wait_start", kind="approval")
    world.wait(90_000)
    await world.event("human_wait_end")
    await talk.call()
    await world.event("turn_end")
    await world.event("session_end")
    await health(world, sent=8)
    reports = collector.reports()
    assert [
        (each["agent_status"]["state"], each.get("prediction", {}).get("expected_resume_s"))
        for each in reports
    ] == [
        ("running", None),
        ("tool", None),
        ("pause", 300),
        ("suspend", 210),
        ("tool", None),
        ("running", None),
        ("pause", 45),
        ("finalize", None),
    ]
    assert reports[2] == {
        "session": {"session_id": "s"},
        "agent_status": {
            "state": "pause",
            "state_since_ms": world.clock.now - 90_000,
            "reason": "human_approval",
        },
        "prediction": {"expected_resume_s": 300, "next_action": {"state": "running"}},
    }
    assert collector.received[0].headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(("status", "posts"), [(500, 3), (429, 3), (408, 3), (400, 1), (307, 1)])
async def test_retries_are_bounded_and_redirects_are_not_followed_v28(start, collector, status, posts):
    async def answer(_):
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    collector.default = lambda _: answer
    world = await start(reporting=collector.config)
    await world.event("session_start", session_id="s")
    assert (await health(world, failed=1, sent=0))["last_error"] == f"HTTP {status}"
    assert [each.target for each in collector.received] == ["/agent-status"] * posts


async def test_retry_after_is_honoured(start, collector, monkeypatch):
    async def busy(_):
        return web.Response(status=429, headers={"Retry-After": "7"})

    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(min(seconds, 0.005)))
    collector.answers.append(busy)
    world = await start(reporting=collector.config)
    await world.event("session_start", session_id="s")
    await health(world, sent=1)
    assert 7 in waits


async def test_the_token_is_read_at_each_delivery_and_never_shown(start, collector, monkeypatch):
    world = await start(reporting=collector.config | {"endpoint": f"{collector.url}/?key=secret"})
    for number, variable in enumerate(("UNUSED", "PI_AGENTHINT_TOKEN", "AGENTHINT_TOKEN"), 1):
        monkeypatch.setenv(variable, f"secret-{number}")
        await world.event("session_start", session_id=f"s{number}")
        await health(world, sent=number)
    assert [each.headers.get("Authorization") for each in collector.received] == [
        None,
        "Bearer secret-2",
        "Bearer secret-3",
    ]
    assert "secret" not in str(await world.get())


async def test_a_full_queue_drops_the_oldest(start, collector):
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return web.Response()

    collector.answers.append(slow)
    world = await start(reporting=collector.config | {"queueLimit": 2})
    for number in range(6):
        await world.event("session_start", session_id=f"s{number}")
        await collector.arrived.wait()
    await health(world, queued=2, dropped=3)
    release.set()
    await health(world, sent=3)
    assert [each["session"]["session_id"] for each in collector.reports()] == ["s0", "s4", "s5"]


@pytest.mark.parametrize("trouble", ["hangs", "refuses", "fails"])
async def test_a_broken_collector_leaves_calls_alone_and_the_queue_bounded(
    start, collector, trouble, monkeypatch
):
    monkeypatch.setattr("agenthint_proxy.telemetry.delivery.FLUSH_S", 0.01)
    collector.default = lambda _: 500 if trouble == "fails" else lambda _: asyncio.Event().wait()
    endpoint = f"http://127.0.0.1:{free_port()}" if trouble == "refuses" else collector.url
    world = await start(reporting={"enabled": True, "endpoint": endpoint, "queueLimit": 8, "timeoutMs": 50})
    sent = [await world.send() for _ in range(100)]
    assert all(each.hint and each.response.status == 200 for each in sent)
    await until(lambda: world.proxy.status.reporting()["failed"])
    reporting = await health(world)
    assert (reporting["queued"] <= 8, reporting["dropped"] > 0, bool(reporting["last_error"])) == (
        True,
        True,
        True,
    )


async def test_what_is_queued_is_flushed_at_shutdown(serve, collector, config_file):
    collector.answers.append(503)
    world = await serve("--config", config_file({"reporting": collector.config}))
    await world.send(answer=streaming(b": nothing\n\n"))
    await world.event("session_end")
    world.process.send_signal(signal.SIGTERM)
    assert await world.exit_code() == 0
    assert [each["agent_status"]["state"] for each in collector.reports()] == [
        "running",
        "running",
        "finalize",
    ]


async def test_more_sessions_than_the_queue_holds_are_all_finalized(start, collector):
    world = await start(reporting=collector.config | {"queueLimit": 4})
    for number in range(20):
        await world.event("session_start", session_id=f"s{number}")
        await health(world, sent=number + 1)
    await world.proxy.end_sessions()
    await health(world, sent=40, dropped=0)


async def test_a_reporter_that_cannot_start_says_why(start, monkeypatch):
    monkeypatch.setattr("agenthint_proxy.telemetry.delivery.FLUSH_S", 0.01)
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    world = await start(reporting={"enabled": True, "endpoint": f"https://127.0.0.1:{free_port()}"})
    assert (await world.send()).counters == (1, 0)
    assert "SSL_CERT_FILE" in (await health(world, failing=True))["last_error"]
