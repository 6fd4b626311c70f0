import asyncio
import contextlib
import ssl

import pytest
import trustme

from agenthint_proxy.relay.connection import abort

LOOPS = {"asyncio": asyncio.new_event_loop}
with contextlib.suppress(ImportError):
    import uvloop

    LOOPS["uvloop"] = uvloop.new_event_loop


def pytest_asyncio_loop_factories(item):
    return LOOPS if item.get_closest_marker("both_loops") else {"asyncio": asyncio.new_event_loop}


@pytest.fixture
def listen(stack):
    """Starts a server that speaks whatever `handle` does, and gives its port."""

    async def listen_with(handle, tls=None):
        async def closing(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
                stack.callback(abort, writer.transport)
                await handle(reader, writer)

        server = await asyncio.start_server(closing, "127.0.0.1", 0, ssl=tls)
        stack.callback(server.close)
        return server.sockets[0].getsockname()[1]

    return listen_with


@pytest.fixture
def tls(tmp_path):
    """A server's context. Its `bundle` is the file that makes it trusted."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "models.example").configure_cert(context)
    context.bundle = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(context.bundle)
    return context
