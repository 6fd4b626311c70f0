"""One connection to Valkey that all calls share, and the limit on how long one waits for it."""

import asyncio
import contextlib
import hashlib
import math
import ssl
import time
from collections import deque
from collections.abc import Iterator
from importlib import resources
from typing import Any

import libvalkey
from valkey import exceptions
from valkey.asyncio import Connection, ConnectionPool

from agenthint_proxy.matching.index import NEWEST
from agenthint_proxy.store.call_storage import Unavailable
from agenthint_proxy.store.valkey import names

ANSWER_S = 2  # for what no call waits on
PATIENCE_TICKS, TICK_S = 8, 0.005  # with the ticks' own lateness, under 50 ms
FARTHEST_S = 0.025
CALL_ROUND_TRIPS = 4  # the most that placing a call takes, unless replicas contend for its session
ROUND_TRIP_TICKS = 4  # a busy event loop takes so many turns to send a command and read its reply

Argument = bytes | str | int | float

FAILURES = (Unavailable, exceptions.ValkeyError, OSError)

_EMPTIED = "EMPTIED"
_FULL, _READ_ONLY = "it is out of memory", "it is a read-only replica"
_REFUSALS = {
    _EMPTIED: "it has been emptied",
    "maxmemory": _FULL,
    "MISCONF": "it takes no writes, as it cannot save to its disk",
    "NOREPLICAS": "it takes no writes, as too few of its own replicas are in touch",
    "MASTERDOWN": _READ_ONLY,
    "BUSY": "it is busy with another client's script",
}
_CONSTANTS = {**vars(names), "NEWEST": NEWEST, "EMPTIED": _EMPTIED}


def _script(name: str) -> str:
    folder = resources.files(__package__) / "scripts"
    text = (folder / "common.lua").read_text("utf-8") + (folder / f"{name}.lua").read_text("utf-8")
    used = [each for each in _CONSTANTS if each.isupper() and each in text]
    # With this line a full Valkey refuses to be read as well. It has missed commits, so it would mislead.
    flags = "#!lua\n" if name == "fetch" else ""
    return flags + "".join([f"local {each} = {_CONSTANTS[each]!r}\n" for each in used]) + text


SCRIPTS = {name: _script(name) for name in ("join", "fetch", "commit", "forget", "claim", "append_calls")}
_HASHES = {
    name: hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest() for name, text in SCRIPTS.items()
}


def pairs_in(reply: list[bytes]) -> dict[bytes, bytes]:
    """Valkey gives a hash, or members with their scores, as one flat list."""
    return dict(zip(reply[::2], reply[1::2], strict=True))


def cause_of(error: BaseException) -> str:
    """In our own words, as the client's may hold the URL."""
    if isinstance(error, Unavailable):
        return str(error)
    if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
        return "it refused the user or password, or a command"
    if isinstance(error, exceptions.ReadOnlyError):
        return _READ_ONLY
    if isinstance(error, exceptions.OutOfMemoryError):
        return _FULL
    if isinstance(error, exceptions.NoScriptError):
        return "it has lost its scripts, as after a failover or SCRIPT FLUSH"
    if isinstance(error, exceptions.BusyLoadingError):
        return "it is loading its data"
    if isinstance(error, exceptions.ResponseError):
        for sign, cause in _REFUSALS.items():
            if sign in str(error):
                return cause
        return "it refused a command; it must be Valkey, or Redis 7 or later, and no Cluster"
    if isinstance(error.__context__, ssl.SSLError):
        return "the TLS handshake failed, or its certificate is not trusted; SSL_CERT_FILE adds a CA"
    if isinstance(error, TimeoutError | exceptions.TimeoutError):
        return "it does not answer"
    return "it cannot be reached"


async def connect(url: str) -> Connection:
    secure = {"ssl_check_hostname": True} if url.startswith(("rediss:", "valkeys:")) else {}
    pool = ConnectionPool.from_url(url, socket_timeout=None, socket_keepalive=True, **secure)
    connection: Connection = pool.make_connection()  # type: ignore[no-untyped-call]
    try:
        async with asyncio.timeout(ANSWER_S):
            await connection.connect()  # type: ignore[no-untyped-call]
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
    return connection


class Link:
    """Commands go out in order and their replies come back in order, so no call waits for a connection.

    Any failure ends it for good, and fails every command that is waiting.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._loop = connection, asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self._has_unsent = asyncio.Event()
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._replies = self._travel_ticks = 0
        self.failure: asyncio.Future[str] = self._loop.create_future()
        self._tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._read())]

    def send(self, *command: Argument) -> "asyncio.Future[Any]":
        """The reply, or Unavailable."""
        if self.failure.done():
            raise Unavailable(self.failure.result())
        self._unsent.append(libvalkey.pack_command(command))  # the connection's own is far slower
        self._has_unsent.set()
        self._waiting.append(reply := self._loop.create_future())
        return reply

    def run(self, script: str, *arguments: Argument) -> "asyncio.Future[Any]":
        return self.send("EVALSHA", _HASHES[script], 0, *arguments)

    async def measure_distance(self) -> None:
        """Allow calls the time that their commands take to travel. Raises Unavailable if it is too long."""
        round_trip_s = math.inf
        for _ in range(3):
            began = time.monotonic()
            await self.send("PING")
            round_trip_s = min(round_trip_s, time.monotonic() - began)
        if round_trip_s > FARTHEST_S:
            raise Unavailable(
                f"a round trip to it takes over {FARTHEST_S * 1000:.0f} ms, too long for a call"
            )
        self._travel_ticks = int(CALL_ROUND_TRIPS * round_trip_s / TICK_S)

    async def _write(self) -> None:
        with self._failing_on_error():
            while await self._has_unsent.wait():
                self._has_unsent.clear()
                unsent, self._unsent = self._unsent, []
                await self._connection.send_packed_command(b"".join(unsent))

    async def _read(self) -> None:
        with self._failing_on_error():
            while True:
                reply = await self._connection.read_response()
                self._replies += 1
                if not (waiting := self._waiting.popleft()).cancelled():
                    waiting.set_result(reply)

    @contextlib.contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(cause_of(error))

    def fail(self, cause: str) -> None:
        if self.failure.done():
            return
        self.failure.set_result(cause)
        for waiting in self._waiting:
            if not waiting.done():
                waiting.set_exception(Unavailable(cause))
                waiting.exception()  # of a batch, only the first is awaited
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.fail("the proxy is stopping")
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._connection.disconnect(nowait=True)

    @contextlib.contextmanager
    def patience(self) -> Iterator[None]:
        """Fail if the block waits too long. Time in which Valkey kept up and we did not is not counted."""
        ticks, worked = 0, time.thread_time()
        sent = deque([self._replies + len(self._waiting) + 1], ROUND_TRIP_TICKS)  # by each of the last ticks
        timer: asyncio.TimerHandle

        def tick(due: float) -> None:
            nonlocal ticks, worked, timer
            now, worked_before, worked = self._loop.time(), worked, time.thread_time()
            was_busy = max(now - due, worked - worked_before) > TICK_S / 2
            ticks += not (was_busy and self._replies >= sent[0])
            sent.append(self._replies + len(self._waiting))
            if ticks < PATIENCE_TICKS + self._travel_ticks:
                timer = self._loop.call_later(TICK_S, tick, now + TICK_S)
            else:
                self.fail("it did not answer in time for a call")

        timer = self._loop.call_later(TICK_S, tick, self._loop.time() + TICK_S)
        try:
            yield
        finally:
            timer.cancel()
