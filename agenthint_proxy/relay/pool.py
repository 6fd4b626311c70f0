"""The idle connections to one upstream."""

import asyncio
import time
from collections import deque

from agenthint_proxy.relay.connection import UpstreamConnection


class Pool:
    """Servers such as uvicorn drop an idle connection after 5 s, and a POST is never sent twice.

    So the newest connection is used first, and each is given up after `keep_s`.
    """

    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._idle: deque[tuple[float, UpstreamConnection]] = deque()  # with its deadline, oldest first
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def take(self) -> UpstreamConnection | None:
        while self._idle:
            deadline, connection = self._idle.pop()
            if connection.is_reusable and time.monotonic() < deadline and connection.is_quiet():
                return connection
            connection.close()
        return None

    def give_back(self, connection: UpstreamConnection) -> None:
        """It is closed if there is any doubt about it."""
        if self._is_closed or not connection.is_reusable:
            connection.close()
            return
        connection.rest()
        self._idle.append((time.monotonic() + self._keep_s, connection))
        if self._timer is None:
            self._close_overdue()

    def _close_overdue(self) -> None:
        now, self._timer = time.monotonic(), None
        while self._idle and self._idle[0][0] <= now:
            self._idle.popleft()[1].close()
        if self._idle:
            self._timer = asyncio.get_running_loop().call_later(self._idle[0][0] - now, self._close_overdue)

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        while self._idle:
            self._idle.pop()[1].close()
