"""Reads a request into a Prompt. This is the definition: `memos.py` only comes to the same result sooner."""

from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis.base import Api, token_limit
from agenthint_proxy.apis.decoding import Decoder, first_byte, is_present
from agenthint_proxy.apis.digests import FIXED_BYTES, Digested, MessageDigests, read_messages
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.apis.outlines import Outliner
from agenthint_proxy.apis.request_text import ALWAYS_PARSED, RequestText, clipped
from agenthint_proxy.apis.sizes import check_text_size
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.facts.history import DIGEST_SIZE, RESPONSE, Piece, history_of
from agenthint_proxy.facts.outline import Outline, Tools
from agenthint_proxy.facts.request import Prompt

BATCH = 64  # messages parsed at a time
PIECES_PER_MESSAGE = 2  # on average, at the limit on messages


class _Block(Struct):
    text: Raw = Raw(b'""')


_blocks = Decoder(list[_Block | str])


def _as_one_string(instructions: Raw) -> bytes | Raw:
    """So that a cache marker or a change of form is no change. The stored digest is of undecoded JSON."""
    if not 0 < len(instructions) <= MIB or first_byte(instructions) != b"[":
        return instructions
    texts = [
        block.encode() if isinstance(block, str) else bytes(block.text)[1:-1]
        for block in _blocks(instructions)
    ]
    return b'"%b"' % b"".join(texts)


def _signature(model: Raw, tools: Tools) -> int:
    """Where the tools are too many to name, any change in them counts."""
    names = " ".join(sorted(tools.names.split())).encode() or tools.digests
    return xxh3_64_intdigest(b"%b %b" % (model, names))


def _raise(error: Exception) -> None:
    raise error


class PromptReader:
    """It keeps nothing from one request to the next."""

    def __init__(self, api: Api[Any], max_messages: int, on_fault: FaultHandler = _raise) -> None:
        """`on_fault` hears of a failure that costs only the prompt's outline."""
        self._api, self._max_messages, self._on_fault = api, max_messages, on_fault
        self._max_history_bytes = max_messages * PIECES_PER_MESSAGE * DIGEST_SIZE
        self._outliner = Outliner()

    def read(self, body: bytes) -> Prompt:
        """Raises Unreadable."""
        check_text_size(body)
        envelope = self._api.open(body)
        digests, last_pieces = self._digest(envelope.messages)
        whole = Digested.before(envelope.messages, digests).followed_by(digests)
        return self._prompt(RequestText(self._api, body, envelope, whole, last_pieces))

    def _digest(self, messages: list[Raw]) -> tuple[list[MessageDigests], list[Piece]]:
        """Also the pieces of the last few, whose text nearly every call needs."""
        if len(messages) > self._max_messages:
            raise TooLarge
        earlier = self._digest_earlier(messages[:-ALWAYS_PARSED]) if len(messages) > ALWAYS_PARSED else []
        digests, pieces = read_messages(self._api, messages[-ALWAYS_PARSED:], self._on_fault)
        return earlier + digests, [piece for each in pieces for piece in clipped(each)]

    def _digest_earlier(self, messages: list[Raw]) -> list[MessageDigests]:
        digests, room = [], self._max_history_bytes
        for start in range(0, len(messages), BATCH):
            digests += (batch := read_messages(self._api, messages[start : start + BATCH], self._on_fault)[0])
            if (room := room + FIXED_BYTES * len(batch) - sum(map(len, batch))) < 0:
                raise TooLarge
        return digests

    def _prompt(self, text: RequestText) -> Prompt:
        envelope, whole = text.envelope, text.digested
        if whole.count > self._max_messages or len(whole.history) > self._max_history_bytes:
            raise TooLarge
        previous = envelope.previous_response_id
        if not (whole.history or whole.system or envelope.is_partial):
            raise Unreadable("no_messages")
        model, outline = self._outline(text)
        return Prompt(
            history=whole.history,
            last_two=text.last_two(),
            source=text,
            size=len(text.body),
            messages=whole.count,
            has_instructions=is_present(envelope.instructions),
            system=xxh3_64_intdigest(_as_one_string(envelope.instructions), xxh3_64_intdigest(whole.system)),
            tools=xxh3_64_intdigest(envelope.tools) if is_present(envelope.tools) else 0,
            max_tokens=token_limit(envelope.max_tokens),
            previous=history_of([(RESPONSE, previous)]) if previous else b"",
            conversation=envelope.conversation,
            partial=envelope.is_partial,
            in_thread=envelope.in_thread,
            asks_for_compaction=envelope.asks_for_compaction,
            asks_for_stream=envelope.parameters.asks_for_stream,
            limits_tool_choice=envelope.limits_tool_choice,
            closing_order=text.closing_order(),
            model=model,
            signature=_signature(envelope.model, outline.tools if outline else Tools()),
            outline=outline,
        )

    def _outline(self, text: RequestText) -> tuple[str | None, Outline | None]:
        name = None
        try:
            name, model = self._outliner.model(text.envelope.model)
            if not text.digested.lacks_description:
                return name, self._outliner.outline(text, model)
        except Exception as error:
            self._on_fault(error)
        return name, None
