"""Splits a server-sent event stream into its events' data."""

import re

from agenthint_proxy.apis.errors import TooLarge
from agenthint_proxy.apis.runs import with_run_joined

MAX_LINES = 50_000  # in one event, beside those that come with its end

_DATA = re.compile(rb"\ndata:(.*(?:\ndata:.*)*)")
_ERROR_FIELD, _ERROR_PAYLOAD = b"\nerror:", b'{"type":"error","error":true}'  # older llama.cpp


class EventSplitter:
    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._open = bytearray(b"\n")  # the event that has not ended, from the line end before it
        self._after_cr = False
        self._lines = 0
        self.unfinished = 0
        """How many bytes have come of an event that has not ended."""

    def feed(self, data: bytes) -> list[bytes]:
        """The data of each event that ends in these bytes."""
        if not data:
            return []
        split_crlf, self._after_cr = self._after_cr and data.startswith(b"\n"), data.endswith(b"\r")
        if split_crlf:
            data = data[1:]
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        buffer, searched = self._open, len(self._open) - 1
        buffer += data
        end = buffer.rfind(b"\n\n", searched) + 1
        self._lines = 0 if end else self._lines + data.count(b"\n")
        if self._lines > MAX_LINES:
            raise TooLarge
        may_be_too_large, events = len(buffer) > self._limit, bytes(memoryview(buffer)[:end])
        del buffer[:end]
        self.unfinished = len(buffer) - 1
        if not may_be_too_large:
            events = with_run_joined(events)
        events, error, _ = events.partition(_ERROR_FIELD)
        payloads: list[bytes] = _DATA.findall(events)
        if may_be_too_large and max([len(buffer), *map(len, payloads)]) > self._limit:
            raise TooLarge
        if b"\n" in b"".join(payloads):
            payloads = [payload.replace(b"\ndata:", b"\n") for payload in payloads]
        if error:
            payloads.append(_ERROR_PAYLOAD)
        return payloads

    def close(self) -> list[bytes]:
        """The last event's data, where the server left out the blank line after it."""
        return self.feed(b"\r\n\r\n")
