"""Reads a request into a Prompt, with work that follows what is new in it.

A message that a client leaves alone is known by its hash, wherever the rest changes. Where it leaves
the whole beginning alone, as most do, a bookmark cuts that out before the body is even split.
"""

import contextlib
import secrets
from typing import Any

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.bookmarks import BLOCK, LATEST, WORTH_SKIPPING, Bookmark, Bookmarks, count_settled
from agenthint_proxy.apis.decoding import Decoder, first_byte, is_present, is_slow
from agenthint_proxy.apis.digests import Digested, Digester, Record, new_records, opening_system
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.apis.outlines import Outliner
from agenthint_proxy.apis.pacing import leave_loop
from agenthint_proxy.apis.request_text import ALWAYS_PARSED, OPENING, RequestText, clipped
from agenthint_proxy.config.keys import LARGE_BYTES, MIB
from agenthint_proxy.facts.history import RESPONSE, Piece, history_of
from agenthint_proxy.facts.outline import Outline
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt

REMEMBERED_BYTES = 8 * MIB  # of bookmarks; forgetting only costs time

_PLACEHOLDER = b'{"%b":0}' % secrets.token_hex(8).encode()
_AT_START = Bookmark(0, 0, 0, Digested(), 0, False)


class _Block(Struct):
    text: Raw = Raw(b'""')


_blocks = Decoder(list[_Block | str])


def _text_of(instructions: Raw) -> bytes | Raw:
    """As one JSON string, still undecoded, so that a cache marker or a change of form is no change."""
    if first_byte(instructions) != b"[" or len(instructions) > MIB:
        return instructions
    texts = [
        block.encode() if isinstance(block, str) else bytes(block.text)[1:-1]
        for block in _blocks(instructions)
    ]
    return b'"%b"' % b"".join(texts)


def _raise(error: Exception) -> None:
    raise error


class PromptReader:
    def __init__(
        self,
        api: Api[Any],
        max_messages: int,
        on_fault: FaultHandler = _raise,
        records: Recent[Record] | None = None,
    ) -> None:
        """`on_fault` hears of a failure that costs only the prompt's outline."""
        self._api, self._max_messages, self._on_fault = api, max_messages, on_fault
        self._digester = Digester(api, max_messages, records or new_records(), on_fault)
        self._outliner, self._bookmarks = Outliner(), Bookmarks(REMEMBERED_BYTES)

    def read(self, body: bytes) -> Prompt:
        envelope, bookmark = self._open(body)
        messages, previous = envelope.messages, envelope.previous_response_id
        if (count := bookmark.count + len(messages)) > self._max_messages:
            raise TooLarge
        settled = count_settled(messages)
        opens_slowly = bookmark.opens_slowly or any(
            is_slow(messages[at : at + BLOCK]) for at in range(0, OPENING - bookmark.count, BLOCK)
        )
        whole, last_pieces = self._digest(body, bookmark, messages, settled, opens_slowly)
        partial = bool(previous or envelope.conversation)
        if not (whole.history or whole.system or partial):
            raise Unreadable("no_messages")

        text = RequestText(self._api, body, envelope, bookmark.count, last_pieces, whole.sizes)
        # What is slow to parse is parsed now, as it would later be asked for on the event loop.
        if opens_slowly or len(body) > LARGE_BYTES or is_slow([envelope.instructions]):
            leave_loop()
            text.opening()
        if is_slow(messages[settled:-ALWAYS_PARSED]):
            leave_loop()
            text.latest()
        model, outline = self._outline(envelope, whole, text, len(body))
        return Prompt(
            history=whole.history,
            last_two=text.last_two(),
            source=text,
            messages=count,
            has_instructions=is_present(envelope.instructions),
            system=xxh3_64_intdigest(_text_of(envelope.instructions), xxh3_64_intdigest(whole.system)),
            tools=xxh3_64_intdigest(envelope.tools) if is_present(envelope.tools) else 0,
            max_tokens=None if envelope.max_tokens is None else int(min(max(envelope.max_tokens, -1), 2**31)),
            previous=history_of([(RESPONSE, previous)]) if previous else b"",
            conversation=envelope.conversation,
            partial=partial,
            in_thread=envelope.in_thread,
            asks_for_compaction=envelope.asks_for_compaction,
            limits_tool_choice=envelope.limits_tool_choice,
            closing_order=text.closing_order(),
            model=model,
            outline=outline,
        )

    def _open(self, body: bytes) -> tuple[Envelope, Bookmark]:
        """The envelope, less the messages that a bookmark covers."""
        if bookmark := self._bookmarks.find(body):
            view = memoryview(body)
            rest = b"".join([view[: bookmark.start], _PLACEHOLDER, view[bookmark.end :]])
            with contextlib.suppress(Unreadable):
                envelope = self._api.open(rest)
                # The parser's word that what was cut out did begin the messages.
                if len(envelope.messages) > LATEST and bytes(envelope.messages.pop(0)) == _PLACEHOLDER:
                    return envelope, bookmark
        return self._api.open(body), _AT_START

    def _digest(
        self, body: bytes, bookmark: Bookmark, messages: list[Raw], settled: int, opens_slowly: bool
    ) -> tuple[Digested, list[Piece]]:
        """All of the request's digests, and the pieces of its last messages. It moves the bookmark."""
        digester, so_far = self._digester, bookmark.digested
        # A bookmark is of no use to a client that never begins alike twice.
        is_long = settled and len(body) > WORTH_SKIPPING
        moves = is_long and (bookmark.count or digester.remembers(messages[:BLOCK]))
        records, last_pieces = digester.records_of(messages[:-ALWAYS_PARSED]), []
        for raw in messages[-ALWAYS_PARSED:]:
            record, pieces = digester.parse(raw)
            records.append(record)
            last_pieces += clipped(pieces)
        if not bookmark.count:
            # The stored format takes the system text of a long request from its first block only.
            so_far = Digested(opening_system(records[:BLOCK] if settled else records))
        if moves:
            so_far, records = so_far.followed_by(records[:settled]), records[settled:]
            self._bookmarks.advance(body, bookmark, messages[:settled], so_far, opens_slowly)
        whole = so_far.followed_by(records)
        if len(whole.history) > digester.max_history_bytes:
            raise TooLarge
        return whole, last_pieces

    def _outline(
        self, envelope: Envelope, whole: Digested, text: RequestText, size: int
    ) -> tuple[str | None, Outline | None]:
        name = None
        try:
            name, model = self._outliner.model(envelope.model)
            if not whole.lacks_exact_digest:
                return name, self._outliner.outline(envelope, model, whole, text.messages, size)
        except Exception as error:
            self._on_fault(error)
        return name, None
