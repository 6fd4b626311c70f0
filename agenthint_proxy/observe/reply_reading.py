"""Reads one reply as it passes, within the limits on memory and on the event loop's time."""

import enum

from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.replies import QUICK_EVENTS_BYTES, ReplyReader
from agenthint_proxy.facts.amounts import MIB
from agenthint_proxy.facts.reply import Outcome, Reply, ToolCall
from agenthint_proxy.facts.request import ReplyForm
from agenthint_proxy.observe.memory_budget import Reservation
from agenthint_proxy.observe.shared import Shared

UNCOUNTED_BYTES = MIB  # of each reply, so that ordinary ones are read however full the budget is


class News(enum.Enum):
    """What a chunk has brought, by how long it takes to parse."""

    QUICK = enum.auto()
    SLOW = enum.auto()


class ReplyReading:
    """No method raises. After a failure, the rest of the reply passes unread."""

    def __init__(self, shared: Shared, api: Endpoint, form: ReplyForm) -> None:
        self.has_spoken = False
        """A stream's first token has been parsed."""
        self._shared, self._api, self._form = shared, api, form
        self._reservation = Reservation(shared.budget)
        self._reader: ReplyReader | None = None
        self._has_last_chunk = False

    def start(self, content_encoding: str) -> None:
        limits = self._shared.limits
        try:
            self._reader = ReplyReader(
                self._api, content_encoding, limits.max_event_bytes, limits.max_inflated_bytes, self._form
            )
        except Exception as error:
            self._stop(error)

    def take(self, chunk: bytes, is_last: bool) -> News | None:
        try:
            if not (reader := self._reader) or not (reader.take(chunk) or is_last):  # nearly every read
                return None
            self._has_last_chunk = is_last
            if reader.held_bytes <= QUICK_EVENTS_BYTES:  # nearly always
                return News.QUICK
            self._reserve(reader)
            may_be_over = reader.is_slow_to_finish and (is_last or reader.may_close(chunk))
            return News.SLOW if may_be_over or reader.is_slow_to_parse else News.QUICK
        except Exception as error:
            self._stop(error)
            return None

    def parse(self) -> bool:
        """Whether the reply's last event has come."""
        try:
            if reader := self._reader:
                reader.parse()
                self.has_spoken = reader.assembler.speaking and reader.is_stream
                return reader.assembler.closed and not reader.is_slow_to_finish
        except Exception as error:
            self._stop(error)
        return False

    def tool_calls_so_far(self) -> list[ToolCall]:
        """Of a stream. Empty when nothing has come since the last look, or when looking would take long."""
        try:
            if (reader := self._reader) and reader.is_stream and reader.held_bytes <= QUICK_EVENTS_BYTES:
                return reader.new_tool_calls()
        except Exception as error:
            self._stop(error)
        return []

    async def parse_in_worker(self) -> Reply | None:
        """The reply, if it is over."""
        reader, self._reader = self._reader, None  # the thread has it to itself
        assert reader is not None

        def parse() -> Reply | None:
            reader.parse()
            return reader.reply() if self._has_last_chunk or reader.assembler.closed else None

        try:
            reply = await self._shared.reply_worker.run(parse)
            self.has_spoken = reader.assembler.speaking and reader.is_stream
            if reply:
                self._stop()
                return reply
            self._reserve(reader)
            self._reader = reader
        except Exception as error:
            self._stop(error)
        return None

    def finish(self, interruption: Outcome | None) -> Reply:
        reply = Reply(interruption or Outcome.UNREAD)
        try:
            if reader := self._reader:
                if interruption is not Outcome.FAILED and not reader.is_slow_to_finish:
                    read = reader.reply()
                    if interruption is None or read.outcome is Outcome.COMPLETE:
                        reply = read
                reply.response = reader.response
        except Exception as error:
            self._stop(error)
        self._stop()
        return reply

    def _reserve(self, reader: ReplyReader) -> None:
        counted = reader.held_bytes - UNCOUNTED_BYTES
        if counted > 0 and not self._reservation.resize(counted):
            raise TooLarge

    def _stop(self, error: Exception | None = None) -> None:
        self._reader = None
        self._reservation.release()
        if error and not isinstance(error, Unreadable):
            self._shared.log.fault("reply_reading", error)
