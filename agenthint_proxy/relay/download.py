"""A reply's way back: each chunk as it arrives, and an ending no tidier than the upstream's."""

import asyncio
import contextlib
from collections.abc import Iterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from agenthint_proxy.agents.declarations import SESSION_HEADER
from agenthint_proxy.observe.observer import CallObservation
from agenthint_proxy.relay.headers import NOT_DOWNSTREAM, end_to_end


async def pass_on(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, observation: CallObservation | None
) -> web.StreamResponse:
    """Raises one of aiohttp's client errors when either side's connection breaks."""
    headers, content = end_to_end(reply.headers, NOT_DOWNSTREAM), reply.content
    if observation:
        observation.reply_started(reply.status, headers.get("Content-Encoding", ""))
        if observation.session_id:
            headers[SESSION_HEADER] = observation.session_id

    # What has already arrived goes out with the head, in one write.
    chunk = content.read_nowait()
    if content.at_eof():
        whole = web.Response(status=reply.status, reason=reply.reason, headers=headers, body=chunk or None)
        await whole.prepare(request)
        await whole.write_eof()
        if observation:
            observation.feed(chunk)
        return whole

    with _failing_with_its_connection(reply):
        response = _streamed_response(request, reply, headers)
        writer = await response.prepare(request)
        assert writer is not None
        if chunk:
            await writer.write(chunk)
        writer.send_headers()
        if observation:
            observation.feed(chunk)
        last_chunk_ends_it = "Transfer-Encoding" in reply.headers
        while chunk := await content.readany():
            await (
                writer.write_eof(chunk) if last_chunk_ends_it and content.at_eof() else writer.write(chunk)
            )
            if observation:
                observation.feed(chunk)
    return response


def _streamed_response(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, headers: CIMultiDict[str]
) -> web.StreamResponse:
    if "Content-Length" in headers or request.version < aiohttp.HttpVersion11:
        return web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
    response = web.Response(status=reply.status, reason=reply.reason, headers=headers)  # holds its head back
    response.enable_chunked_encoding()
    return response


@contextlib.contextmanager
def _failing_with_its_connection(reply: aiohttp.ClientResponse) -> Iterator[None]:
    """After a malformed chunk aiohttp leaves the reader waiting for ever, and it takes a reset for an end."""
    content, protocol = reply.content, reply.connection.protocol if reply.connection else None
    closed = None if protocol is None else protocol.closed

    def fail(_: object = None) -> None:
        if not content.is_eof():
            content.set_exception(aiohttp.ClientPayloadError())

    if closed is None:
        fail()
        yield
        return
    closed.remove_done_callback(_was_reset)  # a pooled connection needs it only once
    closed.add_done_callback(_was_reset)
    closed.add_done_callback(fail)
    try:
        yield
    finally:
        closed.remove_done_callback(fail)
    unframed = "Content-Length" not in reply.headers and "Transfer-Encoding" not in reply.headers
    if unframed and closed.done() and _was_reset(closed):
        raise aiohttp.ClientPayloadError


def _was_reset(closed: "asyncio.Future[None]") -> bool:
    """Asking also keeps asyncio from reporting the exception as never retrieved."""
    return not closed.cancelled() and closed.exception() is not None
