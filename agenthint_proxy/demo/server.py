"""The simulated engine behind vLLM's endpoints, on the real clock.

A request's `script` chooses the reply: it may `say` a text, call a `tool` or `fail`, and lasts for so many
`tokens`, or else for `max_tokens`.
"""

import asyncio
import contextlib
import secrets
import time
import zlib
from collections.abc import AsyncIterator

import orjson
from aiohttp import web

from agenthint_proxy.demo.engine import CHARACTERS_PER_TOKEN, Engine, Hardware, Job
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.facts.document import Document
from agenthint_proxy.hint import encoding

MODEL, VOCABULARY, USUAL_OUTPUT_TOKENS = "demo", 100_000, 16
CATCH_UP_S = 0.02  # a late wake-up shortens the next steps, so that a busy machine is not a slower model


class Server:
    def __init__(self, hardware: Hardware) -> None:
        self.engine = Engine(hardware)
        self.last_hint: str | None = None
        self._has_work = asyncio.Event()

    @contextlib.asynccontextmanager
    async def serving(self, port: int = 0) -> AsyncIterator[str]:
        """Yields its base URL."""
        app = web.Application(client_max_size=16 * MIB)
        app.router.add_post("/v1/chat/completions", self._answer)
        app.router.add_post("/v1/completions", self._answer)
        app.router.add_post("/tokenize", _tokenize)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", _models)
        app.router.add_get("/health", _models)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        stepping = asyncio.create_task(self._step())
        try:
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()
            stepping.cancel()

    async def _step(self) -> None:
        while await self._has_work.wait():
            due = time.monotonic()
            while self.engine.queue or self.engine.running:
                due = max(due, time.monotonic() - CATCH_UP_S) + self.engine.begin_step() / 1000
                await asyncio.sleep(due - time.monotonic())
                self.engine.end_step()
            self._has_work.clear()

    async def _metrics(self, request: web.Request) -> web.Response:
        engine, block = self.engine, self.engine.hardware.block_tokens
        blocks = engine.hardware.cache_tokens // block
        return web.Response(
            text=f'vllm:cache_config_info{{block_size="{block}",num_gpu_blocks="{blocks}"}} 1\n'
            f'vllm:num_requests_running{{model_name="{MODEL}"}} {len(engine.running)}\n'
            f'vllm:num_requests_waiting{{model_name="{MODEL}"}} {len(engine.queue)}\n'
        )

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        self.last_hint, body = request.headers.get(encoding.HEADER), orjson.loads(await request.read())
        script = body.get("script", {})
        if script.get("fail"):
            return web.json_response({"error": {"message": "overloaded"}}, status=503)
        written: asyncio.Queue[Job] = asyncio.Queue()
        tokens = max(1, script.get("tokens") or body.get("max_tokens") or USUAL_OUTPUT_TOKENS)
        job = Job(_prompt_in(body), tokens, written.put_nowait)
        self.engine.submit(job)
        self._has_work.set()
        try:
            return await self._reply(request, body, job, written)
        finally:
            self.engine.cancel(job)

    async def _reply(
        self, request: web.Request, body: Document, job: Job, written: asyncio.Queue[Job]
    ) -> web.StreamResponse:
        """A stream gives the whole text with its first token, and ends with its last."""
        script, is_chat, is_stream = body.get("script", {}), "messages" in body, body.get("stream")
        message, kind = _message(script), "chat.completion.chunk" if is_stream else "chat.completion"
        said = {"delta" if is_stream else "message": message} if is_chat else {"text": message["content"]}
        ending = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": secrets.token_hex(8), "object": kind if is_chat else "text_completion", "model": MODEL}
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(**members: object) -> None:
            await stream.write(b"data: %b\n\n" % orjson.dumps(head | members))

        with contextlib.suppress(ConnectionError):
            if is_stream:
                await stream.prepare(request)  # as in vLLM, the head does not wait for the first token
            await written.get()
            if is_stream:
                await send(choices=[{"index": 0, **said}])
            while job.written < job.output_tokens:
                await written.get()
            if not is_stream:
                return web.json_response(head | {"choices": [said | ending], "usage": _usage(job)})
            await send(choices=[{"delta": {}, **ending} if is_chat else {"text": "", **ending}])
            await send(choices=[], usage=_usage(job))
            await stream.write_eof(b"data: [DONE]\n\n")
        return stream


def _prompt_in(body: Document) -> str:
    if "messages" in body:
        return orjson.dumps([body.get("tools"), body["messages"]]).decode()
    if isinstance(prompt := body["prompt"], str):
        return prompt
    return "".join([chr(token) * CHARACTERS_PER_TOKEN for token in prompt])


def _message(script: Document) -> Document:
    if "tool" not in script:
        return {"role": "assistant", "content": script.get("say", f"Step {secrets.token_hex(4)} is next.")}
    function = {"name": script["tool"], "arguments": "{}"}
    call = {"index": 0, "id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _usage(job: Job) -> Document:
    return {
        "prompt_tokens": job.input_tokens,
        "completion_tokens": job.written,
        "total_tokens": job.input_tokens + job.written,
        "prompt_tokens_details": {"cached_tokens": job.cached},
    }


async def _tokenize(request: web.Request) -> web.Response:
    text = (await request.json())["prompt"]
    pieces = (text[at : at + CHARACTERS_PER_TOKEN] for at in range(0, len(text), CHARACTERS_PER_TOKEN))
    return web.json_response({"tokens": [zlib.crc32(piece.encode()) % VOCABULARY for piece in pieces]})


async def _models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})
