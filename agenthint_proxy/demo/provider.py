"""A Chat Completions server that has a prefix cache, says what it is told to, and keeps its last hint."""

import asyncio
import contextlib
import json
import secrets
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from agenthint_proxy.hint import encoding

CACHED_PROMPTS = 32
BLOCK_CHARACTERS = 64


class Provider:
    def __init__(self) -> None:
        self.last_hint: dict[str, Any] = {}
        self.last_cached_share: float | None = None
        self._cache: deque[str] = deque(maxlen=CACHED_PROMPTS)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    def _cached_characters(self, prompt: str) -> int:
        """As in a real engine, the cache serves whole blocks, up to the first that differs."""
        ends = reversed(range(0, len(prompt), BLOCK_CHARACTERS))
        return next((end for end in ends if any(old.startswith(prompt[:end]) for old in self._cache)), 0)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self.last_hint = encoding.decode(value) if (value := request.headers.get(encoding.HEADER)) else {}
        body = await request.json()
        script, prompt = body.get("script", {}), json.dumps([body.get("tools"), body["messages"]])
        self.last_cached_share = None
        if script.get("fail"):
            return web.json_response({"error": {"message": "overloaded"}}, status=503)
        await asyncio.sleep(script.get("seconds", 0))

        message: dict[str, Any] = {"role": "assistant", "content": script.get("say", "Hello.")}
        if tool := script.get("tool"):
            call = {"id": f"call_{secrets.token_hex(12)}", "function": {"name": tool, "arguments": "{}"}}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        cached = self._cached_characters(prompt)
        self._cache.append(prompt)
        self.last_cached_share = cached / len(prompt)
        usage = {
            "prompt_tokens": len(prompt) // 4,
            "completion_tokens": 20 + int(60 * script.get("seconds", 0)),
            "prompt_tokens_details": {"cached_tokens": cached // 4},
        }
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
        return web.json_response({"choices": [choice], "usage": usage})
