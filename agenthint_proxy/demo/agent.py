"""An agent that sends no session id, and the stories it plays."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import aiohttp

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.config.addresses import CONTROL_PATH
from agenthint_proxy.config.environment import EVENTS_TOKEN, token_for
from agenthint_proxy.facts.document import Document

ROLE = "You are a careful coding agent. Read the code before you change it.\n" * 15
PROJECT_NOTES = "Run the tests after each change, and keep to the project's style.\n" * 120
TOOL_NAMES = ("bash", "read", "edit")
DAY_STARTS = datetime(2026, 1, 5, 9, 0)
TASKS = ("Fix the failing test", "Add a --verbose flag", "Explain the cache layer", "Speed up the parser")


class Answer(NamedTuple):
    message: Document
    first_token_s: float
    cached_share: float


@dataclass
class DemoAgent:
    """It has two common habits that cost cached tokens: `read_clock` and `reload_tools`."""

    _http: aiohttp.ClientSession
    _url: str
    _history: list[Document] = field(default_factory=list)
    _time: datetime = DAY_STARTS
    _tool_names: tuple[str, ...] = TOOL_NAMES
    _session_id: str | None = None

    def fork(self, keeping: int) -> "DemoAgent":
        return replace(self, _history=self._history[:keeping])

    def read_clock(self, seconds_later: int) -> None:
        """The time is in the middle of its system prompt."""
        self._time += timedelta(seconds=seconds_later)

    def reload_tools(self) -> None:
        self._tool_names = (*self._tool_names[1:], self._tool_names[0])

    def hear(self, text: str) -> None:
        self._history.append({"role": "user", "content": text})

    async def _post(self, body: Document) -> Answer | None:
        asked, url = time.monotonic(), f"{self._url}/v1/chat/completions"
        options = {"model": "demo", "stream": True, "stream_options": {"include_usage": True}}
        async with self._http.post(url, json=options | body) as reply:
            self._session_id = reply.headers.get(SESSION_HEADER, self._session_id)
            if not reply.ok:
                return None
            events = [
                (time.monotonic() - asked, json.loads(line.removeprefix(b"data:")))
                async for line in reply.content
                if line.startswith(b"data: {")
            ]
        (first_token_s, first), usage = events[0], events[-1][1]["usage"]
        cached_share = usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
        return Answer(first["choices"][0]["delta"], first_token_s, cached_share)

    async def call(self, tool_seconds: float = 0, **script: object) -> Answer | None:
        """One model call, and the tool that it asks for."""
        system = {"role": "system", "content": f"{ROLE}The time is {self._time}.\n{PROJECT_NOTES}"}
        tools = [{"type": "function", "function": {"name": name}} for name in self._tool_names]
        answer = await self._post({"messages": [system, *self._history], "tools": tools, "script": script})
        if answer:
            self._history.append(answer.message)
            for call in answer.message.get("tool_calls", ()):
                await asyncio.sleep(tool_seconds)
                self._history.append({"role": "tool", "tool_call_id": call["id"], "content": "ok\n" * 100})
        return answer

    async def ask_approval(self, seconds: float) -> None:
        headers = {"Authorization": f"Bearer {token_for(EVENTS_TOKEN)}"}
        for event in ({"event": "human_wait_start", "kind": "approval"}, {"event": "human_wait_end"}):
            body = event | {"session_id": self._session_id}
            async with self._http.post(f"{self._url}{CONTROL_PATH}/events", json=body, headers=headers):
                await asyncio.sleep(seconds if "kind" in event else 0)

    async def compact(self, summary: str) -> Answer | None:
        transcript = "\n".join(f"[{message['role']}]: {message['content']}" for message in self._history)
        messages = [{"role": "user", "content": f"Summarise this conversation.\n{transcript}"}]
        self._history = [{"role": "user", "content": f"Earlier:\n{summary}"}]
        return await self._post({"messages": messages, "script": {"say": summary, "tokens": 9}})


async def short_story(agent: DemoAgent) -> AsyncIterator[tuple[str, Answer | None]]:
    """Yields what has just happened, after each request."""
    agent.hear("Fix the failing test")
    yield "a person asks", await agent.call(0.03, tool="bash", tokens=4)
    yield "tool result", await agent.call(0.04, tool="bash", tokens=3)
    yield "provider fails", await agent.call(fail=True)
    yield "retry", await agent.call(0.02, tool="bash", tokens=4)
    await agent.ask_approval(0.1)
    agent.read_clock(seconds_later=47)
    yield "after approval", await agent.call(say="The test passes now.", tokens=5)
    fork = agent.fork(keeping=3)
    fork.hear("Try it another way")
    yield "a fork", await fork.call(say="Here is another way.", tokens=5)
    yield "summary call", await agent.compact("The failing test was fixed in calc.py.")
    agent.hear("Now tidy up")
    yield "compacted", await agent.call(say="All tidy.", tokens=3)


async def long_story(agent: DemoAgent, chance: random.Random) -> None:
    """Works on one task after another, for ever."""
    while True:
        for _ in range(chance.randint(2, 3)):
            if chance.random() < 0.6:
                agent.read_clock(seconds_later=chance.randrange(1, 600))
            elif chance.random() < 0.5:
                agent.reload_tools()
            agent.hear(f"{chance.choice(TASKS)} in module {chance.randrange(10_000)}")
            for _ in range(chance.randint(2, 5)):
                tool = chance.choice(("bash", "bash", "read", "edit"))
                await agent.call(chance.uniform(0.1, 1.5), tool=tool, tokens=chance.randint(15, 60))
                if tool == "edit":
                    await agent.ask_approval(chance.uniform(1, 3))
            await agent.call(say="That is done.", tokens=chance.randint(20, 80))
            await asyncio.sleep(chance.uniform(2, 6))
        await agent.compact(f"The work so far touched module {chance.randrange(10_000)}.")
