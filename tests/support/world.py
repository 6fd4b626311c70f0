"""A proxy between a client and a provider, with a clock that the test moves."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys

import aiohttp
from yarl import URL

from tests.support import wire
from tests.support.provider import respond
from tests.support.wire import Result, Said, User

COMMAND = [sys.executable, "-m", "agenthint_proxy"]
JSON = {"Content-Type": "application/json"}
START_MS = 1_730_000_000_000


class Clock:
    unix_offset = 0

    def __init__(self):
        self.now = START_MS

    def __call__(self):
        return self.now


def plain_client():
    """A client that adds, keeps, follows and decodes nothing."""
    return aiohttp.ClientSession(
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=60),
        max_field_size=1 << 20,
    )


async def until(condition):
    """Wait for something that has no event of its own."""
    async with asyncio.timeout(30):
        while not (result := await value if asyncio.iscoroutine(value := condition()) else value):
            await asyncio.sleep(0.005)
    return result


class World:
    def __init__(self, url, provider, http, proxy=None, clock=None):
        self.url, self.provider, self.http, self.proxy, self.clock = url, provider, http, proxy, clock

    def post(self, body=None, path=wire.PATHS["chat"], headers=None):
        body = wire.request("chat", [User("Hello")]) if body is None else body
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.http.post(
            URL(self.url + path, encoded=True), data=data, headers=headers, allow_redirects=False
        )

    async def send(self, body=None, answer=None, path=wire.PATHS["chat"], headers=None, takes_ms=0):
        """One whole exchange. Returns what the provider received."""

        async def after_a_while(request):
            if takes_ms:
                self.clock.now += takes_ms
            return await respond(request, self.provider.received[-1], answer or Said("Hello."))

        self.provider.answers.append(after_a_while)
        before = len(self.provider.received)
        async with self.post(body, path, headers) as response:
            with contextlib.suppress(aiohttp.ClientPayloadError):
                await response.read()
        received = self.provider.received[before]
        received.response = response
        return received

    async def get(self, path=""):
        async with self.http.get(URL(f"{self.url}/agenthint{path}", encoded=True)) as response:
            assert response.status == 200
            return await response.json()

    async def session(self, session_id):
        return await self.get(f"/sessions/{session_id}")

    async def state(self, session_id):
        shown = await self.session(session_id)
        return shown["state"], shown["reason"]

    async def event(self, event, expect=200, **members):
        async with self.post({"event": event, **members}, "/agenthint/events", JSON) as response:
            answer = await response.json()
            assert response.status == expect, answer
            return answer

    async def raw(self, request):
        """Send bytes that no client library would, and read until the proxy closes."""
        reader, writer = await self.connect()
        writer.write(request)
        with contextlib.closing(writer):
            return await reader.read()

    def connect(self):
        return asyncio.open_connection(URL(self.url).host, URL(self.url).port)

    async def last_call(self):
        """The latest call's record, once it has ended."""

        async def ended():
            call = (await self.session((await self.get())["sessions"][0]["session_id"]))["calls"][-1]
            return call["outcome"] != "open" and call

        return await until(ended)

    def wait(self, ms):
        self.clock.now += ms
        while self.proxy.tracker.registry.run_next_timer(self.clock.now):
            pass

    def talk(self, **options):
        return Talk(self, **options)


class Talk:
    """One conversation, kept as an agent keeps it."""

    def __init__(self, world, api="chat", system="You are a coding agent.", tools=("bash",), **options):
        self.world, self.api, self.system, self.tools = world, api, system, tools
        self.history = list(options.pop("history", ()))
        self.headers, self.options = options.pop("headers", {}), options

    def copy(self, keep=None, **changes):
        same = {
            "api": self.api,
            "system": self.system,
            "tools": self.tools,
            "headers": self.headers,
            **self.options,
        }
        return Talk(self.world, **{**same, "history": self.history[:keep], **changes})

    def body(self, **extra):
        return wire.request(self.api, self.history, self.system, self.tools, **self.options | extra)

    async def call(self, answer=None, takes_ms=0, result="done", **extra):
        """Send the history as it stands, then add the reply and its tools' results."""
        answer = answer or Said(f"Reply number {wire.fresh_id('n')}")
        received = await self.world.send(
            self.body(**extra), answer, wire.PATHS[self.api], self.headers, takes_ms
        )
        if isinstance(answer, Said):
            self.history += [answer, *(Result(tool.id, result) for tool in answer.tools)]
        return received

    async def ask(self, text, answer=None, **options):
        self.history.append(User(text))
        return await self.call(answer, **options)

    async def work(self, steps=3, task="Find the bug in the parser"):
        """A whole turn of tool calls. Returns its last request."""
        self.history.append(User(task))
        for _ in range(steps):
            await self.call(wire.calls(), result=f"Output of the step {wire.fresh_id('n')}")
        return await self.call()


async def run_command(*arguments, env=None, stdin=None):
    return await asyncio.to_thread(
        subprocess.run,
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=60,
    )
