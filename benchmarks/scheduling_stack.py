"""The scheduling benchmark's model servers, and the three ways in which agents reach them."""

import asyncio
import itertools
import json
import tempfile
from typing import NamedTuple

from agenthint_proxy.demo.engine import Hardware
from agenthint_proxy.demo.server import Server
from benchmarks.mock_cluster import until_every_backend_has_joined
from benchmarks.processes import PROXY, ROOT, free_port, server
from benchmarks.routing_agents import MODEL
from benchmarks.routing_stack import engine_command, proxy_command, router_command, start

DYNAMO = ROOT / ".peers/dynamo/bin/python"
BLOCK_TOKENS = 16
WORKER_PORTS = itertools.count(9100)  # it takes none above 32,767, and the network namespace is ours alone
LLAMA_LAYERS = 2
LLAMA_BYTES_PER_TOKEN = LLAMA_LAYERS * 2 * 192 * 2  # a key and a value, of 192 half floats each
THIS_TREE = ["env", f"PYTHONPATH={ROOT}"]


def models():
    """The weights and the tokenizer. Only the first call needs the network."""
    from benchmarks.routing_model import ensure_model, ensure_tokenizer  # the tests run without its libraries

    return ensure_model(LLAMA_LAYERS), ensure_tokenizer()


# Servers. Each returns its URL, and runs until `stack` closes.


async def simulated(stack, http, cache_tokens):
    """The server of `agenthint-proxy demo`."""
    url = await stack.enter_async_context(Server(Hardware(cache_tokens)).serving())
    return url.removesuffix("/v1")


async def llama(stack, http, cache_tokens):
    cache_mib = round(cache_tokens * LLAMA_BYTES_PER_TOKEN / 2**20)
    return await start(stack, http, engine_command(models()[0], MODEL, cache_mib))


async def mocker(stack, http, cache_tokens):
    """NVIDIA Dynamo's simulation of vLLM, behind Dynamo's own frontend."""
    worker_port, port = next(WORKER_PORTS), free_port()
    transports = ["--discovery-backend", "file", "--request-plane", "tcp", "--event-plane", "zmq"]
    worker = [
        *(DYNAMO, "-m", "dynamo.mocker", *transports, "--model-path", models()[1], "--model-name", MODEL),
        *("--num-gpu-blocks-override", cache_tokens // BLOCK_TOKENS, "--block-size", BLOCK_TOKENS),
    ]
    frontend = [DYNAMO, "-m", "dynamo.frontend", *transports, "--http-host", "127.0.0.1", "--http-port", port]
    env = {
        "DYN_FILE_KV": stack.enter_context(tempfile.TemporaryDirectory()),
        "DYN_TCP_RPC_HOST": "127.0.0.1",
        "DYN_IGNORE_OPENAI_FE_UNSUPPORTED_FIELDS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    stack.enter_context(server(worker, worker_port, env | {"DYN_SYSTEM_PORT": str(worker_port)}))
    stack.enter_context(server(frontend, port, env))
    url = f"http://127.0.0.1:{port}"
    async with asyncio.timeout(60):
        while not (await get(http, f"{url}/v1/models"))["data"]:
            await asyncio.sleep(0.1)
    return url


# Arms


class Entrance(NamedTuple):
    url: str
    needs_ids: bool = False
    schedulers: tuple[str, ...] = ()
    """The URLs of the proxies that schedule."""


async def direct(stack, http, servers, cache_tokens):
    """Nothing is held. In a fleet each agent still keeps to one server."""
    if len(servers) == 1:
        return Entrance(servers[0])
    return Entrance(await router(stack, http, servers), needs_ids=True)


async def program_scheduling(stack, http, servers, cache_tokens):
    settings = {"program_scheduling_enable_key": "auto", "token_capacity_per_dp_rank": cache_tokens}
    options = ["--enable-program-scheduling", "--program-scheduling-config-json", json.dumps(settings)]
    return Entrance(await router(stack, http, servers, *options), needs_ids=True)


async def scheduled(stack, http, servers, cache_tokens):
    """In a fleet, a front proxy names the sessions for the router and for the proxies behind it."""

    async def proxy(command):
        return await start(stack, http, [*THIS_TREE, *command], "/agenthint/healthz")

    # Without /v1, so that the router's questions for /health reach the server's own.
    schedulers = [await proxy([*PROXY, "serve", "--upstream", url, "--schedule"]) for url in servers]
    url = (
        schedulers[0]
        if len(servers) == 1
        else await proxy(proxy_command(await router(stack, http, schedulers)))
    )
    return Entrance(url, schedulers=tuple(schedulers))


async def router(stack, http, servers, *options):
    url = await start(stack, http, [*router_command("sticky_least_loaded", servers, free_port()), *options])
    await until_every_backend_has_joined(http, url, len(servers))
    return url


async def get(http, url):
    async with http.get(url) as response:
        return await response.json()


async def schedule_of(http, proxy):
    (upstream,) = (await get(http, f"{proxy}/agenthint"))["upstreams"]
    return upstream["schedule"]
