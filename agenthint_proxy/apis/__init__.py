"""The model APIs: bytes in, plain facts out."""

from collections.abc import Callable
from typing import Any, Protocol

from agenthint_proxy.apis import chat, completions, messages, responses
from agenthint_proxy.apis.base import Api, Endpoint
from agenthint_proxy.apis.memos import RememberingReader, new_message_memo
from agenthint_proxy.facts.request import Prompt

APIS: tuple[Api[Any], ...] = (chat.API, responses.API, responses.COMPACT_API, messages.API)
ENDPOINTS = (*APIS, completions.API)  # last, as Chat's path ends in the same way


def api_at(path: str) -> Endpoint | None:
    """The API that a POST to `path` calls. Providers put it under all kinds of prefixes."""
    for api in ENDPOINTS:
        if path.endswith(api.suffix):
            return api
    return None


class Reader(Protocol):
    """Both methods raise Unreadable."""

    def read_if_quick(self, body: bytes) -> Prompt | None:
        """For the event loop. None when it would take long."""

    def read(self, body: bytes) -> Prompt:
        """For the worker."""


def prompt_readers(max_messages: int, outline_failed: Callable[[Exception], None]) -> dict[str, Reader]:
    """By the name of their API. Each remembers what it has read, so as not to read it twice."""
    known = new_message_memo()
    readers = {api.name: RememberingReader(api, max_messages, outline_failed, known) for api in APIS}
    return {**readers, completions.API.name: completions.CompletionReader()}
