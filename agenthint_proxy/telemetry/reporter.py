"""Sends each change of state to a collector, in order, from a bounded queue."""

import asyncio
import contextlib
import email.utils
import math
import time
from collections import deque
from typing import Any

import aiohttp
import orjson
from yarl import URL

from agenthint_proxy.config.environment import variable
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.hint import pi
from agenthint_proxy.net import outbound
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.status import Reason
from agenthint_proxy.telemetry.logs import Log

FIRST_WAIT_S, LONGEST_WAIT_S = 0.1, 1.0
LONGEST_RETRY_AFTER_S = 60.0
FLUSH_S = 2.0


def payload(session: Session, clock: Clock, config: Config) -> dict[str, Any]:
    status = session.status
    report = {"session": pi.lineage(session), "agent_status": pi.agent_status(status, clock.unix_offset)}
    if status.waiting:
        is_approval = status.question is Reason.APPROVAL
        budget = config.human_approval_wait_ms if is_approval else config.human_input_wait_ms
        left_s = max(0, math.ceil((budget - (clock() - status.wait_began)) / 1000))
        report["prediction"] = {"expected_resume_s": left_s, "next_action": {"state": "running"}}
    return report


def _retry_after_s(value: str) -> float:
    """Seconds or a date; 0 for anything else."""
    try:
        wait = (
            int(value)
            if value.isdecimal()
            else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return 0
    return min(wait, LONGEST_RETRY_AFTER_S)


class Reporter:
    def __init__(self, config: Config, clock: Clock, log: Log) -> None:
        self._config, self._options, self._clock, self._log = config, config.reporting, clock, log
        self._url, self._credentials = outbound.without_credentials(URL(self._options.endpoint))
        self._queue: deque[bytes] = deque(maxlen=self._options.queue_limit)
        self._waiting, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()
        self._attempted, self._is_failing = asyncio.Event(), False
        self._sent = self._failed = self._dropped = 0
        self._last_error: str | None = None

    def health(self) -> dict[str, Any]:
        return {
            "enabled": self._options.enabled,
            "endpoint": outbound.displayed(self._url) if self._options.enabled else "",
            "queued": len(self._queue),
            "sent": self._sent,
            "failed": self._failed,
            "dropped": self._dropped,
            "last_error": self._last_error,
            "failing": self._is_failing,
        }

    async def wait_for_room(self) -> None:
        """Lets what can wait, such as timers, go at a healthy collector's pace. Calls keep half the queue."""
        while 2 * len(self._queue) >= self._options.queue_limit and not self._is_failing:
            self._attempted.clear()
            await self._attempted.wait()

    def follow(self, old: Session | None, new: Session | None) -> None:
        """Report each change of state, but none of a session that may be alive in another proxy."""
        if new is None or new.dormant or (old and not old.dormant and old.status.looks_like(new.status)):
            return
        try:
            body = orjson.dumps(payload(new, self._clock, self._config))
        except Exception as error:
            self._log.fault("reporter", error)
            return
        self._dropped += len(self._queue) == self._queue.maxlen
        self._queue.append(body)
        self._idle.clear()
        self._waiting.set()

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(total=self._options.timeout_ms / 1000)
        try:
            client = outbound.client_for(self._url, self._config.limits, timeout=timeout)
        except (OSError, ValueError):
            self._last_error, self._is_failing = outbound.BAD_ENVIRONMENT, True
            self._log("error", "no report can be sent", cause=self._last_error)
            return
        async with client:
            while await self._waiting.wait():
                while self._queue:
                    try:
                        await self._deliver(client, self._queue.popleft())
                    except Exception as error:
                        self._log.fault("reporter", error)
                        self._failed += 1
                        self._note_attempt(failed=True)
                self._waiting.clear()
                self._idle.set()

    async def flush(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), FLUSH_S)

    async def _deliver(self, client: aiohttp.ClientSession, body: bytes) -> None:
        backoff = FIRST_WAIT_S
        for retries_left in range(self._options.max_retries, -1, -1):
            asked_wait = 0.0
            try:
                async with client.post(
                    self._url, data=body, headers=self._headers(), allow_redirects=False
                ) as reply:
                    if 200 <= reply.status < 300:
                        self._sent += 1
                        self._note_attempt(failed=False)
                        return
                    self._last_error = f"HTTP {reply.status}"
                    self._note_attempt(failed=True)
                    if reply.status < 500 and reply.status not in (408, 429):
                        break
                    asked_wait = _retry_after_s(reply.headers.get("Retry-After", ""))
            except (aiohttp.ClientError, TimeoutError) as error:
                self._last_error = ": ".join(outbound.explain(error))
                self._note_attempt(failed=True)
            if retries_left:
                await asyncio.sleep(max(backoff, asked_wait))
                backoff = min(2 * backoff, LONGEST_WAIT_S)
        self._failed += 1
        if self._failed & (self._failed - 1) == 0:
            self._log("warning", "a report was not delivered", cause=self._last_error, failed=self._failed)

    def _note_attempt(self, failed: bool) -> None:
        self._is_failing = failed
        self._attempted.set()

    def _headers(self) -> dict[str, str]:
        token = variable(self._options.token_env).strip()
        authorization = f"Bearer {token}" if token else self._credentials
        return {"Content-Type": "application/json"} | (
            {"Authorization": authorization} if authorization else {}
        )
