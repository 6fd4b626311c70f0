"""How long one large or hostile call holds up the others, and how much memory many of them take.

    python -m benchmarks.fairness pauses [WORD...]    only the cases whose names hold every word
    python -m benchmarks.fairness memory [WORD...]

Linux only. A pause is the longest gap in a stream that has an event every 2 ms. It is also given less
the time that the proxy's threads spent waiting for a core, which on a busy machine may be most of it.
"""

import argparse
import asyncio
import contextlib
import gzip
import json
import multiprocessing
import socket
import tempfile
import time
import zlib
from pathlib import Path

from aiohttp import web

from benchmarks import rig
from benchmarks.large_shapes import MB, hook_payload, image_request, replies, requests
from benchmarks.processes import free_port, isolate
from tests.support import wire

HELLO = b'{"messages":[{"role":"user","content":"Hello"}],"input":"Hello"}'
JSON = {"Content-Type": "application/json"}
SETTLE_S = 5


def provide(port):
    """Answers with the file that `X-Reply` names, or with the stream that shows pauses."""

    async def answer(request):
        checksum = 0
        async for chunk in request.content.iter_any():
            checksum = zlib.crc32(chunk, checksum)
        headers = {"X-Checksum": str(checksum), "X-Hinted": str("X-Agent-Hint" in request.headers)}
        if path := request.headers.get("X-Reply"):
            coding = {"Content-Encoding": "gzip"} if path.endswith(".gz") else {}
            return web.FileResponse(path, headers=headers | coding)
        if request.method == "POST":
            return web.json_response(wire.whole_reply("chat", wire.Said("Hello.")), headers=headers)
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"data: {}\n\n")
            await asyncio.sleep(0.002)

    async def serve():
        server = web.Server(answer, access_log=None, auto_decompress=False, handler_cancellation=True)
        await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
        await asyncio.Event().wait()

    asyncio.run(serve())


def watch(port, pid, longest):
    def waited_s():
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{pid}/task").iterdir()
            return sum(int((each / "schedstat").read_text().split()[1]) for each in threads) / 1e9
        return 0

    with socket.create_connection(("127.0.0.1", port)) as stream:
        stream.sendall(b"GET /v1/ticks HTTP/1.1\r\nHost: localhost\r\n\r\n")
        stream.recv(1 << 16)
        before, waited_before = time.perf_counter(), waited_s()
        while stream.recv(1 << 16):
            now, waited = time.perf_counter(), waited_s()
            longest[:] = max(longest[0], now - before), max(longest[1], now - before - waited + waited_before)
            before, waited_before = now, waited


@contextlib.contextmanager
def beside(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments, daemon=True)
    process.start()
    time.sleep(2)
    try:
        yield
    finally:
        process.kill()


def peak_mb(proxy):
    """Since this was last asked."""
    folder = Path(f"/proc/{proxy.process.pid}")
    peak = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / MB
    (folder / "clear_refs").write_text("5")
    return peak


async def in_chunks(body):
    for at in range(0, len(body), 1 << 16):
        yield body[at : at + (1 << 16)]


async def call(http, url, body, headers=None, chunked=False):
    """Returns the reply's status, whether the call was hinted, and the reply's checksum."""
    async with http.post(
        url, data=in_chunks(body) if chunked else body, headers=headers, auto_decompress=False
    ) as response:
        received = 0
        async for chunk in response.content.iter_any():
            received = zlib.crc32(chunk, received)
    sent = response.headers.get("X-Checksum")
    if sent and int(sent) != await asyncio.to_thread(zlib.crc32, body):
        raise SystemExit("a request was altered")
    return response.status, response.headers.get("X-Hinted") == "True", received


