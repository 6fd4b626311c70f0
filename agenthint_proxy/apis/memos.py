"""Gives what `prompts.py` gives, with work that follows what is new in a request.

A message that a client leaves alone is known by its hash, wherever the rest changes. Where it leaves the
whole beginning alone, as most do, a bookmark cuts that out before the body is even split. Every memo's key
is a hash of all the bytes that its answer comes from, so forgetting only costs time.
"""

import secrets
from itertools import compress, repeat
from operator import not_
from typing import Any, cast

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from agenthint_proxy.apis import spans
from agenthint_proxy.apis.base import Api, Envelope
from agenthint_proxy.apis.bookmarks import AT_START, MESSAGES_PER_MOVE, WORTH_SKIPPING, Bookmark, Bookmarks
from agenthint_proxy.apis.digests import Digested, MessageDigests
from agenthint_proxy.apis.errors import Unreadable
from agenthint_proxy.apis.exact import FaultHandler
from agenthint_proxy.apis.outlines import Outliner
from agenthint_proxy.apis.prompts import PromptReader
from agenthint_proxy.apis.request_text import ALWAYS_PARSED, RequestText
from agenthint_proxy.apis.sizes import LARGE_BYTES, check_text_size, is_quick
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.facts.history import Piece
from agenthint_proxy.facts.outline import SystemText, Tools
from agenthint_proxy.facts.recent import Recent
from agenthint_proxy.facts.request import Prompt

MESSAGES_BYTES = 8 * MIB  # some 58,000 messages
BOOKMARKS_BYTES = 8 * MIB
OUTLINES_BYTES = MIB // 2
MODELS, SPANS = 1024, 4096
MESSAGE_OVERHEAD_BYTES, OUTLINE_OVERHEAD_BYTES = 120, 400

_PLACEHOLDER = b'{"%b":0}' % secrets.token_hex(8).encode()


def new_message_memo() -> Recent[MessageDigests]:
    """Readers of several APIs may share it, and so one bound on their memory."""
    return Recent(MESSAGES_BYTES, len, MESSAGE_OVERHEAD_BYTES)


