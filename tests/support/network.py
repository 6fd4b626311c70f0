"""A small company's network on loopback: two providers, a private CA, and a proxy that reaches the makers."""

import asyncio
import contextlib
import json
import ssl

import trustme
from yarl import URL

from tests.support.provider import Provider

MAKERS = ("api.anthropic.com", "api.openai.com", "chatgpt.com", "api.cerebras.ai", "api.deepseek.com")
MODEL_PATHS = ("/completions", "/messages", "/responses")


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


class Network:
    """`a` and `b` are the providers. The company's proxy leads to `a`, whatever host it is asked for."""

    @classmethod
    async def open(cls, stack, folder, is_secure):
        self, self.authority = cls(), trustme.CA()
        self.ca_file = str(folder / "private-ca.pem")
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert("127.0.0.1", "localhost", "llm.corp.example", *MAKERS).configure_cert(
            self.tls
        )
        self.a, self.b = [
            await stack.enter_async_context(Provider().serving(tls=self.tls if is_secure else None))
            for _ in "ab"
        ]
        self.proxied = []
        server = await asyncio.start_server(self._proxy, "127.0.0.1", 0)
        stack.callback(server.close)
        self.proxy_url = f"http://staff:word@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return self

    async def _proxy(self, reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(" ", 2)
            url = URL(f"http://{target}" if method == "CONNECT" else target)
            if b"c3RhZmY6d29yZA==" not in head:
                writer.write(b"HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n")
                return
            self.proxied.append((url.host, url.port))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.a.port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if method == "CONNECT" else far_writer.write(head)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    def calls(self, provider=None):
        return [
            each
            for provider in ([provider] if provider else [self.a, self.b])
            for each in provider.received
            if each.method == "POST" and URL(each.target).path.endswith(MODEL_PATHS)
        ]

    def seen(self):
        """All that could tell one way of making the model calls from another, but for ports and hints."""
        return {
            (
                name,
                each.headers["Host"].replace(str(provider.port), "PORT"),
                each.target.replace(str(provider.port), "PORT"),
                key_of(each),
                each.headers.get("anthropic-beta"),
                each.headers.get("Content-Encoding") or shape_of(json.loads(each.body)),
                ((host := URL(f"http://{each.headers['Host']}").host), host in dict(self.proxied)),
            )
            for name, provider in (("a", self.a), ("b", self.b))
            for each in self.calls(provider)
        }


def key_of(call):
    values = {call.headers.get(name, "").removeprefix("Bearer ") for name in ("Authorization", "X-Api-Key")}
    return " ".join(sorted(values - {""}))


def shape_of(body):
    return body.get("model"), *sorted(body), len(body.get("tools", ()))
