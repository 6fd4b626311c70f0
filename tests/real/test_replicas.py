"""Replicas come and go under load, in front of the real vllm-router."""

import asyncio
import contextlib
import itertools
import signal

import aiohttp
import pytest

from benchmarks.mock_cluster import start, start_router
from benchmarks.processes import ROOT, is_isolated, peer
from tests.support.world import JSON, until

pytestmark = [
    pytest.mark.skipif(not is_isolated(), reason="needs a network namespace that has only loopback"),
    pytest.mark.skipif(not (peer("vllm-router") and peer("valkey-server")), reason=".ci/run installs these"),
]
AGENTS = 12
# On a busy machine a healthy server may not be run for 50 ms, and would count as down.
PATIENT = "from agenthint_proxy.store.valkey import link\nlink.PATIENCE_TICKS = 1000"


class Balancer:
    """Round robin over the replicas whose `readyz` answers 200. It tries nothing twice."""

    def __init__(self, http):
        self.http, self.ready, self._turns = http, [], itertools.count()

    def next(self):
        return self.ready[next(self._turns) % len(self.ready)]

    async def watch(self, replica):
        with contextlib.suppress(aiohttp.ClientError):
            while True:
                async with self.http.get(f"{replica.url}/agenthint/readyz", raise_for_status=True):
                    self.ready += [] if replica in self.ready else [replica]
                await asyncio.sleep(0.05)
        self.ready.remove(replica)


class Agent:
    def __init__(self, number):
        self.history = [{"role": "user", "content": f"Do task {number}."}]
        self.places, self.failed_at, self.calls = set(), [], 0

    async def work(self, balancer, stop):
        while not stop.is_set():
            replica, body = balancer.next(), {"model": "mock", "messages": self.history}
            try:
                async with balancer.http.post(
                    f"{replica.url}/v1/chat/completions", json=body, headers=JSON, raise_for_status=True
                ) as reply:
                    message = (await reply.json())["choices"][0]["message"]
            except aiohttp.ClientError:
                self.failed_at.append(replica)
                continue
            self.calls += 1
            self.places.add((reply.headers.get("X-Agent-Session"), message["content"]))
            self.history += [message, {"role": "user", "content": f"Now step {self.calls}."}]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_replacing_every_replica_moves_no_session_and_only_a_kill_fails_calls(
    ending, stack, http, serve, config_file, tmp_path
):
    router = await start_router(stack, http, "vllm-router", "consistent_hash", "abcd")
    valkey = await start(stack, peer("valkey-server"), "--bind", "127.0.0.1", "--save", "")
    config = {"stateUrl": valkey.replace("http", "redis"), "router": "vllm-router"}
    config_path = config_file(config | {"limits": {"drainDelayMs": 1000}})
    (tmp_path / "sitecustomize.py").write_text(PATIENT)
    balancer, agents, stop = Balancer(http), list(map(Agent, range(AGENTS))), asyncio.Event()

    async def add_replica():
        environment = {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
        replica = await serve("--config", config_path, upstream=f"{router}/v1", env=environment)
        stack.callback(asyncio.create_task(balancer.watch(replica)).cancel)
        await until(lambda: replica in balancer.ready)
        return replica

    async def some_more_calls():
        goal = max(agent.calls for agent in agents) + 5
        await until(lambda: min(agent.calls for agent in agents) >= goal)

    old = [await add_replica() for _ in range(2)]
    load = asyncio.gather(*[agent.work(balancer, stop) for agent in agents])
    stack.callback(load.cancel)
    for replica in old:
        await add_replica()
        await some_more_calls()
        replica.process.send_signal(ending)
        await replica.exit_code()
    await some_more_calls()
    stop.set()
    await load

    assert {each for agent in agents for each in agent.failed_at} <= set(
        old if ending == signal.SIGKILL else ()
    )
    assert [len(agent.places) for agent in agents] == [1] * AGENTS
    indexes = {each["session_id"]: each["call_index"] for each in (await balancer.next().get())["sessions"]}
    assert len(indexes) == AGENTS
    for agent in agents:  # a reply that was committed and then lost with its replica counts as a call
        assert 0 <= indexes[min(agent.places)[0]] - agent.calls <= len(agent.failed_at)