async def pauses(http, upstream, folder, wanted):
    longest, rows = multiprocessing.get_context("spawn").Array("d", 2, lock=False), []

    async def status():
        return await (await http.get(f"{proxy.url}/agenthint?limit=1")).json()

    async def request_case(api, body):
        coding = {"Content-Encoding": "gzip"} if body.startswith(b"\x1f\x8b") else {}
        for _ in range(3):  # what is remembered of a request changes how it is read
            _, hinted, _ = await call(http, proxy.url + wire.PATHS[api], body, coding)
        return "hinted" if hinted else (await status())["last_skip"]

    async def reply_case(api, body):
        file = folder / ("packed.gz" if body.startswith(b"\x1f\x8b") else "reply")
        await asyncio.to_thread(file.write_bytes, body)
        headers = {"X-Reply": str(file), "X-Agent-Session": (session := wire.fresh_id())}
        if (await call(http, proxy.url + wire.PATHS[api], HELLO, headers))[2] != zlib.crc32(body):
            raise SystemExit("a reply was altered")
        shown = await (await http.get(f"{proxy.url}/agenthint/sessions/{session}")).json()
        return shown["calls"][-1]["outcome"]

    async def hook_case(_, body):
        return (await call(http, f"{proxy.url}/agenthint/hooks/codex", body, JSON))[0]

    cases = [
        (f"request, {api}: {name}", request_case, api, make)
        for api in wire.APIS
        for name, make in requests(api).items()
    ]
    cases += [
        (f"reply, {api}: {name}", reply_case, api, make)
        for api in wire.APIS
        for name, make in replies(api).items()
    ]
    cases += [("hook: 15 MB with a NaN", hook_case, None, hook_payload)]
    with (
        rig.proxy(rig.OURS, upstream) as proxy,
        beside(watch, int(proxy.url.rpartition(":")[2]), proxy.process.pid, longest),
    ):
        for name, case, api, make in cases:
            if wanted(name):
                body = make()
                longest[:], _ = (0, 0), peak_mb(proxy)
                result = await case(api, body)
                await asyncio.sleep(0.05)
                rows.append(
                    [name, len(body) / MB, result, *(1000 * each for each in longest), peak_mb(proxy)]
                )
        faults = (await status())["faults"]
    rig.print_table(
        "Pauses", ["case", "MB", "result", "pause, ms", "less waiting, ms", "peak memory, MB"], rows
    )
    print(f"\nlongest: {max(row[3] for row in rows):.0f} ms; internal faults: {faults}")


async def memory(http, upstream, folder, wanted):
    large, path, rows = image_request("chat", 30 * MB), wire.PATHS["chat"], []
    packed, hook = gzip.compress(large, 1), hook_payload()
    (folder / "reply").write_bytes(json.dumps(wire.whole_reply("chat", wire.Said("x" * 30 * MB))).encode())
    cases = {
        "outage: 600 calls of 3 MB, in turn": (600, 1, path, image_request("chat", 3 * MB)),
        "outage: 40 calls of 30 MB": (1, 40, path, large),
        "40 uploads of 30 MB": (1, 40, path, large),
        "the same, chunked": (1, 40, path, large, None, True),
        "the same, in gzip": (1, 40, path, packed, {"Content-Encoding": "gzip"}),
        "400 uploads of 3 MB": (1, 400, path, image_request("chat", 3 * MB)),
        "40 replies of 30 MB": (1, 40, path, HELLO, {"X-Reply": str(folder / "reply")}),
        "40 hooks of 15 MB": (1, 40, "/agenthint/hooks/codex", hook, JSON),
    }
    for name, (rounds, at_once, target, *request) in cases.items():
        if wanted(name):
            is_down = name.startswith("outage")
            with rig.proxy(rig.OURS, f"http://127.0.0.1:{free_port()}" if is_down else upstream) as proxy:
                idle, results = proxy.rss_mb(), []
                for _ in range(rounds):
                    results += await asyncio.gather(
                        *(call(http, proxy.url + target, *request) for _ in range(at_once))
                    )
                if {status for status, _, _ in results} != {502 if is_down else 200}:
                    raise SystemExit(f"{name}: a call failed")
                await asyncio.sleep(SETTLE_S)
                rows.append(
                    [name, sum(hinted for _, hinted, _ in results), idle, peak_mb(proxy), proxy.rss_mb()]
                )
    rig.print_table("Memory", ["case", "hinted", "idle, MB", "peak, MB", f"{SETTLE_S} s later, MB"], rows)


async def measure(part, words):
    with tempfile.TemporaryDirectory() as folder, beside(provide, port := free_port()):
        async with rig.client() as http:
            await part(
                http,
                f"http://127.0.0.1:{port}",
                Path(folder),
                lambda name: all(word in name for word in words),
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["pauses", "memory"])
    parser.add_argument("words", nargs="*", metavar="WORD")
    arguments = parser.parse_args()
    isolate()
    asyncio.run(measure({"pauses": pauses, "memory": memory}[arguments.part], arguments.words))


if __name__ == "__main__":
    main()
