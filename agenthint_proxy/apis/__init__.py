"""The model APIs: bytes in, plain facts out."""

from typing import Any

from agenthint_proxy.apis import chat, messages, responses
from agenthint_proxy.apis.base import Api

APIS: tuple[Api[Any], ...] = (chat.API, responses.API, responses.COMPACT_API, messages.API)


def api_at(path: str) -> Api[Any] | None:
    """The API that a POST to `path` calls. Providers put it under all kinds of prefixes."""
    for api in APIS:
        if path.endswith(api.suffix):
            return api
    return None
