"""One reply's bytes in; its head, body and ending out. llhttp does the parsing, and nothing here does I/O."""

import re
from collections import deque

import httptools
from multidict import CIMultiDict

from agenthint_proxy.cache.provider import LLAMA_CPP
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.net import failures
from agenthint_proxy.net.failures import Failure
from agenthint_proxy.relay.headers import decode_headers, options_in

MAX_INTERIM_REPLIES = 16  # that wait to be passed on
_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+ *")
_CODINGS: tuple[set[str], ...] = (set(), {"chunked"}, {"identity"})


class _Stop(Exception):
    """Raised in a callback, it makes llhttp leave the rest of the bytes alone."""


class ReplyParser:
    """It comes to exactly one of `has_ended` and `failure`, and takes no bytes after that."""

    def __init__(self, limits: Limits, head_only: bool = False) -> None:
        self.status = 0
        """0 until the whole head of the final reply has been accepted."""
        self.interim: deque[tuple[int, bytes, CIMultiDict[str]]] = deque(maxlen=MAX_INTERIM_REPLIES)
        """The status, reason and headers of each 1xx reply. Whoever passes them on clears it."""
        self.reason = b""
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.has_body = not head_only
        self.body: list[bytes] = []
        """What has been accepted, without its framing. Whoever passes it on clears it."""
        self.trailers: CIMultiDict[str] | None = None
        self.is_untouched = True
        self.has_ended = False
        self.failure: Failure | None = None
        self.leaves_connection_clean = False
        """The reply has ended where it said it would, and nothing has come since."""

        self._limits = limits
        self._fields: list[tuple[bytes, bytes]] = []
        self._bytes_without_progress = 0
        self._ends_at_close = self._keeps_alive = False
        self._unseen_codings: set[str] = set()
        """Those that the head announces, until llhttp has found the first chunk."""
        # Built-in methods, as llhttp calls these two for every event.
        self.on_body, self.on_chunk_header = self.body.append, self._unseen_codings.clear
        self._llhttp: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # Common clients accept these flaws. The framing is written anew, so none of them can mislead ours.
        self._llhttp.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_keep_alive=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        if self._llhttp is None:
            self.leaves_connection_clean = False
            return
        self.is_untouched = False
        self._bytes_without_progress += len(data)
        try:
            self._llhttp.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(failures.BAD_REPLY)
        if self.has_ended:
            self._llhttp = None
        elif self.body and self._unseen_codings:  # it read the head otherwise, so this is framing
            self.body.clear()
            self.fail(failures.BAD_REPLY)
        elif self.body:
            self._bytes_without_progress = 0
        elif self._bytes_without_progress > 2 * self._limits.max_header_bytes + KIB:
            self.fail(failures.BAD_REPLY)  # httptools would gather a line that never ends

    def feed_close(self, was_reset: bool) -> None:
        if self._ends_at_close and not was_reset and not self.failure:
            self.has_ended = True
        self.fail(failures.DISCONNECTED)

    def fail(self, failure: Failure) -> None:
        """Give the connection up. A reply that has ended stays whole."""
        self._llhttp, self.leaves_connection_clean = None, False
        if not self.has_ended:
            self.failure = self.failure or failure

    # What follows is called by llhttp.

    def on_message_begin(self) -> None:
        if self.has_ended:
            raise _Stop
        self.reason = b""

    def on_status(self, piece: bytes) -> None:
        self.reason += piece
        if len(self.reason) > self._limits.max_header_bytes or 0 in piece:
            raise _Stop

    def on_header(self, name: bytes, value: bytes) -> None:
        limits, self._bytes_without_progress = self._limits, 0
        self._fields.append((name.rstrip(), value.strip(b" \t")))
        if value.rstrip(b" ").endswith(b"\t") and name.rstrip().lower() == b"transfer-encoding":
            raise _Stop  # llhttp would not see "chunked", and the framing would pass for the body
        is_too_long = len(name) + len(value) > limits.max_header_bytes
        if is_too_long or len(self._fields) > limits.max_headers or 0 in value or not _NAME.fullmatch(name):
            raise _Stop

    def on_headers_complete(self) -> None:
        assert self._llhttp is not None
        status, headers = self._llhttp.get_status_code(), decode_headers(self._fields)
        self._fields, self._bytes_without_progress = [], 0
        length, codings = headers.get("Content-Length"), options_in(headers, "Transfer-Encoding")
        if (length is not None and (codings or not length.isdecimal())) or codings not in _CODINGS:
            raise _Stop
        announces_body = bool(codings or (length and length.strip("0")))
        if status < 200:
            if status < 100 or status == 101 or announces_body:
                raise _Stop
            self.interim.append((status, self.reason, headers))
            return

        self.status, self.headers = status, headers
        if not self.has_body:  # llhttp cannot be told so, and would lose its place
            self.has_ended = True
            raise _Stop
        self.has_body = status not in (204, 304)
        self._keeps_alive = self._llhttp.should_keep_alive() and (self.has_body or not announces_body)
        # llama.cpp hangs up after a stream, and does not say so.
        if codings and headers.get("Server") == LLAMA_CPP:
            self._keeps_alive = False
        self._unseen_codings |= codings & {"chunked"}
        self._ends_at_close = length is None and "chunked" not in codings

    def on_message_complete(self) -> None:
        if self.status:
            self.trailers = decode_headers(self._fields) if self._fields else None
            self.has_ended, self.leaves_connection_clean = True, self._keeps_alive
