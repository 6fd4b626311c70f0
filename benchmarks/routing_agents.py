"""The routing benchmark's workload: agents with one system prompt, whose histories grow with every call."""

import asyncio
import json
import random
import time
from typing import NamedTuple

MODEL = "smollm2"
REPLY_TOKENS = 8
THINK_S = (0.5, 5)
# llama.cpp's fast attention kernel needs a batch of 64 tokens. After a long history, 63 new tokens take
# 15 times as long as 64, so a shorter output would measure that kernel and not the cache.
FEWEST_LINES = 6
MEAN_FURTHER_LINES = 8

SYSTEM_PROMPT = """\
You are a coding agent that repairs failing builds in a large Python repository. You work alone, in steps. \
At each step you are shown the output of your last command, and you answer with the next thing to do.

You can read a file, search the repository, edit a file, run the tests of one package, and show the changes \
that you have made so far. You cannot reach the network or install anything.

Read the code before you change it. Prefer the smallest change that removes the cause of a failure. Never \
delete or weaken a test to make it pass. Keep to the style of the surrounding code, and leave unrelated \
files alone. If two failures seem to share a cause, fix that cause first and then run the tests again. If a \
command fails twice in the same way, try something else. When every test passes, say what was wrong and what \
you changed. Answer in one short sentence."""
# One agent works on each package.
PACKAGES = ["billing", "search", "accounts", "storage", "reports", "mailer", "gateway", "scheduler"]
ACTIONS = ["create", "update", "delete", "export", "retry", "merge", "validate", "list"]
OUTCOMES = ["passed", "passed", "skipped", "failed: missing key", "failed: timed out", "failed: wrong total"]


class Call(NamedTuple):
    """One model call. All but `first_token_s` are the figures of the server that answered."""

    server: str
    cached: int
    computed: int
    prefill_s: float
    decode_s: float
    first_token_s: float

    @property
    def prompt(self):
        return self.cached + self.computed


def system_prompt():
    """As with real agents, most of a first call is the same for everyone."""
    files = (f"{package}/{action}.py" for package in PACKAGES for action in ACTIONS)
    return f"{SYSTEM_PROMPT}\n\nThe repository has these files:\n" + "\n".join(files)


def tool_output(dice, package):
    """Usually short, and now and then long."""
    lines = (
        f"{package}/test_{dice.choice(ACTIONS)}.py line {dice.randrange(300)} {dice.choice(OUTCOMES)}"
        for _ in range(FEWEST_LINES + int(dice.expovariate(1 / MEAN_FURTHER_LINES)))
    )
    return "Test output:\n" + "\n".join(lines)


def script(package, seed, turns):
    """Each turn's pause and message. They depend on the seed alone, so every row gets the same."""
    dice = random.Random(f"{seed} {package}")
    for turn in range(turns):
        task = "" if turn else f"Repair the {package} package.\n"
        yield dice.uniform(*THINK_S), task + tool_output(dice, package)


async def converse(http, url, steps):
    messages, calls = [{"role": "system", "content": system_prompt()}], []
    for pause_s, text in steps:
        await asyncio.sleep(pause_s)
        messages.append({"role": "user", "content": text})
        reply, call = await ask(http, url, messages)
        messages.append({"role": "assistant", "content": reply})
        calls.append(call)
    return calls


async def stream_reply(http, url, messages, reply_tokens, headers=None):
    """The text, the seconds to its first token, and the last chunk, which has the server's figures."""
    body = {
        "model": MODEL,
        "messages": messages,
        "max_tokens": reply_tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    reply, first_token_s, started = "", None, time.monotonic()
    async with http.post(f"{url}/v1/chat/completions", json=body, headers=headers) as response:
        async for chunk in chunks(response):
            reply += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
            if first_token_s is None and (reply or "timings" in chunk):
                first_token_s = time.monotonic() - started
    return reply, first_token_s, chunk


async def ask(http, url, messages):
    reply, first_token_s, chunk = await stream_reply(http, url, messages, REPLY_TOKENS)
    timings = chunk["timings"]
    return reply, Call(
        server=chunk["model"],
        cached=timings["cache_n"],
        computed=timings["prompt_n"],
        prefill_s=timings["prompt_ms"] / 1000,
        decode_s=timings["predicted_ms"] / 1000,
        first_token_s=first_token_s,
    )


async def chunks(response):
    async for line in response.content:
        if line.startswith(b"data: {"):
            yield json.loads(line.removeprefix(b"data: "))
