"""A quick provider, and conversations of any shape to send through a proxy to it.

    python -m benchmarks.traffic PORT [CERTIFICATE]    serves the provider

The provider does as the last "[[EVENTS GAP_MS CALL_ID]]" in the body says, as not every proxy passes
headers on. `X-Fault` asks it to fail.
"""

import asyncio
import json
import random
import secrets
import ssl
import sys
import time
import zlib
from dataclasses import dataclass, field

from aiohttp import web

from agenthint_proxy.apis.codings import zstd
from tests.support import wire
from tests.support.provider import decode

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM will not start without one
CHANCE = random.Random(0)
WORDS = [
    "def",
    "return",
    "self.items",
    '"naïve"',
    "for",
    "x < y:",
    "\n   ",
    "\\d+",
    "→",
    "{}",
    "0x1f,",
    "the",
]
TEXT = " ".join(CHANCE.choices(WORDS, k=60_000))
TOOLS = tuple(f"tool_{number}" for number in range(8))


def said(events, call_id):
    return wire.Said("word " * events, (wire.Tool("tool_0", id=call_id),), id=f"resp_{call_id}")


def reply_events(api, events, call_id):
    """A reply whose text comes in `events` deltas; with none, one JSON body."""
    if not events:
        return wire.reply_chunks(api, said(0, call_id), stream=False)
    chunks = wire.events(api, said(2, call_id))
    first = next(at for at, chunk in enumerate(chunks) if b'"word "' in chunk)
    rest = [chunk.replace(b"word word ", b"word " * events) for chunk in chunks[first + 2 :]]
    return chunks[:first] + [chunks[first]] * events + rest


async def answer(request):
    body = await request.content.read()
    if request.method != "POST":  # a router's health check
        return web.json_response({"data": [{"id": "mock"}]})
    if request.path == Rollout.PATH:
        choice = {"text": "word", "token_ids": Rollout.REPLY, "finish_reason": "stop"}
        hint = {"X-Hint": request.headers.get("X-Agent-Hint", "")}
        return web.json_response({"choices": [choice]}, headers=hint)
    text = zstd.decompress(body) if "Content-Encoding" in request.headers else body
    start = text.rfind(b"[[") + 2
    events, gap_ms, call_id = text[start : text.index(b"]]", start)].decode().split()
    fault = request.headers.get("X-Fault")
    if fault == "500":
        return web.json_response({"error": {"message": "scripted"}}, status=500)
    api = next(api for api, path in wire.PATHS.items() if request.path == path)
    echo = {"X-Hint": request.headers.get("X-Agent-Hint", ""), "X-Checksum": str(zlib.crc32(body))}
    if events == "0":
        return web.json_response(wire.whole_reply(api, said(0, call_id)), headers=echo)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **echo})
    if "X-Hang-Up" in request.headers:
        response.force_close()
    await response.prepare(request)
    for number, chunk in enumerate(reply_events(api, int(events), call_id)):
        if number == 3 and fault in ("cut", "hang"):
            if fault == "cut":
                request.transport.close()
            await asyncio.Event().wait()
        await response.write(chunk)
        if gap_ms != "0":
            await asyncio.sleep(int(gap_ms) / 1000)
    return response


def some_text(size):
    start = CHANCE.randrange(len(TEXT) - size)
    return TEXT[start : start + size]


