"""Runs a few hundred short rollouts through an embedded proxy, and reads their calls into a table.

python examples/rollouts.py http://localhost:8000/v1 my-model > calls.csv
"""

import asyncio
import csv
import os
import sys

from openai import AsyncOpenAI

import agenthint_proxy

ROLLOUTS, AT_ONCE = 200, 16
STEPS = ("Is {number} a prime number?", "Check that answer.", "Reply with only yes or no.")


async def rollout(proxy, client, model, number):
    session_id, messages = f"rollout-{number}", []
    # Declared, because rollouts that start from one prompt cannot be told apart by their traffic.
    client = client.with_options(base_url=proxy.base_url_for(session_id=session_id))
    for step in STEPS:
        messages.append({"role": "user", "content": step.format(number=1000 + number)})
        reply = await client.chat.completions.create(model=model, messages=messages, max_tokens=64)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    proxy.event("session_end", session_id=session_id)


async def main(upstream, model):
    async with (
        agenthint_proxy.start(upstream=upstream, attended=False) as proxy,
        AsyncOpenAI(base_url=proxy.base_url, api_key=os.getenv("OPENAI_API_KEY", "none")) as client,
    ):
        numbers = iter(range(ROLLOUTS))

        async def worker():
            for number in numbers:
                await rollout(proxy, client, model, number)

        await asyncio.gather(*(worker() for _ in range(AT_ONCE)))

        columns = ["session_id", "call_index", "outcome", "latency_ms", "input", "cached", "cause"]
        table = csv.DictWriter(sys.stdout, columns, extrasaction="ignore")
        table.writeheader()
        table.writerows(call | (call["tokens"] or {}) | (call["cache"] or {}) for call in proxy.calls())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
