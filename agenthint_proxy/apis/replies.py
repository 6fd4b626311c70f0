"""Follows a reply from a copy of its bytes.

A stream is parsed as it comes only until its first token, and at its last event. In
between, chunks are set aside and parsed in batches, which costs far less than one by one.
"""

import enum
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

import msgspec

from agenthint_proxy.apis.base import Assembler, Endpoint
from agenthint_proxy.apis.codings import inflater_for
from agenthint_proxy.apis.content import hash_without_ids
from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.pacing import pace
from agenthint_proxy.apis.sse import EventSplitter
from agenthint_proxy.apis.stepwise import MAX_BUILT_BYTES
from agenthint_proxy.config.keys import KIB, MIB
from agenthint_proxy.facts.history import RESPONSE, TEXT, history_of
from agenthint_proxy.facts.reply import Outcome, Reply
from agenthint_proxy.facts.request import ReplyForm

BATCH_BYTES = 16 * KIB
QUICK_BYTES = 96 * KIB  # this much is parsed in a short time, whatever it holds
SMALL_BYTES = MIB  # and a reply that holds this much is put together in a short time
OBJECT_BYTES = 64


class ReplyReader:
    """Raises Unreadable from any method when the reply cannot be followed."""

    def __init__(
        self,
        api: Endpoint,
        content_encoding: str,
        max_event_bytes: int,
        max_bytes: int,
        form: ReplyForm | None = None,
    ) -> None:
        self.assembler = api.assembler()
        self.assembler.form = form or self.assembler.form
        self._inflater = inflater_for(content_encoding, max_bytes)
        self._max_event_bytes, self._max_bytes = max_event_bytes, max_bytes
        self._events: EventSplitter | None = None  # stays None for a reply that is one JSON object
        self._last_event = self.assembler.last_event
        self._pending = bytearray()
        self._inflating: Iterator[bytes] = iter(())
        self._batch = self._parsed = 0
        self._kept = self._unmeasured = 0
        """What the assembler held when it was last measured, and the bytes that it has had since."""

    def take(self, chunk: bytes) -> bool:
        """Set the next bytes aside. True when they may hold news, and `parse` must come before any more."""
        if self._inflater:
            self._inflating = self._inflater.feed(chunk)
            self._inflate()
            return True
        self._pending += chunk
        return len(self._pending) > self._batch or chunk.find(self._last_event) >= 0  # `in` is slower

    def may_close(self, chunk: bytes) -> bool:
        return self.is_stream and (self._inflater is not None or self._last_event in chunk or not self._batch)

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def held_bytes(self) -> int:
        """About how much memory the reply takes."""
        window = self._parsed if self._inflater and self._inflater.has_long_window else 0
        return self._unparsed + self._kept + self._unmeasured + window

    @property
    def is_slow_to_parse(self) -> bool:
        if self._events is None and self._is_one_object():  # it is only set aside until its end
            return self._inflater is not None and len(self._pending) > QUICK_BYTES
        return self._unparsed > QUICK_BYTES or self._is_due_for_measuring

    @property
    def is_slow_to_finish(self) -> bool:
        return self._unparsed > QUICK_BYTES or self._kept + self._unmeasured > SMALL_BYTES

    @property
    def _unparsed(self) -> int:
        return len(self._pending) + (self._events.unfinished if self._events else 0)

    @property
    def _is_due_for_measuring(self) -> bool:
        return self._unmeasured > max(SMALL_BYTES // 2, self._parsed // 8)

    def _inflate(self) -> bool:
        """Inflate some more. False when that was the last of it."""
        for inflated in self._inflating:
            self._pending += inflated
            if len(self._pending) > QUICK_BYTES:
                return True
        return False

    def _is_one_object(self) -> bool:
        start = bytes(self._pending[:256]).removeprefix(BOM_UTF8).lstrip()
        return start.startswith(b"{") or BOM_UTF8.startswith(start)

    def parse(self) -> None:
        if self._is_due_for_measuring:
            self._measure()
        more = True
        while more and not self.assembler.closed:
            more = self._inflate()
            self._parse_pending()
            pace()

    def _measure(self) -> None:
        """Most of a stream's bytes are framing, so only the assembler shows how much of it is kept."""
        self._kept, self._unmeasured = _size_of(self.assembler), 0
        if self._kept > MAX_BUILT_BYTES:
            raise TooLarge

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
        for at in range(0, len(pending), QUICK_BYTES):
            if not self.assembler.closed:
                self.assembler.add_events(self._events.feed(pending[at : at + QUICK_BYTES]))
                pace()
        parsed = len(pending) + unfinished - self._events.unfinished
        self._parsed, self._unmeasured = self._parsed + parsed, self._unmeasured + parsed
        if self._parsed > self._max_bytes:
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
        if self._kept + self._unmeasured > SMALL_BYTES:
            self._measure()
        output = assembler.result()
        pace()
        return Reply(
            Outcome.COMPLETE,
            digests := history_of(output.pieces),
            "\n".join([text for kind, text in output.pieces if kind == TEXT]),
            output.tool_calls,
            self.response,
            output.usage,
            output.ending,
            history_of(output.references),
            tuple(map(history_of, output.other_choices)),
            output.compacts,
            output.declined_to_cache,
            output.flat,
            hash_without_ids(digests, output.tool_calls),
            assembler.host,
        )


def _size_of(assembler: Assembler) -> int:
    """About how much memory it takes once its texts are joined. One wide character widens all of them."""
    waiting: list[object] = [assembler]
    objects, characters, width = 0, 0, 1
    while waiting:
        value, objects = waiting.pop(), objects + 1
        if isinstance(value, str):
            characters, width = characters + len(value), width if value.isascii() else 4
        elif isinstance(value, msgspec.Raw):
            characters += len(value)
        elif members := _members(value):
            waiting += filter(None, members)
        pace()
    return OBJECT_BYTES * objects + width * characters


def _members(value: object) -> Iterable[object]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if isinstance(value, list | dict):
        return value.values() if isinstance(value, dict) else value
    return vars(value).values() if hasattr(value, "__dict__") and not isinstance(value, enum.Enum) else ()
