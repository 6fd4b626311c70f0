"""The ids by which a call is found again in a provider's records and in a trace."""

import re

from agenthint_proxy.agents.base import Headers

# OpenAI, vLLM and most others; Anthropic; Azure; Bedrock.
_REQUEST_ID_HEADERS = ("X-Request-Id", "Request-Id", "Apim-Request-Id", "X-Amzn-RequestId")
_REQUEST_ID = re.compile(r"[A-Za-z0-9][\w.:-]{0,127}", re.ASCII)
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-|\Z)"
)


def request_id_in(headers: Headers) -> str | None:
    for name in _REQUEST_ID_HEADERS:
        if (value := headers.get(name)) and _REQUEST_ID.fullmatch(value):
            return value
    return None


def trace_id_in(headers: Headers) -> str | None:
    found = (value := headers.get("traceparent")) and _TRACEPARENT.match(value)
    return found[1] if found else None
