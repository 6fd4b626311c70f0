"""Follows a reply from a copy of its bytes.

A stream is parsed as it comes only until its first token, and at its last event. In
between, chunks are set aside and parsed in batches, which costs far less than one by one.
"""

from codecs import BOM_UTF8
from typing import Any

from agenthint_proxy.apis.base import Api, TooLarge
from agenthint_proxy.apis.codings import inflater_for
from agenthint_proxy.apis.sse import EventSplitter
from agenthint_proxy.facts.history import RESPONSE, TEXT, history_of
from agenthint_proxy.facts.reply import Outcome, Reply

BATCH_BYTES = 16 * 1024


class ReplyReader:
    """Raises Unreadable from any method when the reply cannot be followed."""

    def __init__(
        self,
        api: Api[Any],
        content_encoding: str,
        max_event_bytes: int,
        max_bytes: int,
        in_thread: bool = False,
    ) -> None:
        self.assembler = api.assembler()
        self.assembler.in_thread = in_thread
        self._inflater = inflater_for(content_encoding, max_bytes)
        self._max_event_bytes, self._room = max_event_bytes, max_bytes
        self._events: EventSplitter | None = None  # stays None for a reply that is one JSON object
        self._last_event = self.assembler.last_event
        self._pending = bytearray()
        self._batch = 0

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes. True when the assembler may have news."""
        if self._inflater:
            chunk = self._inflater.feed(chunk)
        self._pending += chunk
        if len(self._pending) <= self._batch and self._last_event not in chunk:
            return False
        self._parse()
        return True

    def _parse(self) -> None:
        if self._events is None:
            start = bytes(self._pending[:256]).removeprefix(BOM_UTF8).lstrip()
            if start.startswith(b"{") or BOM_UTF8.startswith(start):
                if len(self._pending) > self._max_event_bytes:
                    raise TooLarge
                return
            self._events = EventSplitter(self._max_event_bytes)
            self._pending = self._pending.removeprefix(BOM_UTF8)
        self.assembler.add_events(self._events.feed(bytes(self._pending)))
        self._room -= len(self._pending)
        self._pending.clear()
        if self._room < 0:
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
            self._parse()
            if self._events:
                assembler.add_events(self._events.close())
            elif self._pending.strip():
                assembler.add_body(bytes(self._pending))
        if assembler.failed or not assembler.finished:
            return Reply(Outcome.FAILED if assembler.failed else Outcome.INCOMPLETE, response=self.response)
        output = assembler.result()
        return Reply(
            Outcome.COMPLETE,
            history_of(output.pieces),
            "\n".join([text for kind, text in output.pieces if kind == TEXT]),
            output.tool_calls,
            self.response,
            output.usage,
            output.ending,
            history_of(output.references),
            tuple(map(history_of, output.other_choices)),
            output.compacts,
        )
