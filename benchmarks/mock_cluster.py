"""A real router in front of mock model servers, each of which answers with its own name."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.processes import free_port, peer, server


def backend(name):
    """A model server that answers every call with its own name."""

    async def complete(request):
        choice = {"index": 0, "message": {"role": "assistant", "content": name}, "finish_reason": "stop"}
        return web.json_response({"object": "chat.completion", "model": "mock", "choices": [choice]})

    async def describe(request):
        return web.json_response({"model_path": "mock", "served_model_name": "mock"})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/{health_or_info:.*}", describe)
    return app


async def start(stack, *argv):
    """Run a server until `stack` is closed, and return its URL."""
    port = free_port()
    # In a thread, because a router may not listen until the backends on this loop have answered it.
    await asyncio.to_thread(stack.enter_context, server([*argv, "--port", port], port))
    return f"http://127.0.0.1:{port}"


async def start_router(stack, http, command, policy, names):
    program, *subcommand = command.split()
    backends = [await stack.enter_async_context(TestServer(backend(name))) for name in names]
    url = await start(
        stack,
        *(peer(program), *subcommand, "--host", "127.0.0.1", "--policy", *policy.split()),
        *("--worker-urls", *(f"http://127.0.0.1:{each.port}" for each in backends)),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()),
    )
    await until_every_backend_has_joined(http, url, len(names))
    return url


async def until_every_backend_has_joined(http, url, count):
    """A router can listen before it knows all its backends."""
    async with asyncio.timeout(60):
        while True:
            async with http.get(f"{url}/readiness", raise_for_status=False) as reply:
                if reply.ok and (await reply.json())["healthy_workers"] == count:
                    return
            await asyncio.sleep(0.02)


async def ask(http, url, messages):
    async with http.post(f"{url}/v1/chat/completions", json={"model": "mock", "messages": messages}) as reply:
        return (await reply.json())["choices"][0]["message"]["content"]
