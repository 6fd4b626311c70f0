"""Closes the client connections that send nothing, since each of them takes one of the process's files."""

import sys
import time
from collections.abc import Iterable

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.relay.aiohttp_internals import ClientConnection
from agenthint_proxy.relay.peeking import Peeker
from agenthint_proxy.telemetry.logs import Log

OTHER_FILES = 64  # the store, the log, the reporter, and connections that are being opened or closed
CHECK_EVERY = 16  # new connections
SPARED = 32  # the newest silent connections, whose requests may be on their way


def _file_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


class SilentConnections:
    def __init__(self, limits: Limits, log: Log) -> None:
        self._head_s, self._keep_alive_s = limits.upload_idle_ms / 1000, limits.client_keep_alive_ms / 1000
        self._log, self._files, self._warned = log, _file_limit(), False
        self.interval_s = min(1, self._head_s / 4, self._keep_alive_s / 4)

    def close_overdue(self, connections: Iterable[ClientConnection]) -> None:
        now = time.monotonic()
        for connection in connections:
            if not connection.is_waiting:
                continue
            if connection.head_began is not None:
                if now - connection.head_began > self._head_s:
                    close_unless_in_use(connection)
            elif connection.waiting_since is None:
                connection.waiting_since = now
            elif now - connection.waiting_since > self._keep_alive_s:
                close_unless_in_use(connection)

    def make_room(self, connections: list[ClientConnection]) -> None:
        """Every client may need a second file for the upstream. Past that, the longest silent ones go."""
        room = (self._files - OTHER_FILES) // 2
        if len(connections) <= room:
            return
        if not self._warned:
            self._warned = True
            self._log(
                "warning",
                f"near the limit of {self._files} open files, so silent connections are closed early",
            )
        now = time.monotonic()
        silent = sorted(
            (each for each in connections if each.is_waiting),
            key=lambda each: each.head_began or each.waiting_since or now,
        )
        # One that has served a call is likelier to be used again than one that owes its head.
        going = sorted(silent[:-SPARED], key=lambda each: each.head_began is None)
        for connection in going[: len(connections) - room + room // 8]:
            close_unless_in_use(connection)


def close_unless_in_use(connection: ClientConnection) -> None:
    """Unless a request has just arrived, which the event loop has yet to see."""
    if connection.transport is not None and not Peeker(connection.transport).peek():
        connection.force_close()
