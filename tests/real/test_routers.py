"""Given the proxy's header, the real vllm-router and sglang-router keep each conversation on one backend."""

import random

import aiohttp
import pytest

from benchmarks.mock_cluster import ask, start, start_router
from benchmarks.processes import PROXY, is_isolated, peer

BACKENDS = {"a", "b"}
CONVERSATIONS = 20
TURNS = 4

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="needs a network namespace that has only loopback"),
    pytest.mark.parametrize(
        ("command", "policy", "preset"),
        [
            ("vllm-router", "consistent_hash", "vllm-router"),
            ("vllm-router", "sticky_least_loaded", "vllm-router"),
            ("vllm-router", "round_robin --session-affinity hard", "vllm-router"),
            ("sglang-router launch", "manual", "sglang"),
        ],
    ),
]


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        yield session


@pytest.fixture
async def router(command, policy, preset, stack, http):
    if not peer(program := command.split()[0]):
        pytest.skip(f"{program} is not installed; run .ci/install-peers")
    return await start_router(stack, http, command, policy, BACKENDS)


async def backends_per_conversation(http, url):
    """Hold interleaved conversations that carry no id, and return the backends that served each."""
    histories = [[{"role": "system", "content": "You are a coding agent."}] for _ in range(CONVERSATIONS)]
    served_by = [set() for _ in histories]
    # Shuffled, because in a fixed order plain round robin would keep every conversation in place.
    order = [*range(CONVERSATIONS)] * TURNS
    random.Random(0).shuffle(order)
    for step, number in enumerate(order):
        history = histories[number]
        history.append({"role": "user", "content": f"Do step {step} of task {number}."})
        name = await ask(http, url, history)
        history.append({"role": "assistant", "content": name})
        served_by[number].add(name)
    return served_by


async def test_behind_the_proxy_each_conversation_stays_on_one_backend(router, preset, stack, http):
    proxy = await start(stack, *PROXY, "serve", "--upstream", f"{router}/v1", "--router", preset)

    served_by = await backends_per_conversation(http, proxy)

    assert [len(names) for names in served_by] == [1] * CONVERSATIONS
    assert set.union(*served_by) == BACKENDS


async def test_without_the_header_conversations_move_or_share_one_backend(router, stack, http):
    """A router scatters calls that have no key, or sends them all to the same backend."""
    proxy = await start(stack, *PROXY, "serve", "--upstream", f"{router}/v1")

    served_by = await backends_per_conversation(http, proxy)

    assert BACKENDS in served_by or set.union(*served_by) != BACKENDS
