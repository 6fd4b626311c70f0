"""An address in a reply leads the client to what the upstream meant."""

import pytest
from aiohttp import web

from tests.support import wire


def moved_to(location):
    async def answer(_):
        return web.Response(status=307, headers={"Location": location})

    return answer


@pytest.mark.parametrize("prefix", ["", "/s/mine"])
@pytest.mark.parametrize(
    ("base", "location", "arrives"),
    [
        ("/api/v4", "/api/v4/eu/chat/completions?a=1", "/api/v4/eu/chat/completions?a=1"),
        ("/api/v4", "../eu/chat/completions", "/api/v4/eu/chat/completions"),
        ("/api/v4", "/api/v4/v1/chat/completions", "/api/v4/v1/chat/completions"),
        ("/openai/v1", "/openai/v1/eu/chat/completions", "/openai/v1/eu/chat/completions"),
        ("", "/v1/eu/chat/completions", "/v1/eu/chat/completions"),
    ],
)
async def test_a_relative_redirect_is_followed_through_the_proxy(
    start, provider, prefix, base, location, arrives
):
    world = await start(provider.url + base)
    provider.answers.append(moved_to(location))
    await world.http.post(
        f"{world.url}{prefix}/v1/chat/completions", json=wire.request("chat", [wire.User("Hi")])
    )
    followed = provider.received[1]
    assert (followed.target, followed.id == "mine") == (arrives, bool(prefix))


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("/api/v4/x?key=secret&page=2", "/v1/x?page=2"),
        ("#top", "/v1/chat/completions#top"),
        ("/api/v40/x", "UPSTREAM/api/v40/x"),
        ("../../login", "UPSTREAM/api/login"),
        ("https://elsewhere.invalid/api/v4/x", "https://elsewhere.invalid/api/v4/x"),
        ("//elsewhere.invalid/api/v4/x", "//elsewhere.invalid/api/v4/x"),
        ("http://[", "http://["),
    ],
)
async def test_what_the_client_is_shown(start, provider, location, shown):
    world = await start(f"{provider.url}/api/v4?key=secret")
    sent = await world.send(answer=moved_to(location))
    assert sent.response.headers["Location"] == shown.replace("UPSTREAM", provider.url)
