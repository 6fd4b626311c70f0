"""The routing benchmark's servers: llama.cpp, vllm-router and the proxy."""

import asyncio
import contextlib
import re

from aiohttp import web

from benchmarks import mock_cluster
from benchmarks.processes import PROXY, peer

CONTEXT = 8192
DECISIONS = re.compile(r'^vllm_router_prefix_routing_decisions_total\{.*outcome="(\w+)".*\} (\d+)', re.M)


def engine_command(model, name, cache_mib):
    return [
        *(peer("llama-server"), "--model", model, "--alias", name, "--threads", 1, "--flash-attn", "on"),
        *("--parallel", 1, "--ctx-size", CONTEXT, "--cache-ram", cache_mib),
        # One batch a prompt, as a last batch of under 64 tokens would get the slow attention kernel.
        *("--batch-size", CONTEXT, "--ubatch-size", CONTEXT),
        # Otherwise the shared system prompt passes for a match, and a conversation is overwritten unsaved.
        *("--slot-prompt-similarity", 0),
    ]


def router_command(policy, engines, metrics_port):
    return [
        *(peer("vllm-router"), "--policy", *policy.split(), "--worker-urls", *engines),
        *("--prometheus-port", metrics_port, "--worker-startup-check-interval", 1),
    ]


def proxy_command(router):
    return [*PROXY, "serve", "--upstream", f"{router}/v1", "--router", "vllm-router"]


async def start(stack, http, command, health="/health"):
    """Run a server until `stack` closes. Returns its URL once it is healthy."""
    url = await mock_cluster.start(stack, *command)
    async with asyncio.timeout(60):
        while True:
            async with http.get(url + health, raise_for_status=False) as response:
                if response.ok:
                    return url
            await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def rendering(http, engine):
    """Yields a URL for the engine that also answers vLLM's `/render`, which llama.cpp lacks.

    `cache_aware` gets a prompt's tokens from there. Without them it picks the least busy server.
    """
    known = {}  # each message is tokenized once, so that rendering costs the policy next to no time

    async def tokens(text):
        if text not in known:
            async with http.post(f"{engine}/tokenize", json={"content": text}) as response:
                known[text] = (await response.json())["tokens"]
        return known[text]

    async def render(request):
        messages = (await request.json())["messages"]
        ids = [token for message in messages for token in await tokens(message["content"])]
        return web.json_response({"token_ids": ids})

    async def forward(request):
        url, body = engine + request.path, await request.read()
        async with http.request(request.method, url, data=body, raise_for_status=False) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for data in answer.content.iter_any():
                await response.write(data)
            return response

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions/render", render), web.route("*", "/{path:.*}", forward)])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def decisions(http, metrics_port):
    """How often `cache_aware` had each reason for its choice, by the router's own count."""
    async with http.get(f"http://127.0.0.1:{metrics_port}/metrics") as response:
        return {reason: int(count) for reason, count in DECISIONS.findall(await response.text())}
