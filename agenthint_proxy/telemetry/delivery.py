"""POSTs to one address, in order, from a bounded queue and with bounded retries. No call waits for it."""

import asyncio
import contextlib
import email.utils
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import aiohttp
from yarl import URL

from agenthint_proxy.config.environment import setting_in
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.document import Document
from agenthint_proxy.net import outbound
from agenthint_proxy.telemetry.logs import Log, is_worth_a_line

FIRST_WAIT_S, LONGEST_WAIT_S = 0.1, 1.0
LONGEST_RETRY_AFTER_S = 60.0
FLUSH_S = 2.0


class Recipient(NamedTuple):
    url: URL
    token_env: str | None
    """The variable that holds its bearer token. Without one, the URL's user and password serve."""
    timeout_ms: int
    max_retries: int
    queue_limit: int
    limits: Limits


class Post(NamedTuple):
    body: bytes = b""
    query: tuple[tuple[str, str], ...] = ()
    is_outdated: Callable[[], Awaitable[bool]] | None = None
    """Asked before each attempt."""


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


class Delivery:
    """`what` names a post in the log, and `stage` names this sender in the count of faults."""

    def __init__(self, recipient: Recipient, what: str, stage: str, log: Log) -> None:
        self.recipient = recipient
        """It may be replaced at any time. What is queued then goes to the new one."""
        self._what, self._stage, self._log = what, stage, log
        self._queue: deque[Post] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._client: tuple[Recipient, aiohttp.ClientSession] | None = None
        self._attempted, self._is_failing = asyncio.Event(), False
        self._sent = self._failed = self._dropped = 0
        self._last_error: str | None = None

    def health(self) -> Document:
        return {
            "queued": len(self._queue),
            "sent": self._sent,
            "failed": self._failed,
            "dropped": self._dropped,
            "last_error": self._last_error,
            "failing": self._is_failing,
        }

    def add(self, post: Post) -> None:
        self._queue.append(post)
        while len(self._queue) > self.recipient.queue_limit:
            self._queue.popleft()
            self._dropped += 1
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def wait_for_room(self) -> None:
        """Lets what can wait, such as timers, go at a healthy recipient's pace. Calls keep half the queue."""
        while 2 * len(self._queue) >= self.recipient.queue_limit and not self._is_failing:
            self._attempted.clear()
            await self._attempted.wait()

    async def close(self) -> None:
        """What is queued gets a short time to go out."""
        if self._sending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._sending, FLUSH_S)
        await self._close_client()

    async def _send_all(self) -> None:
        while self._queue:
            try:
                await self._deliver(self._queue.popleft())
            except Exception as error:
                self._log.fault(self._stage, error)
                self._failed, self._is_failing = self._failed + 1, True
            self._attempted.set()

    async def _deliver(self, post: Post) -> None:
        backoff = FIRST_WAIT_S
        for retries_left in range(self.recipient.max_retries, -1, -1):
            if post.is_outdated and await post.is_outdated():
                return
            error, wait_s = await self._attempt(post, self.recipient)
            self._is_failing = error is not None
            if error is None:
                self._sent += 1
                return
            self._last_error = error
            self._attempted.set()
            if wait_s is None or not retries_left:
                break
            await asyncio.sleep(max(backoff, wait_s))
            backoff = min(2 * backoff, LONGEST_WAIT_S)
        self._failed += 1
        if is_worth_a_line(self._failed):
            self._log(
                "warning", f"{self._what} was not delivered", cause=self._last_error, failed=self._failed
            )

    async def _attempt(self, post: Post, recipient: Recipient) -> tuple[str | None, float | None]:
        """What went wrong, if anything, and how long to wait if another attempt may help."""
        url, credentials = outbound.without_credentials(recipient.url)
        try:
            client = await self._client_for(recipient)
        except (OSError, ValueError):
            return outbound.BAD_ENVIRONMENT, None
        headers = _headers(post, recipient.token_env, credentials)
        try:
            async with client.post(
                url.extend_query(post.query), data=post.body or None, headers=headers, allow_redirects=False
            ) as reply:
                if 200 <= reply.status < 300:
                    return None, None
                may_pass = reply.status >= 500 or reply.status in (408, 429)
                wait_s = _retry_after_s(reply.headers.get("Retry-After", "")) if may_pass else None
                return f"HTTP {reply.status}", wait_s
        except (aiohttp.ClientError, TimeoutError) as error:
            return ": ".join(outbound.explain(error)), 0

    async def _client_for(self, recipient: Recipient) -> aiohttp.ClientSession:
        if self._client is None or self._client[0] is not recipient:
            await self._close_client()
            timeout = aiohttp.ClientTimeout(total=recipient.timeout_ms / 1000)
            self._client = recipient, outbound.client_for(recipient.url, recipient.limits, timeout=timeout)
        return self._client[1]

    async def _close_client(self) -> None:
        opened, self._client = self._client, None
        if opened:
            await opened[1].close()


def _headers(post: Post, token_env: str | None, credentials: str | None) -> dict[str, str]:
    token = setting_in(token_env)
    authorization = f"Bearer {token}" if token else credentials
    return ({"Content-Type": "application/json"} if post.body else {}) | (
        {"Authorization": authorization} if authorization else {}
    )
