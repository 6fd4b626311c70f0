import pytest
from prometheus_client.parser import text_string_to_metric_families

import agenthint_proxy
from tests.support.wire import Said, Tool, calls
from tests.support.world import JSON


async def status_of(request):
    async with request as response:
        return response.status


async def test_the_status_shows_what_was_sent_and_makes_no_model_request(world):
    assert (await world.get()).items() >= {
        "last": None,
        "sessions": [],
        "injected": 0,
        "prediction_inputs": None,
    }.items()
    sent = await world.talk().work(3)
    status = await world.get()
    assert (
        status.items()
        >= {
            "version": agenthint_proxy.__version__,
            "enabled": True,
            "config_error": None,
            "header": "X-Agent-Hint",
            "injected": 4,
            "skipped": 0,
            "last_skip": None,
            "last": sent.hint,
            "strict_priority": "no trusted control plane configured",
        }.items()
    )
    assert status["config_source"].endswith(".json")
    assert (
        status["sessions"][0].items()
        >= {
            "session_id": sent.id,
            "state": "pause",
            "reason": "human_input",
            "call_index": 4,
            "epoch": 0,
        }.items()
    )
    assert (
        status["prediction_inputs"].items()
        >= {"policy": "p90", "min_samples": 3, "samples": 4, "position": 4}.items()
    )
    assert (await world.get("/healthz"), len(world.provider.received)) == ({"status": "ok"}, 4)


async def test_sessions_and_their_calls_are_bounded_most_recent_first(world):
    for number in range(130):
        await world.event("session_start", session_id=f"s{number}")
    await world.talk(headers={"X-Agent-Session": "s0"}).work(110)
    listed = [each["session_id"] for each in (await world.get())["sessions"]]
    assert (len(listed), listed[:2]) == (100, ["s0", "s129"])
    assert [each["session_id"] for each in (await world.get("?id=s12&limit=2"))["sessions"]] == [
        "s129",
        "s128",
    ]
    assert [call["call_index"] for call in (await world.session("s0"))["calls"]] == list(range(12, 112))


async def test_an_event_finds_its_session_by_id_by_call_id_or_as_the_only_one(world):
    await world.event("turn_end", expect=404)
    first = await world.send(answer=Said(tools=(Tool(id="a"),)))
    assert await world.event("tool_start", name="bash") == {"session_id": first.id, "state": "tool"}
    second = await world.send(answer=Said(tools=(Tool(id="b"), Tool(id="shared"))))
    assert (await world.event("tool_end", call_id="b"))["session_id"] == second.id
    await world.send(answer=Said(tools=(Tool(id="shared"),)))
    await world.event("tool_end", expect=409, call_id="shared")
    await world.event("turn_end", expect=409)
    await world.event("turn_end", expect=404, session_id="nobody")
    assert (await world.event("turn_end", session_id=first.id))["state"] == "pause"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b"[" * 50_000,
        {},
        {"event": "lunch"},
        {"event": "turn_end", "session_id": 7},
        {"event": "turn_end", "sessionId": "s"},
        {"event": "tool_end", "duration_ms": -1},
        b'{"event": "tool_end", "duration_ms": NaN}',
        {"event": "human_wait_start", "kind": "coffee"},
    ],
    ids=range(11),
)
async def test_a_malformed_event_gets_400(world, body):
    await world.send()
    assert await status_of(world.post(body, "/agenthint/events", JSON)) == 400


async def test_wrong_paths_methods_and_sizes_are_refused_and_never_relayed(world):
    assert await status_of(world.http.get(f"{world.url}/agenthint/nothing")) == 404
    assert await status_of(world.http.get(f"{world.url}/agenthint/sessions/nobody")) == 404
    assert await status_of(world.http.get(f"{world.url}/agenthint/events")) == 405
    assert await status_of(world.post(b" " * 300_000, "/agenthint/events", JSON)) == 413
    assert not world.provider.received


async def test_a_browser_lands_on_the_page(world):
    async with world.http.get(f"{world.url}/agenthint", headers={"Accept": "text/html,*/*"}) as response:
        assert (response.url.path, response.content_type) == ("/agenthint/ui", "text/html")
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert "unsafe" not in response.headers["Content-Security-Policy"]


async def test_the_page_serves_its_own_files_and_no_others(world):
    for name, status in (("main.js", 200), ("page.css", 200), ("none.js", 404), ("..%2Fpage.py", 404)):
        async with world.http.get(f"{world.url}/agenthint/ui/{name}") as response:
            assert response.status == status


async def test_metrics_count_calls_with_labels_that_traffic_cannot_choose(world):
    await world.talk(stream=True, headers={"X-Agent-Session": "mine"}).ask(
        "Fix it", calls("mine"), takes_ms=200
    )
    await world.send(b"junk")
    async with world.http.get(f"{world.url}/agenthint/metrics") as response:
        text = await response.text()
    values = {
        (s.name, *s.labels.values()): s.value
        for family in text_string_to_metric_families(text)
        for s in family.samples
    }
    assert (
        values.items()
        >= {
            ("agenthint_calls_total", "chat", "main", "complete"): 1,
            ("agenthint_skips_total", "unreadable"): 1,
            ("agenthint_sessions", "tool"): 1,
            ("agenthint_tokens_total", "input"): 200,
            ("agenthint_cached_tokens_total",): 120,
            ("agenthint_time_to_first_token_seconds_bucket", "0.1"): 0,
            ("agenthint_time_to_first_token_seconds_bucket", "0.25"): 1,
            ("agenthint_reports_total", "failed"): 0,
            ("agenthint_store_ok",): 1,
        }.items()
    )
    assert all(name.startswith("agenthint_") and "mine" not in labels for name, *labels in values)
