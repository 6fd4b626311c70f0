"""Follows a reply from a copy of its bytes.

A stream is parsed as it comes only until its first token, and at its last event. In
between, chunks are set aside and parsed in batches, which costs far less than one by one.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.codings import inflater_for
from agenthint_proxy.apis.content import hash_without_ids
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.sizes import MAX_TEXT_BYTES
from agenthint_proxy.apis.sse import EventSplitter
from agenthint_proxy.facts.amounts import KIB, MIB
from agenthint_proxy.facts.history import RESPONSE, TEXT, history_of
from agenthint_proxy.facts.ids import tool_call_id_from, tool_name_from
from agenthint_proxy.facts.reply import Outcome, Reply, ToolCall
from agenthint_proxy.facts.request import PLAIN_FORM, ReplyForm

BATCH_BYTES = 16 * KIB
QUICK_EVENTS_BYTES = 96 * KIB  # so much of a stream is parsed in a short time, whatever it holds
QUICK_REPLY_BYTES = MIB  # and a reply that keeps so much is put together in a short time

_OBJECT_OR_NOTHING = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,256}(?:\{|\Z)|\xef\xbb?\Z")


def _safe_to_keep(call: ToolCall) -> ToolCall:
    return ToolCall(tool_call_id_from(call.call_id), tool_name_from(call.name), call.arguments)


class ReplyReader:
    """Raises Unreadable from any method when the reply cannot be followed."""

    def __init__(
        self,
        api: Endpoint,
        content_encoding: str,
        max_event_bytes: int,
        max_bytes: int,
        form: ReplyForm = PLAIN_FORM,
    ) -> None:
        self.assembler = api.assembler(form)
        self._inflater = inflater_for(content_encoding, max_bytes) if content_encoding else None
        self._max_event_bytes, self._max_bytes = max_event_bytes, max_bytes
        self._events: EventSplitter | None = None  # stays None for a reply that is one JSON object
        self._last_event = self.assembler.last_event
        self._pending = bytearray()
        self._inflating: Iterator[bytes] = iter(())
        self._batch = self._parsed = self._parsed_at_last_look = 0

    def take(self, chunk: bytes) -> bool:
        """Set the next bytes aside. True when they may hold news, and `parse` must come before any more."""
        if self._inflater:
            self._inflating = self._inflater.feed(chunk)
            self._inflate()
            return True
        self._pending += chunk
        return len(self._pending) > self._batch or chunk.find(self._last_event) >= 0  # `in` is slower

    def new_tool_calls(self) -> list[ToolCall]:
        """All of a stream's so far, or none if no more of it has come since this was last asked."""
        self.parse()
        is_new, self._parsed_at_last_look = self._parsed > self._parsed_at_last_look, self._parsed
        return self.assembler.tool_calls() if is_new else []

    def may_close(self, chunk: bytes) -> bool:
        return self.is_stream and (self._inflater is not None or self._last_event in chunk or not self._batch)

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def held_bytes(self) -> int:
        """About how much memory the reply takes."""
        window = self._parsed if self._inflater and self._inflater.has_long_window else 0
        return self._unparsed + self.assembler.kept_bytes + window

    @property
    def is_slow_to_parse(self) -> bool:
        if self._events is None and self._is_one_object():  # it is only set aside until its end
            return self._inflater is not None and len(self._pending) > QUICK_EVENTS_BYTES
        return self._unparsed > QUICK_EVENTS_BYTES

    @property
    def is_slow_to_finish(self) -> bool:
        return self._unparsed > QUICK_EVENTS_BYTES or self.assembler.kept_bytes > QUICK_REPLY_BYTES

    @property
    def _unparsed(self) -> int:
        return len(self._pending) + (self._events.unfinished if self._events else 0)

    def _inflate(self) -> bool:
        """Inflate some more. False when that was the last of it."""
        for inflated in self._inflating:
            self._pending += inflated
            if len(self._pending) > QUICK_EVENTS_BYTES:
                return True
        return False

    def _is_one_object(self) -> bool:
        """Or nothing has come yet but a byte-order mark and spaces."""
        return bool(_OBJECT_OR_NOTHING.match(self._pending))

    def parse(self) -> None:
        more = True
        while more and not self.assembler.closed:
            more = self._inflate()
            self._parse_pending()

    def _parse_pending(self) -> None:
        if self._events is None:
            if self._is_one_object():
                if len(self._pending) > self._max_event_bytes:
                    raise TooLarge
                return
            self._events = EventSplitter(self._max_event_bytes)
            self._pending = self._pending.removeprefix(BOM_UTF8)
        pending, self._pending = bytes(self._pending), bytearray()
        unfinished = self._events.unfinished
        for at in range(0, len(pending), QUICK_EVENTS_BYTES):
            if not self.assembler.closed:
                self.assembler.add_events(self._events.feed(pending[at : at + QUICK_EVENTS_BYTES]))
        self._parsed += len(pending) + unfinished - self._events.unfinished
        if self._parsed > self._max_bytes or self.assembler.kept_bytes > MAX_TEXT_BYTES:
            raise TooLarge
        # An event that is half here may be the last one.
        self._batch = BATCH_BYTES if self.assembler.speaking and not self._events.unfinished else 0

    @property
    def response(self) -> bytes:
        """The digest of the reply's id, which a later request may name even if this stream is cut."""
        response_id = self.assembler.response_id
        return history_of([(RESPONSE, response_id)]) if response_id else b""

    def reply(self) -> Reply:
        """What the bytes so far amount to. Call it once."""
        assembler = self.assembler
        if not assembler.closed:
            self.parse()
            if self._events:
                assembler.add_events(self._events.close())
            elif self._pending and not self._pending.isspace():
                body, self._pending = bytes(self._pending), bytearray()
                assembler.add_body(body)
        if assembler.failed or not assembler.finished:
            return Reply(Outcome.FAILED if assembler.failed else Outcome.INCOMPLETE, response=self.response)
        output = assembler.result()
        return Reply(
            Outcome.COMPLETE,
            digests := history_of(output.pieces),
            "\n".join([text for kind, text in output.pieces if kind == TEXT]),
            list(map(_safe_to_keep, output.tool_calls)),
            self.response,
            output.usage,
            output.ending,
            history_of(output.references),
            tuple(map(history_of, output.other_choices)),
            output.compacts,
            output.flat,
            hash_without_ids(digests, output.tool_calls),
            assembler.host,
        )
