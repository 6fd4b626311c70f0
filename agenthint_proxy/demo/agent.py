"""An agent that sends no session id, and the stories it plays."""

import asyncio
import random
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from agenthint_proxy.config.environment import control_token

Message = dict[str, Any]

SYSTEM = {"role": "system", "content": "You are a careful coding agent."}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("bash", "read", "edit")]
TASKS = ("Fix the failing test", "Add a --verbose flag", "Explain the cache layer", "Speed up the parser")


class Agent:
    def __init__(
        self, http: aiohttp.ClientSession, proxy_url: str, history: list[Message] | None = None
    ) -> None:
        self._http, self._url = http, proxy_url
        self._history = history or [SYSTEM]
        self._session_id: str | None = None

    def fork(self, keeping: int) -> "Agent":
        return Agent(self._http, self._url, self._history[:keeping])

    def hear(self, text: str) -> None:
        self._history.append({"role": "user", "content": text})

    async def _post(self, body: Message) -> Message | None:
        async with self._http.post(
            f"{self._url}/v1/chat/completions", json={"model": "demo", **body}
        ) as reply:
            self._session_id = reply.headers.get("X-Agent-Session", self._session_id)
            return (await reply.json())["choices"][0]["message"] if reply.ok else None

    async def call(self, tool_seconds: float = 0, **script: object) -> None:
        """One model call, and the tool that it asks for."""
        reply = await self._post({"messages": self._history, "tools": TOOLS, "script": script})
        if reply:
            self._history.append(reply)
            for call in reply.get("tool_calls", ()):
                await asyncio.sleep(tool_seconds)
                self._history.append({"role": "tool", "tool_call_id": call["id"], "content": "ok\n" * 100})

    async def ask_approval(self, seconds: float) -> None:
        headers = {"Authorization": f"Bearer {control_token()}"}
        for event in ({"event": "human_wait_start", "kind": "approval"}, {"event": "human_wait_end"}):
            body = event | {"session_id": self._session_id}
            async with self._http.post(f"{self._url}/agenthint/events", json=body, headers=headers):
                await asyncio.sleep(seconds if "kind" in event else 0)

    async def compact(self, summary: str) -> None:
        transcript = "\n".join(f"[{message['role']}]: {message['content']}" for message in self._history[1:])
        messages = [{"role": "user", "content": f"Summarise this conversation.\n{transcript}"}]
        await self._post({"messages": messages, "script": {"say": summary, "seconds": 0.03}})
        self._history = [SYSTEM, {"role": "user", "content": f"Earlier:\n{summary}"}]


async def short_story(agent: Agent) -> AsyncIterator[str]:
    """Yields what has just happened, after each request."""
    agent.hear("Fix the failing test")
    await agent.call(0.03, tool="bash", seconds=0.05)
    yield "a person asks"
    await agent.call(0.04, tool="bash", seconds=0.03)
    yield "tool result"
    await agent.call(fail=True)
    yield "provider fails"
    await agent.call(0.02, tool="bash", seconds=0.04)
    yield "retry"
    await agent.ask_approval(0.1)
    await agent.call(say="The test passes now.", seconds=0.04)
    yield "after approval"
    fork = agent.fork(keeping=4)
    fork.hear("Try it another way")
    await fork.call(say="Here is another way.", seconds=0.03)
    yield "a fork"
    await agent.compact("The failing test was fixed in calc.py.")
    yield "summary call"
    agent.hear("Now tidy up")
    await agent.call(say="All tidy.", seconds=0.03)
    yield "compacted"


async def long_story(agent: Agent, chance: random.Random) -> None:
    """Works on one task after another, for ever."""
    while True:
        for _ in range(chance.randint(2, 3)):
            agent.hear(f"{chance.choice(TASKS)} in module {chance.randrange(10_000)}")
            for _ in range(chance.randint(2, 5)):
                tool = chance.choice(("bash", "bash", "read", "edit"))
                await agent.call(chance.uniform(0.1, 1.5), tool=tool, seconds=chance.uniform(0.3, 1.5))
                if tool == "edit":
                    await agent.ask_approval(chance.uniform(1, 3))
            await agent.call(say="That is done.", seconds=chance.uniform(0.5, 2))
            await asyncio.sleep(chance.uniform(2, 6))
        await agent.compact(f"The work so far touched module {chance.randrange(10_000)}.")
