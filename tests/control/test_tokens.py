"""The tokens for one job each."""

import pytest

from tests.control.test_access import basic, status_of
from tests.support.wire import calls
from tests.support.world import JSON

READING = ["", "/sessions/s", "/calls", "/report", "/metrics", "/ui", "/ui/main.js"]
SENDING = {
    "/events": {"event": "session_start", "session_id": "s"},
    "/hooks/claude-code": {"hook_event_name": "SessionStart", "session_id": "s"},
}


def set_tokens(monkeypatch, *jobs):
    for job in jobs:
        monkeypatch.setenv(f"AGENTHINT_{job.upper()}_TOKEN", f"for-{job}")


async def statuses(world, authorization):
    """Those of the requests that send, and of those that read."""
    headers = {"Authorization": authorization}
    sending = [world.post(body, f"/agenthint{path}", JSON | headers) for path, body in SENDING.items()]
    reading = [world.http.get(f"{world.url}/agenthint{path}", headers=headers) for path in READING]
    return [{await status_of(each) for each in requests} for requests in (sending, reading)]


@pytest.mark.parametrize("others", [["control"], []])
async def test_each_token_does_its_own_job_and_no_other(start, monkeypatch, others):
    set_tokens(monkeypatch, "events", "read", *others)
    world = await start()
    for form in ("Bearer {}".format, basic):
        assert await statuses(world, form("for-events")) == [{200}, {403}]
        assert await statuses(world, form("for-read")) == [{403}, {200}]
        assert await statuses(world, form("for-control")) == [{200 if others else 401}] * 2
        assert await statuses(world, form("")) == [{401}] * 2
    for token in ("for-events", "for-read"):
        assert await status_of(world.post(headers={"Authorization": basic(token)})) == 403
    assert world.provider.received == []


async def test_a_job_without_a_token_stays_open_to_this_machine_but_not_to_another_job_s_token(
    start, monkeypatch
):
    set_tokens(monkeypatch, "events")
    world = await start()
    assert await statuses(world, "Bearer for-events") == [{200}, {403}]
    assert await statuses(world, "") == [{401}, {200}]


async def test_the_events_token_is_told_the_same_whatever_sessions_there_are(start, monkeypatch):
    async def answer(**event):
        headers = JSON | {"Authorization": "Bearer for-events"}
        async with world.post({"event": "session_end", **event}, "/agenthint/events", headers) as response:
            return response.status, await response.read()

    set_tokens(monkeypatch, "events")
    world, tool_call = await start(), calls()
    guesses = [{}, {"call_id": "another"}, {"session_id": "another"}]
    in_an_empty_proxy = [await answer(**each) for each in guesses]
    sent = await world.talk().ask("Fix it", tool_call)
    assert [await answer(**each) for each in guesses] == in_an_empty_proxy
    assert (await world.state(sent.id))[0] == "tool"

    for naming in ({"call_id": tool_call.tools[0].id}, {"session_id": sent.id}):
        assert await answer(**naming) == in_an_empty_proxy[1] == (200, b'{"status":"accepted"}')
        assert (await world.state(sent.id))[0] == "finalize"
