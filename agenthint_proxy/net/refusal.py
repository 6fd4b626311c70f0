"""The proxy's own answers, in OpenAI's error shape."""

import orjson
from aiohttp import web


class Refusal(Exception):
    """The message is ours alone: it never quotes a query, a header or a body."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    @property
    def is_upstreams_fault(self) -> bool:
        return self.code.startswith("upstream_")

    def response(self) -> web.Response:
        kind = "proxy_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": f"agenthint-proxy: {self}", "type": kind, "code": self.code}
        body = orjson.dumps({"error": error})
        return web.Response(
            status=self.status, body=body, headers=self.headers, content_type="application/json"
        )
