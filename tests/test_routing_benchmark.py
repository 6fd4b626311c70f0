"""The routing benchmark is fair to each row, and its figures mean what their headings say."""

import asyncio

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.routing import HEADINGS, figures
from benchmarks.routing_agents import Call, script
from benchmarks.routing_stack import decisions, rendering

METRICS = """\
# TYPE vllm_router_prefix_routing_decisions_total counter
vllm_router_prefix_routing_decisions_total{policy="cache_aware",stage="regular",outcome="prefix_hit"} 23
vllm_router_prefix_routing_decisions_total{policy="cache_aware",stage="regular",outcome="missing_tokens"} 1
vllm_router_other_total{outcome="prefix_miss"} 5
"""


async def serve(stack, *routes):
    app = web.Application()
    app.add_routes(routes)
    server = await stack.enter_async_context(TestServer(app))
    return await stack.enter_async_context(aiohttp.ClientSession()), server.port


def test_an_agent_depends_on_its_seed_and_package_alone():
    steps = list(script("billing", 1, 4))
    assert steps == list(script("billing", 1, 9))[:4]
    assert steps != list(script("billing", 2, 4))
    assert [pause for pause, _ in steps] != [pause for pause, _ in script("search", 1, 4)]


def test_figures_of_a_conversation_that_moves_to_a_cold_server():
    calls = [
        Call("a", cached=0, computed=1000, prefill_s=1, decode_s=1, first_token_s=1),
        Call("a", cached=1008, computed=192, prefill_s=1, decode_s=1, first_token_s=2),
        Call("b", cached=600, computed=800, prefill_s=4, decode_s=1, first_token_s=6),
    ]
    row = dict(zip(HEADINGS[2:-1], figures([calls]), strict=True))
    assert row.pop("First token, p50 / p90").startswith("2.00 / ")
    assert row == {
        "Prompt, mean / longest": "1,200 / 1,400",
        "Computed": "1,992",
        "Recomputed": "600",
        "Moves": "1",
        "Last third, p50": "6.00 s",
        "Prefill / waiting, mean": "2.00 / 1.00 s",
        "Calls per server": "2 / 1",
        "Busy per server": "4 s / 5 s",
    }


async def test_rendering_gives_the_engines_tokens_and_asks_once_for_each_message(stack):
    asked = []

    async def tokenize(request):
        asked.append(text := (await request.json())["content"])
        return web.json_response({"tokens": list(text.encode())})

    http, port = await serve(stack, web.post("/tokenize", tokenize))
    url = await stack.enter_async_context(rendering(http, f"http://127.0.0.1:{port}"))
    for texts in (["ab"], ["ab", "c"]):
        body = {"messages": [{"role": "user", "content": text} for text in texts]}
        async with http.post(f"{url}/v1/chat/completions/render", json=body) as response:
            assert await response.json() == {"token_ids": list("".join(texts).encode())}
    assert asked == ["ab", "c"]


async def test_rendering_does_not_hold_back_a_first_token(stack):
    async def complete(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(await request.read())
        await first_token_seen.wait()
        return response

    first_token_seen = asyncio.Event()
    http, port = await serve(stack, web.post("/v1/chat/completions", complete))
    url = await stack.enter_async_context(rendering(http, f"http://127.0.0.1:{port}"))
    async with asyncio.timeout(30), http.post(f"{url}/v1/chat/completions", data=b"first\n") as response:
        assert await response.content.readline() == b"first\n"
        first_token_seen.set()
        assert await response.read() == b""


async def test_the_routers_reasons_are_read_from_its_metrics(stack):
    async def metrics(request):
        return web.Response(text=METRICS)

    http, port = await serve(stack, web.get("/metrics", metrics))
    assert await decisions(http, port) == {"prefix_hit": 23, "missing_tokens": 1}
