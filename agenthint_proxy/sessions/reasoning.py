"""Reasoning that a model writes into its reply's text, and that agents cut out before they send it back."""

import re

from msgspec.structs import replace

from agenthint_proxy.facts.history import TEXT, digests_in, history_of
from agenthint_proxy.facts.reply import Reply

# A chat template may open the reasoning in the prompt, so that the reply has only the closing tag.
_CLOSING_TAG = re.compile(r"</(?:\w{1,12}:)?(?:think|thinking|analysis|scratchpad)>")


def set_apart(reply: Reply) -> Reply:
    """With only the answer as its text, and with that as another form in which it may come back."""
    if reply.flat or not (tag := _CLOSING_TAG.search(reply.text)):
        return reply
    answer = reply.text[tag.end() :].strip()
    calls = [digest for digest in digests_in(reply.digests) if digest[:1] != TEXT]
    form = history_of([(TEXT, answer)] if answer else []) + b"".join(calls)
    return replace(reply, text=answer, other_choices=(*reply.other_choices, form)) if form else reply