class RememberingReader(PromptReader):
    def __init__(
        self, api: Api[Any], max_messages: int, on_fault: FaultHandler, messages: Recent[MessageDigests]
    ) -> None:
        super().__init__(api, max_messages, on_fault)
        self._messages, self._seed = messages, xxh3_64_intdigest(api.name.encode())
        self._outliner, self._bookmarks = _RememberingOutliner(), Bookmarks(BOOKMARKS_BYTES)

    def read_if_quick(self, body: bytes) -> Prompt | None:
        """None when that, or any of its text that may be asked for later, is too slow for the event loop."""
        if len(body) <= WORTH_SKIPPING:
            return super().read(body)
        if len(body) > LARGE_BYTES:
            return None
        bookmark = self._bookmarks.find(body)
        rest = _without(bookmark, body)
        text = self._text(body, bookmark, rest) if bookmark.opens_quickly and is_quick(rest) else None
        return self._prompt(text) if text else None

    def read(self, body: bytes) -> Prompt:
        """It also parses the text that the event loop may ask for."""
        check_text_size(body)
        bookmark = self._bookmarks.find(body)
        text = self._text(body, bookmark, _without(bookmark, body)) or self._text(body, AT_START, body)
        assert text is not None
        prompt = self._prompt(text)
        text.parse_ahead()
        return prompt

    def _text(self, body: bytes, bookmark: Bookmark, rest: bytes) -> RequestText | None:
        """None when the bookmark turns out not to fit."""
        envelope = self._api.open(body) if bookmark is AT_START else self._open_rest(rest)
        if envelope is None:
            return None
        messages, before = envelope.messages, bookmark.digested
        wants_bookmark = before.count or not self._begins_anew(messages)
        digests, last_pieces = self._digest(messages)
        if bookmark is AT_START:
            before = Digested.before(messages, digests)
        text = RequestText(self._api, body, envelope, before.followed_by(digests), last_pieces)
        # A bookmark stays short of the latest messages, which clients still change and matching may read.
        settled = (
            (text.count_before_latest() - before.count) // MESSAGES_PER_MOVE * MESSAGES_PER_MOVE
            if wants_bookmark
            else 0
        )
        if settled > 0:
            self._bookmarks.advance(body, bookmark, messages, before.followed_by(digests[:settled]))
        return text if settled >= 0 else None

    def _open_rest(self, rest: bytes) -> Envelope | None:
        try:
            envelope = self._api.open(rest)
        except Unreadable:
            return None
        # The parser's word that what was cut out did begin the messages.
        return envelope if envelope.messages and bytes(envelope.messages.pop(0)) == _PLACEHOLDER else None

    def _begins_anew(self, messages: list[Raw]) -> bool:
        """Its history is known, but not how it begins. A bookmark is of no use to such a client."""
        known = self._messages.get_each(self._keys(messages[: 2 * MESSAGES_PER_MOVE]))
        return any(known[MESSAGES_PER_MOVE:]) and not all(known[:MESSAGES_PER_MOVE])

    def _keys(self, messages: list[Raw]) -> list[int]:
        return list(map(xxh3_64_intdigest, messages, repeat(self._seed)))

    def _digest_earlier(self, messages: list[Raw]) -> list[MessageDigests]:
        keys = self._keys(messages)
        known = self._messages.get_each(keys)
        if all(known):
            return cast(list[MessageDigests], known)
        missing = list(map(not_, known))
        read = super()._digest_earlier(list(compress(messages, missing)))
        self._messages.put_each(dict(zip(compress(keys, missing), read, strict=True)))
        in_order = iter(read)
        return [digests or next(in_order) for digests in known]

    def _digest(self, messages: list[Raw]) -> tuple[list[MessageDigests], list[Piece]]:
        """The last few are remembered too, as they are earlier ones in the next request."""
        digests, last_pieces = super()._digest(messages)
        if len(messages) > ALWAYS_PARSED:  # many a first request has no next
            last = slice(-ALWAYS_PARSED, None)
            self._messages.put_each(dict(zip(self._keys(messages[last]), digests[last], strict=True)))
        return digests, last_pieces


def _without(bookmark: Bookmark, body: bytes) -> bytes:
    """The body with one placeholder for the messages that the bookmark covers."""
    if bookmark is AT_START:
        return body
    view = memoryview(body)
    return b"".join([view[: bookmark.start], _PLACEHOLDER, view[bookmark.end :]])


class _RememberingOutliner(Outliner):
    """Sessions then share these objects, which saves memory too."""

    def __init__(self) -> None:
        self._models: Recent[tuple[str | None, int]] = Recent(MODELS)
        self._spans: Recent[bytes] = Recent(SPANS)
        self._tools: Recent[tuple[Tools, int]] = Recent(
            OUTLINES_BYTES, lambda known: len(known[0].digests) + len(known[0].names), OUTLINE_OVERHEAD_BYTES
        )
        self._systems: Recent[tuple[SystemText, int]] = Recent(
            OUTLINES_BYTES, lambda known: len(known[0].spans), OUTLINE_OVERHEAD_BYTES
        )

    def model(self, raw: Raw) -> tuple[str | None, int]:
        key = xxh3_64_intdigest(raw)
        return self._models.get(key) or self._models.put(key, super().model(raw))

    def tools(self, raw: Raw) -> tuple[Tools, int]:
        key = xxh3_64_intdigest(raw)
        return self._tools.get(key) or self._tools.put(key, super().tools(raw))

    def system(self, text: RequestText, leading: int) -> tuple[SystemText, int]:
        key = xxh3_64_intdigest(text.envelope.instructions, text.digested.leading_hash if leading else 0)
        return self._systems.get(key) or self._systems.put(key, super().system(text, leading))

    def span_digests(self, windows: list[tuple[str, int, int]]) -> list[bytes]:
        """A system text that changes at every call mostly keeps its spans."""
        keys = list(map(hash, windows))
        return [
            known or self._spans.put(key, spans.digest(*window))
            for key, window, known in zip(keys, windows, self._spans.get_each(keys), strict=True)
        ]
