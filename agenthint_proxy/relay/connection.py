"""One connection to the upstream. It feeds each read to the current reply, and wakes no task."""

import asyncio
import contextlib
import errno
import socket
import time
from collections.abc import Callable

from agenthint_proxy.facts.amounts import KIB
from agenthint_proxy.net import failures
from agenthint_proxy.net.failures import Failure
from agenthint_proxy.relay.peeking import Peeker
from agenthint_proxy.relay.reply_parser import ReplyParser

READ_BYTES = 64 * KIB


def _ignore() -> None:
    pass


def abort(tcp: asyncio.Transport) -> None:
    if not tcp.is_closing() or tcp.get_write_buffer_size():  # asyncio raises for one that has closed
        tcp.abort()


class UpstreamConnection(asyncio.Protocol):
    def __init__(self, reply: ReplyParser) -> None:
        self.reply = reply
        self.on_news: Callable[[], None] = _ignore
        """Called whenever `reply` may have changed."""
        self._asked_first = self._is_paused = False
        self._is_full = self._is_sent = False
        self._on_drained: Callable[[], None] = _ignore
        self._silence: asyncio.TimerHandle | None = None
        self._heard_at = 0.0
        self._tcp: asyncio.Transport | None = None
        self._peeker: Peeker | None = None

    def attach(self, transport: asyncio.Transport, tcp: asyncio.Transport) -> None:
        """`tcp` is what lies under the layers of TLS, if there are any."""
        self._transport, self._tcp = transport, tcp

    def expect(self, reply: ReplyParser) -> None:
        """Begin the next exchange."""
        self.reply, self.on_news = reply, _ignore
        self._asked_first = self._is_sent = False

    # Sending

    def write(self, data: bytes) -> None:
        if not self._is_closing():
            self._transport.write(data)

    def when_drained(self, then: Callable[[], None]) -> None:
        """Call it once the system has taken all but the last few kilobytes, which is usually now."""
        if self._is_full:
            self._on_drained = then
        else:
            then()

    async def drain(self) -> None:
        drained = asyncio.Event()
        self.when_drained(drained.set)
        await drained.wait()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        then, self._on_drained, self._is_full = self._on_drained, _ignore, False
        self._heard_at = time.monotonic()
        then()

    def request_sent(self) -> None:
        self._asked_first = self.reply.is_untouched  # else a second answer may follow
        self._is_sent, self._heard_at = True, time.monotonic()

    def watch_silence(self, allowed_s: float, unsent_before: int = -1) -> None:
        """Fail when the upstream, in its turn, neither takes nor gives a byte for so long."""
        now, unsent = time.monotonic(), self._tcp.get_write_buffer_size() if self._tcp else 0
        waits_for_client = self._is_paused or not (self._is_sent or self._is_full)
        if waits_for_client or (unsent != unsent_before and not self._is_sent):
            self._heard_at = now
        if (left_s := self._heard_at + allowed_s - now) > 0:
            self._silence = asyncio.get_running_loop().call_later(
                left_s, self.watch_silence, allowed_s, unsent
            )
        else:
            self.fail(failures.SILENT)

    # Receiving

    def data_received(self, data: bytes) -> None:
        if self._silence:
            self._heard_at = time.monotonic()
        self.reply.feed(data)
        self.on_news()

    def pause_reading(self) -> None:
        """TCP's, and not TLS's: when the upstream closes, uvloop drops what it has yet to decrypt."""
        if self._tcp and not self._is_closing() and not self.reply.has_ended:
            self._is_paused = True
            self._tcp.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused:
            self._is_paused, self._heard_at = False, time.monotonic()
            if self._tcp and not self._tcp.is_closing():
                self._tcp.resume_reading()

    # Ending

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        was_reset = exc is not None
        if self._tcp and not self.reply.has_ended and (tcp := self._tcp.get_extra_info("socket")):
            with contextlib.suppress(OSError, ValueError):
                # uvloop takes a reset for a plain close when it comes right behind data.
                was_reset |= tcp.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET
                if was_reset and self._transport is self._tcp:
                    self._read_what_is_left(tcp)
        self.reply.feed_close(was_reset)
        self.on_news()

    def _read_what_is_left(self, tcp: socket.socket) -> None:
        """A server may refuse an upload and hang up. If our write fails first, the loop never reads why."""
        with tcp.dup() as copy:
            copy.setblocking(False)
            while data := copy.recv(READ_BYTES):
                self.reply.feed(data)

    def fail(self, failure: Failure) -> None:
        self.reply.fail(failure)
        self.on_news()

    def _is_closing(self) -> bool:
        return self._tcp is None or self._tcp.is_closing() or self._transport.is_closing()

    @property
    def is_reusable(self) -> bool:
        """Each side has said all that it had to say, in its turn, and no more."""
        if not (self._asked_first and self.reply.leaves_connection_clean) or self._is_paused:
            return False
        return not (self._is_closing() or self._is_full or (self._tcp and self._tcp.get_write_buffer_size()))

    def is_quiet(self) -> bool:
        """A busy event loop has yet to hear that the upstream closed, and a POST gets no second try."""
        if self._tcp is None or self._tcp.is_closing():
            return False
        self._peeker = self._peeker or Peeker(self._tcp)
        return self._peeker.peek() is None

    def rest(self) -> None:
        """End the exchange. Whatever comes before the next one closes the connection."""
        self.on_news, self._on_drained = self.close, _ignore
        if self._silence:
            self._silence.cancel()
            self._silence = None

    def close(self) -> None:
        """At once, with nothing more sent. It stops the model, if the reply is unfinished."""
        self.rest()
        self.on_news = _ignore
        self.reply.fail(failures.DISCONNECTED)
        if self._tcp:
            abort(self._tcp)
            self._tcp = None
