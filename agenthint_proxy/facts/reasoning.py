"""Reasoning that a model writes into its reply's text, and that agents cut out before they send it back."""

import re

from msgspec.structs import replace

from agenthint_proxy.facts.history import TEXT, digests_in, history_of
from agenthint_proxy.facts.reply import Reply

TAGS = "<think>", "</think>"
"""What stands between these is in no digest, so they are a part of the store's format."""

# A chat template may open the reasoning in the prompt, so that the reply has only the closing tag.
_CLOSING = r"</(?:\w{1,12}:)?(?:think|thinking|analysis|scratchpad)>"
_CLOSING_TAG, _CLOSING_BYTES = re.compile(_CLOSING), re.compile(_CLOSING.encode())


def answer_in(flat_reply: bytes) -> bytes:
    return _CLOSING_BYTES.split(flat_reply)[-1]


def set_apart(reply: Reply) -> Reply:
    """With only the answer as its text, and with that as another form in which it may come back."""
    if reply.flat or not (tag := _CLOSING_TAG.search(reply.text)):
        return reply
    answer = reply.text[tag.end() :].strip()
    calls = [digest for digest in digests_in(reply.digests) if digest[:1] != TEXT]
    form = history_of([(TEXT, answer)] if answer else []) + b"".join(calls)
    return replace(reply, text=answer, other_choices=(*reply.other_choices, form)) if form else reply
