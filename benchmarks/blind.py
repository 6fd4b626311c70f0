"""An aiohttp relay that reads nothing: the least that any proxy built on aiohttp can cost.

python -m benchmarks.blind PORT UPSTREAM
"""

import asyncio
import sys

import aiohttp
from aiohttp import web

from agenthint_proxy.cli import process
from agenthint_proxy.telemetry.logs import Log


async def serve(port, upstream):
    connector = aiohttp.TCPConnector(limit=0)
    client = aiohttp.ClientSession(upstream, connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def relay(request):
        body = await request.content.read()
        async with client.post(request.path, data=body, headers=request.headers, timeout=None) as reply:
            headers = {name: value for name, value in reply.headers.items() if name != "Transfer-Encoding"}
            if reply.content.is_eof():
                return web.Response(body=reply.content.read_nowait(), headers=headers)
            response = web.StreamResponse(headers=headers)
            writer = await response.prepare(request)
            while chunk := await reply.content.readany():
                await writer.write(chunk)
            return response

    server = web.Server(relay, access_log=None, read_bufsize=1 << 20)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port), backlog=4096)
    await asyncio.Event().wait()


if __name__ == "__main__":
    process.run(serve(*sys.argv[1:]), Log())
