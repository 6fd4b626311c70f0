"""Tells each router that served a session when it has ended, so that the router stops counting it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from yarl import URL

from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.document import Document
from agenthint_proxy.hint.composer import routing_key
from agenthint_proxy.net.base_urls import beside_v1
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.telemetry.delivery import Delivery, Post, Recipient
from agenthint_proxy.telemetry.logs import Log

TIMEOUT_MS, MAX_RETRIES, MAX_QUEUED = 3000, 2, 10_000


def _router(config: Config) -> Recipient | None:
    """None when this upstream is not sent a session's id, or cannot release one."""
    path = config.router_preset.release_path if config.enabled else None
    if path is None:
        return None
    url = beside_v1(URL(config.upstream or ""), path, keep_query=True)
    return Recipient(url, config.router_token_env, TIMEOUT_MS, MAX_RETRIES, MAX_QUEUED, config.limits)


def _is_over(session: Session) -> bool:
    """A request that is still open may yet reach the router, and pin the session again."""
    return session.status.state is State.FINALIZE and not session.open_requests


class Releaser:
    def __init__(self, config: Config, find: Callable[[str], Awaitable[Session | None]], log: Log) -> None:
        self._find, self._log = find, log
        self._deliveries: dict[str, Delivery] = {}  # one each, so that a dead router holds up no other
        self._releasing: set[str] = set()
        self.configure(config)

    def configure(self, config: Config) -> None:
        routers = {name: router for name, own in config.by_upstream().items() if (router := _router(own))}
        self._releasing = set(routers)
        for name, router in routers.items():
            delivery = Delivery(router, f"a release at the upstream {name}", "releaser", self._log)
            self._deliveries.setdefault(name, delivery).recipient = router

    def health(self) -> dict[str, Document]:
        """By upstream."""
        return {name: each.health() for name, each in self._deliveries.items() if name in self._releasing}

    def follow(self, old: Session | None, new: Session | None) -> None:
        """A session that may be alive in another proxy is left to that one."""
        if not (old and new and _is_over(new)) or new.dormant or _is_over(old):
            return
        post = Post(b"", (("session_id", routing_key(new.id)),), partial(self._has_gone_on, new.id))
        for name in self._releasing.intersection(new.upstreams):
            self._deliveries[name].add(post)

    async def _has_gone_on(self, session_id: str) -> bool:
        """Here or at another replica. A release would then cost it its pin."""
        session = await self._find(session_id)
        return session is not None and session.status.state is not State.FINALIZE

    async def close(self) -> None:
        await asyncio.gather(*(delivery.close() for delivery in self._deliveries.values()))
