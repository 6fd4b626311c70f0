"""Reads bodies and events as the proxy does, with no sockets."""

import json

from agenthint_proxy.apis import api_at
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.replies import ReplyReader
from tests.support import wire

PATHS = wire.PATHS | {"compact": "/v1/responses/compact"}
QUESTION = {"role": "user", "content": "What do bats eat?"}


def prompt_of(api, *messages, **members):
    body = {"input" if api in ("responses", "compact") else "messages": messages, **members}
    return PromptReader(api_at(PATHS[api]), 1000).read(json.dumps(body).encode())


def coming_back(api, *messages):
    """The digests that these messages add to a request."""
    return prompt_of(api, QUESTION, *messages).history[8:]


def reader_of(api, **options):
    return ReplyReader(api_at(PATHS[api]), "", 1 << 20, 1 << 24, **options)


def reply_of(api, sent, **options):
    """`sent` is a whole body, or a list of events."""
    reader = reader_of(api, **options)
    for chunk in map(wire.event, sent) if isinstance(sent, list) else [json.dumps(sent).encode()]:
        if reader.take(chunk):
            reader.parse()
    return reader.reply()
