"""Runs rollouts as token ids through a scheduling proxy in this process, and reads their calls into pandas.

    pip install pandas
    python examples/rollouts.py http://localhost:8000/v1 my-model [ROLLOUTS]

All of them start at once, with no semaphore: the proxy lets through those that fit in the server's cache.
The server must have /tokenize, as vLLM, SGLang and llama.cpp do.
"""

import asyncio
import os
import random
import sys

import aiohttp
import pandas

import agenthint_proxy

STEPS, SAMPLES_OF_A_TASK = 6, 4


class Model:
    def __init__(self, http, name, upstream):
        self.http, self.name, self.origin = http, name, upstream.rstrip("/").removesuffix("/v1")

    async def post(self, url, **body):
        async with self.http.post(url, json={"model": self.name, **body}) as reply:
            if not reply.ok:
                raise RuntimeError(f"{url} answered {reply.status}: {await reply.text()}")
            return await reply.json()

    async def encode(self, text):
        # llama.cpp reads `content`, and the others `prompt`.
        body = {"prompt": text, "content": text, "add_special_tokens": False}
        return (await self.post(f"{self.origin}/tokenize", **body))["tokens"]

    async def sample(self, base_url, tokens):
        reply = await self.post(
            f"{base_url}/completions", prompt=tokens, max_tokens=16, return_token_ids=True
        )
        choice = reply["choices"][0]
        return choice.get("token_ids") or await self.encode(choice["text"])


def readings(chance, count):
    return "".join(f"Sensor {chance.randrange(100)} reads {chance.randrange(1000)}.\n" for _ in range(count))


async def rollout(proxy, model, number):
    # The id is optional. It is declared so that the table's rows can be joined with the rewards.
    base_url = proxy.base_url_for(session_id=f"rollout-{number}")
    task, environment = random.Random(f"task {number // SAMPLES_OF_A_TASK}"), random.Random(number)
    tokens = await model.encode(f"Find the faulty sensor.\n{readings(task, 60)}")
    for _ in range(STEPS):
        tokens += await model.encode(f"\n{readings(environment, 12)}The faulty sensor is")
        tokens += await model.sample(base_url, tokens)


async def main(upstream, model_name, rollouts=64):
    async with (
        agenthint_proxy.start(upstream, schedule=True, attended=False) as proxy,
        aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {os.getenv('OPENAI_API_KEY', 'none')}"},
            connector=aiohttp.TCPConnector(limit=0),  # held calls must not use up the client's connections
            timeout=aiohttp.ClientTimeout(total=900),  # a call may be held for 240 s
        ) as http,
    ):
        print(f"Watch it at {proxy.url}/agenthint/ui", flush=True)
        model = Model(http, model_name, upstream)
        await asyncio.gather(*(rollout(proxy, model, number) for number in range(int(rollouts))))
        calls = pandas.json_normalize(list(proxy.calls()))
    columns = [
        "session_id",
        "call_index",
        "outcome",
        "held_ms",
        "latency_ms",
        "tokens.input",
        "tokens.cached",
    ]
    print(calls[columns].sort_values("held_ms").to_string(index=False, max_rows=30))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
