"""The demo's server, as a real client and the proxy see it."""

import pytest
from openai import AsyncOpenAI
from yarl import URL

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.demo.engine import Hardware
from agenthint_proxy.demo.server import Server
from agenthint_proxy.net.server_metrics import ask_cache_tokens
from tests.support.world import until

HARDWARE = Hardware(cache_tokens=1600, slots=1, step_ms=0.1, ms_per_prompt_token=0)


@pytest.fixture
def server():
    return Server(HARDWARE)


@pytest.fixture
async def client(server):
    async with server.serving() as url, AsyncOpenAI(base_url=url, api_key="none") as client:
        yield client


async def test_the_proxy_can_read_its_size(client):
    assert await ask_cache_tokens(URL(str(client.base_url)), Limits()) == 1600


async def test_a_prompt_is_cached_until_others_have_filled_the_cache(client, http):
    for token, cached in ((1, 0), (1, 800), (2, 0), (3, 0), (1, 0)):
        reply = await http.post(f"{client.base_url}completions", json={"prompt": [token] * 800})
        assert (await reply.json())["usage"]["prompt_tokens_details"]["cached_tokens"] == cached


async def test_a_stream_has_the_scripted_tool_call_and_its_usage(client):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    async with client.chat.completions.stream(
        model="m", messages=messages, max_tokens=5, extra_body={"script": {"tool": "bash"}}
    ) as stream:
        reply = await stream.get_final_completion()
    assert (reply.choices[0].message.tool_calls[0].function.name, reply.usage.completion_tokens) == (
        "bash",
        5,
    )


async def test_calls_whose_clients_have_left_take_no_more_of_it(server, client):
    streams = [
        await client.chat.completions.create(model="m", messages=[], max_tokens=10**9, stream=True)
        for _ in "ab"
    ]
    await until(lambda: server.engine.running and server.engine.queue)
    for stream in reversed(streams):
        await stream.close()
    await until(lambda: not (server.engine.running or server.engine.queue))
