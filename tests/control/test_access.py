"""Who may talk to the proxy."""

import base64
import json

import pytest
from aiohttp import web

from tests.support.world import COMMAND, JSON, run_command

TOKEN = "AGENTHINT_CONTROL_TOKEN"


async def status_of(request):
    async with request as response:
        return response.status


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


async def test_a_web_page_cannot_drive_the_proxy(world):
    def event(headers):
        return status_of(
            world.post({"event": "session_start", "session_id": "s"}, "/agenthint/events", headers)
        )

    assert await event({"Content-Type": "text/plain"}) == await event({}) == 415
    for origin in ("https://evil.example", f"{world.url}.evil.example", "http://127.0.0.1:1", "null"):
        assert await event(JSON | {"Origin": origin}) == 403
    assert await event({"Content-Type": "application/json; charset=utf-8", "Origin": world.url}) == 200
    async with world.http.get(f"{world.url}/agenthint") as response:
        assert "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:8787", 200),
        ("[::1]:8787", 200),
        ("localhost", 200),
        ("agenthint_proxy:8787", 200),
        ("Proxy.Corp.Example:8787", 200),
        ("localhost.", 200),
        ("proxy.localhost:8787", 200),
        ("host.docker.internal:8787", 200),
        ("host.containers.internal", 200),
        ("gpu.home.arpa", 200),
        ("proxy.agents.svc:8787", 200),
        ("proxy.agents.svc.cluster.local", 200),
        ("proxy-0.proxy.agents.svc.cluster.local.:8787", 200),
        ("proxy.dev", 403),
        ("ai.", 403),
        ("printer.local", 403),
        ("evil.example", 403),
        ("evil.notinternal", 403),
        ("127.0.0.1.evil.example", 403),
        ("localhost.evil.example", 403),
        ("proxy.internal.evil.example", 403),
        ("proxy.agents.svc.evil.example", 403),
        ("proxy.agents.svc.cluster.local.evil.example", 403),
        ("127.0.0.1@evil.example", 403),
    ],
)
async def test_the_host_must_be_an_address_a_private_name_or_allowed(start, host, status):
    world = await start(allowedHosts=["proxy.corp.example"])
    for path in ("/agenthint", "/agenthint/healthz", "/v1/models"):
        assert await status_of(world.http.get(world.url + path, headers={"Host": host})) == status


@pytest.mark.parametrize(
    ("token", "peer"), [("right", "127.0.0.1"), ("right", "192.0.2.7"), ("", "192.0.2.7")]
)
async def test_all_but_healthz_needs_the_token_once_it_is_set_or_from_afar(start, monkeypatch, token, peer):
    monkeypatch.setenv(TOKEN, token)
    monkeypatch.setattr(web.BaseRequest, "remote", peer)
    world = await start()

    def get(path, authorization="none"):
        return status_of(world.http.get(world.url + path, headers={"Authorization": authorization}))

    assert [await get(path) for path in ("/agenthint/healthz", "/v1/models")] == [200, 200]
    for path in (
        "/agenthint",
        "/agenthint/ui",
        "/agenthint/metrics",
        "/agenthint/events",
        "/agenthint/healthz/x",
    ):
        assert [
            await get(path, wrong) for wrong in ("none", "Bearer", "Bearer wrong", "Bearer é", "Basic !")
        ] == [401] * 5
    for right in (f"Bearer {token}", basic(token)):
        assert await get("/agenthint", right) == (200 if token else 401)


@pytest.mark.parametrize("header", ["Forwarded", "x-forwarded-for", "X-Real-IP", "X-Forwarded-Proto"])
async def test_a_forwarded_request_is_not_a_loopback_peers(world, header):
    paths = ("/agenthint", "/agenthint/healthz", "/v1/models")
    statuses = [
        await status_of(world.http.get(world.url + path, headers={header: "127.0.0.1"})) for path in paths
    ]
    assert statuses == [401, 200, 200]


async def test_a_token_that_was_meant_for_us_never_reaches_the_upstream(start, monkeypatch):
    monkeypatch.setenv(TOKEN, "right")
    world = await start()
    icon = world.http.get(f"{world.url}/favicon.ico", headers={"Authorization": basic("right")})
    assert (await status_of(icon), world.provider.received) == (403, [])
    event = world.http.post(f"{world.url}/api/v1/agenthint/events", headers={"Authorization": "Bearer right"})
    assert (await status_of(event), world.provider.received) == (403, [])
    for key in (basic("other"), "Bearer right"):
        assert (await world.send(headers={"Authorization": key})).headers["Authorization"] == key


@pytest.mark.parametrize("token", ["right", "r\u00efght \u2713\n"])
async def test_our_commands_send_the_token_and_say_when_it_is_missing(serve, token):
    world = await serve(env={TOKEN: token})
    for command in (["event", "session_start", "--session", "s"], ["status"]):
        assert (await run_command(*command, "--url", world.url, env={TOKEN: token})).returncode == 0
        refused = await run_command(*command, "--url", world.url)
        assert (refused.returncode, TOKEN in refused.stderr) == (1, True)
    assert (await run_command("status", "--check", "--url", world.url)).returncode == 0


async def test_the_command_of_a_run_can_use_the_token(provider):
    event = [*COMMAND, "event", "session_start", "--session", "s"]
    done = await run_command("run", "--upstream", provider.url, "--", *event, env={TOKEN: "right"})
    assert json.loads(done.stdout)["session_id"] == "s"


async def test_the_demos_approval_is_heard_when_a_token_is_set():
    assert "4 user_waiting" in (await run_command("demo", "--agents", "0", env={TOKEN: "right"})).stdout


async def test_an_upstream_or_a_session_may_be_called_agenthint(start, provider):
    world = await start(upstreams={"agenthint": {"url": provider.url}})
    for prefix in ("/u/agenthint", "/s/agenthint", "/u/agenthint/s/agenthint"):
        assert (await world.send(path=f"{prefix}/v1/chat/completions")).hint
