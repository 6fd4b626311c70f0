"""A mock model server with a priority queue, and agents that work in tool loops."""

import asyncio
import contextlib
import heapq
import itertools
import json
import random
import secrets
import time
from collections import Counter

from aiohttp import web

from benchmarks.routing_agents import chunks

TOOL_STEPS = 3
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


class ModelServer:
    """It runs `slots` calls at once. A free one goes to the lowest x-vllm-priority, and then to the oldest.

    No running call is put aside for another. A prompt is cached up to the last message that it has seen.
    """

    def __init__(self, slots, prefill_s, decode_s):
        self._free, self._prefill_s, self._decode_s = slots, prefill_s, decode_s
        self._waiting, self._arrivals, self._cached = [], itertools.count(), set()
        self._chance = random.Random(0)
        self.tokens = Counter()
        """By team and direction."""
        self.headers = []

    def app(self):
        async def healthy(request):
            return web.json_response({})

        app = web.Application(client_max_size=1 << 30)
        app.add_routes([web.post("/v1/chat/completions", self._complete), web.get("/health", healthy)])
        return app

    @contextlib.asynccontextmanager
    async def _slot(self, priority):
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), turn))
        self._admit()
        try:
            await turn
            yield
        finally:
            self._free += not turn.cancelled()
            self._admit()

    def _admit(self):
        while self._free and self._waiting:
            if not (turn := heapq.heappop(self._waiting)[2]).cancelled():
                self._free -= 1
                turn.set_result(None)

    def _usage(self, messages):
        prefixes = list(itertools.accumulate(map(json.dumps, messages)))
        cached = max((len(each) for each in prefixes if hash(each) in self._cached), default=0)
        self._cached.update(map(hash, prefixes))
        return {
            "prompt_tokens": len(prefixes[-1]) // 4,
            "completion_tokens": 20 + len(messages),
            "prompt_tokens_details": {"cached_tokens": cached // 4},
        }

    async def _complete(self, request):
        messages = (await request.json())["messages"]
        self.headers.append(request.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(delta, finish_reason=None, **members):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            await response.write(f"data: {json.dumps({'choices': [choice], **members})}\n\n".encode())

        async with self._slot(int(request.headers.get("x-vllm-priority", 0))):
            await asyncio.sleep(self._prefill_s)
            await response.prepare(request)
            await send({"role": "assistant", "content": f"Thought {secrets.token_hex(6)}."})
            await asyncio.sleep(self._decode_s * self._chance.uniform(0.5, 1.5))
        usage, team = self._usage(messages), request.headers.get("X-Team")
        self.tokens[team, "input"] += usage["prompt_tokens"]
        self.tokens[team, "output"] += usage["completion_tokens"]
        if [each["role"] for each in messages[-2 * TOOL_STEPS :]].count("tool") < TOOL_STEPS:
            function = {"name": "bash", "arguments": "{}"}
            call = {
                "index": 0,
                "id": f"call_{secrets.token_hex(6)}",
                "type": "function",
                "function": function,
            }
            await send({"tool_calls": [call]}, "tool_calls", usage=usage)
        else:
            await send({}, "stop", usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response


class Agent:
    """It sends no session id and no priority, only its team."""

    def __init__(self, http, base_url, team):
        self._http, self._url, self._headers = (
            http,
            f"{base_url}/chat/completions",
            {"X-Team": team, "Content-Type": "application/json"},
        )
        self.messages = [{"role": "system", "content": "You are a careful coding agent. " * 200}]
        self.first_token_s = {"user": [], "tool": []}
        """By the role of the call's last message."""

    async def turn(self, pause=lambda: 0):
        """A question, and the tool loop that answers it. `pause` gives the seconds that a tool takes."""
        self.messages.append({"role": "user", "content": f"Do task {secrets.token_hex(6)}."})
        while calls := (await self._call()).get("tool_calls"):
            await asyncio.sleep(pause())
            self.messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": "Done. " * 50})

    async def _call(self):
        body = {"model": "mock", "messages": self.messages, "tools": TOOLS, "stream": True}
        message, began = {}, time.monotonic()
        async with self._http.post(
            self._url, json=body, headers=self._headers, raise_for_status=True
        ) as reply:
            async for chunk in chunks(reply):
                if not message:
                    self.first_token_s[self.messages[-1]["role"]].append(time.monotonic() - began)
                message |= chunk["choices"][0]["delta"]
        self.messages.append(message)
        return message
