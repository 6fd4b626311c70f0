"""The scheduling benchmark's load: batch agents that all start at once, and a person who uses Pi."""

import asyncio
import json
import os
import random
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import QUIET, ROOT
from benchmarks.routing_agents import MODEL, PACKAGES, stream_reply, system_prompt, tool_output

START_EVERY_S = 0.01
PI = ROOT / ".agents/node_modules/.bin/pi"
PERSON_COMES_S, THINK_S, PROMPTS_ALONE = 2, 1, 5


class Load(NamedTuple):
    agents: int
    calls: int = 12
    """Of the average agent. Each makes from half to one and a half times as many."""
    tool_s: float = 0.1
    reply_tokens: int = 4
    task_outputs: int = 4
    """The task quotes so many tool outputs, of about 200 tokens each."""


class Job(NamedTuple):
    """What one batch agent saw."""

    started: float
    ended: float
    prompt_tokens: int
    cached_tokens: int


async def batch(http, url, load, seed, sends_ids):
    return await asyncio.gather(*(job(http, url, load, seed, n, sends_ids) for n in range(load.agents)))


async def job(http, url, load, seed, number, sends_id):
    """Its text and pauses depend on the seed and its number alone, so every arm gets the same."""
    dice, package = random.Random(f"{seed} {number}"), PACKAGES[number % len(PACKAGES)]
    headers = {"X-Agent-Attended": "false"} | ({"x-session-id": f"agent-{number}"} if sends_id else {})
    outputs = [tool_output(dice, package) for _ in range(load.task_outputs)]
    text = "\n".join([f"Repair build {number} of {package}.", *outputs])
    messages, prompt_tokens, cached_tokens = [{"role": "system", "content": system_prompt()}], 0, 0
    await asyncio.sleep(number * START_EVERY_S)
    started = time.monotonic()
    for call in range(round(load.calls * dice.uniform(0.5, 1.5))):
        if call:
            await asyncio.sleep(dice.expovariate(1 / load.tool_s))
            text = tool_output(dice, package)
        messages.append({"role": "user", "content": text})
        reply, _, last = await stream_reply(http, url, messages, load.reply_tokens, headers)
        usage = last["usage"]
        messages.append({"role": "assistant", "content": reply})
        prompt_tokens += usage["prompt_tokens"]
        cached_tokens += (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Job(started, time.monotonic(), prompt_tokens, cached_tokens)


async def start_pi(stack, url, sends_id):
    """Pi as it is published, in a scratch home, taking prompts on its standard input."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    provider = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "dummy",
        "headers": {"x-session-id": "person"} if sends_id else {},
        "models": [{"id": MODEL, "maxTokens": 16}],
    }
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"local": provider}}))
    path = os.pathsep.join([str(ROOT / ".agents/node/bin"), os.environ["PATH"]])
    pi = await asyncio.create_subprocess_exec(
        *(PI, "--mode", "rpc", "--provider", "local", "--model", MODEL),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={"PATH": path, "HOME": str(home), "PI_OFFLINE": "1", **QUIET},
        cwd=home,
        limit=1 << 24,
    )
    stack.push_async_callback(pi.communicate, b"")
    stack.callback(pi.kill)
    tell(pi, type="get_state")
    await hear(pi, "response")
    return pi


def tell(pi, **command):
    pi.stdin.write(json.dumps(command).encode() + b"\n")


async def hear(pi, *kinds):
    async for line in pi.stdout:
        if (event := json.loads(line))["type"] in kinds:
            return event
    raise RuntimeError("Pi has ended")


async def person(pi, batch_work, seed):
    """The seconds from each prompt to its reply's first word: beside the batch work, and after it."""
    dice = random.Random(f"{seed} person")

    async def prompt():
        tell(pi, type="prompt", message=f"What is wrong here?\n{tool_output(dice, 'billing')}")
        asked = time.monotonic()
        if (event := await hear(pi, "message_update", "agent_end"))["type"] == "agent_end":
            raise RuntimeError(f"Pi got no reply: {event['messages'][-1]}")
        wait_s = time.monotonic() - asked
        await hear(pi, "agent_settled")
        await asyncio.sleep(THINK_S)
        return wait_s

    await asyncio.sleep(PERSON_COMES_S)
    beside = []
    while not batch_work.done():
        beside.append(await prompt())
    return beside, [await prompt() for _ in range(PROMPTS_ALONE)]