@dataclass
class Conversation:
    """A tool loop that sends no id. Its options are the habits of real clients."""

    steps: int = 0
    result_size: int = 3000
    events: int = 20
    gap_ms: int = 0
    api: str = "chat"
    moving_marker: bool = False
    changing_system: bool = False
    spaced: bool = False
    messages_last: bool = False
    compressed: bool = False
    hangs_up: bool = False
    """The provider closes the connection after each streamed reply."""
    system_size: int = 8000
    intact: bool = True
    ids: set = field(default_factory=set)

    def __post_init__(self):
        self._key = "input" if self.api == "responses" else "messages"
        self._messages = self._encode([wire.User(f"Fix bug {wire.fresh_id()} {self._script()}")])
        for _ in range(self.steps):
            self._extend(said(3, wire.fresh_id()))

    def _script(self):
        self._call_id = wire.fresh_id()
        return f"[[{self.events} {self.gap_ms} {self._call_id}]]"

    def _dump(self, value):
        return json.dumps(
            value, ensure_ascii=self.spaced, separators=None if self.spaced else (",", ":")
        ).encode()

    def _encode(self, entries):
        return [self._dump(message) for message in wire.request(self.api, entries)[self._key]]

    def _extend(self, reply):
        self._messages += self._encode(
            [reply, wire.Result(reply.tools[0].id, some_text(self.result_size) + self._script())]
        )

    def attach(self, part):
        self._messages.append(
            self._dump({"role": "user", "content": [part, {"type": "text", "text": self._script()}]})
        )

    def body(self):
        system = TEXT[: self.system_size] + (f" It is {time.time()}." if self.changing_system else "")
        options = wire.request(self.api, [], system, TOOLS, stream=bool(self.events))
        messages = [*map(self._dump, options.pop(self._key)), *self._messages]
        if self.moving_marker:
            messages[-1] = messages[-1][:-3] + b',"cache_control":{"type":"ephemeral"}}]}'
        members = [b'"%b":[%b]' % (self._key.encode(), b",".join(messages)), self._dump(options)[1:-1]]
        body = b"{%b}" % b",".join(members[::-1] if self.messages_last else members)
        return zstd.compress(body) if self.compressed else body

    async def turn(self, http, url, fault="none"):
        """One call. Returns when it was sent, and when each chunk of its reply arrived."""
        body, call_id = self.body(), self._call_id
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}", "X-Fault": fault}
        headers |= {"Content-Encoding": "zstd"} if self.compressed else {}
        headers |= {"X-Hang-Up": "1"} if self.hangs_up else {}
        arrivals, received = [time.perf_counter()], bytearray()
        async with http.post(url + wire.PATHS[self.api], data=body, headers=headers) as response:
            response.raise_for_status()
            async for chunk in response.content.iter_any():
                arrivals.append(time.perf_counter())
                received += chunk
                if fault == "hang":
                    response.close()
                    return arrivals
        expected = b"".join(reply_events(self.api, self.events, call_id))
        self.intact &= received == expected and response.headers.get("X-Checksum") == str(zlib.crc32(body))
        if call_id.encode() not in received:
            raise ValueError("the reply did not arrive whole")
        if hint := response.headers.get("X-Hint"):
            self.ids.add(decode(hint)["session"]["session_id"])
        self._extend(said(self.events, call_id))
        return arrivals


class Rollout:
    """A prompt of 100,000 token ids, which gains the reply and a tool's output at each call."""

    PATH, REPLY = "/v1/completions", tuple(range(1000, 1200))
    intact = True

    def __init__(self):
        self.ids, self._tokens = set(), []
        self._extend(100_000)

    def _extend(self, count):
        self._tokens.append(", ".join(map(str, CHANCE.choices(range(150_000), k=count))))

    async def turn(self, http, url):
        body = f'{{"model": "mock", "prompt": [{", ".join(self._tokens)}], "return_token_ids": true}}'
        async with http.post(url + self.PATH, data=body.encode()) as response:
            response.raise_for_status()
            await response.read()
        self.ids.add(decode(response.headers["X-Hint"])["session"]["session_id"])
        self._tokens.append(", ".join(map(str, self.REPLY)))
        self._extend(300)


async def serve(port, certificate=None):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if certificate else None
    if context:
        context.load_cert_chain(certificate)
    server = web.Server(answer, access_log=None, auto_decompress=False, handler_cancellation=True)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port), ssl=context, backlog=4096)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
