"""A replica's life with Valkey: it joins, stays in touch, goes on alone when it must, and joins again."""

import asyncio
import contextlib
import math
import re
import secrets
from collections.abc import Callable

from msgspec.structs import replace
from valkey.asyncio import Connection
from yarl import URL

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.tenants import Tenants
from agenthint_proxy.net.outbound import displayed
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.timers import what_is_due
from agenthint_proxy.store.base import SECRET_SIZE, Store
from agenthint_proxy.store.call_storage import Unavailable
from agenthint_proxy.store.valkey import names
from agenthint_proxy.store.valkey.calls import ValkeyCalls
from agenthint_proxy.store.valkey.link import ANSWER_S, FAILURES, SCRIPTS, Link, cause_of, connect
from agenthint_proxy.store.valkey.peers import Peers
from agenthint_proxy.store.valkey.sessions import FleetSessions
from agenthint_proxy.store.valkey.statistics import load_snapshot
from agenthint_proxy.store.valkey.table import SessionTable, lifetime_ms
from agenthint_proxy.telemetry.logs import Log, Outage

HEARTBEAT_S, ALIVE_MS = 0.5, 10_000
FIRST_RETRY_S, LONGEST_RETRY_S = 0.02, 1.0
OTHERS_REJOIN_MS = 2000  # after Valkey has lost its state, the other replicas bring theirs within this
UPLOADED_AT_ONCE = 50
UNKNOWN_VERSION = -1
SESSION_BYTES, LOGGED_CALL_BYTES = 15_000, 1200  # in Valkey's memory, as benchmarks/replicas.py finds them
FLEET_KEYS = [names.GENERATION, names.SERVER, names.SECRET, names.RECENT, names.TIMERS]
FLEET_KEYS += [names.STATE + state for state in State]


class Membership(Store):
    calls: ValkeyCalls

    def __init__(
        self,
        url: str,
        max_calls: int,
        sessions: FleetSessions,
        tenants: Tenants,
        clock: Clock,
        log: Log,
        describe_upstreams: Callable[[], list[Document]],
    ) -> None:
        outage = Outage(log, "Valkey cannot be used; this replica goes on from memory")
        super().__init__(displayed(URL(url)), sessions.registry, outage)
        self._url, self._sessions, self._tenants, self._clock, self._log = url, sessions, tenants, clock, log
        self.calls = ValkeyCalls(url, lifetime_ms(sessions.registry.delays) - names.GRACE_MS, max_calls)
        self._name = secrets.token_hex(8)
        self._peers = Peers(self._name, describe_upstreams, sessions.registry.statistics)
        self._complete_at = -math.inf

    def health(self) -> Document:
        table = self._sessions.table
        cause = table.link.failure.result() if table and table.link.failure.done() else self._outage.cause
        return super().health() | {
            "ok": cause is None,
            "error": cause and f"Valkey: {cause}; this replica goes on from memory",
            "written": self._sessions.commits,
            "replica": self._peers.own_name,
            "other_replicas": [] if cause else self._peers.describe(),
        }

    async def run(self) -> None:
        wait_s = FIRST_RETRY_S
        while True:
            try:
                await self._take_part()
            except FAILURES as error:
                cause = cause_of(error)
            except Exception as error:
                cause = "an internal fault"
                self._log.fault("store", error)
            wait_s = min(2 * wait_s, LONGEST_RETRY_S) if self._outage.cause else FIRST_RETRY_S
            self._outage.note(cause)
            self.ready.set()
            await asyncio.sleep(wait_s)

    async def close(self) -> None:
        await self.calls.aclose()

    async def _take_part(self) -> None:
        """Returns only by raising."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((link := Link(await connect(self._url))).close)
            stack.push_async_callback((subscription := await connect(self._url)).disconnect, nowait=True)
            async with asyncio.timeout(ANSWER_S):
                await subscription.send_command("SUBSCRIBE", names.REPLICA + self._name, names.PEERS_CHANNEL)
                await subscription.read_response()
                table = await self._join(link)
            heard = asyncio.Event()
            stack.callback(asyncio.create_task(self._listen(subscription, link, heard)).cancel)
            await self._bring_back(table)

            self._sessions.table = table
            stack.callback(setattr, self._sessions, "table", None)
            stack.callback(setattr, self._registry, "is_incomplete", True)
            if self._outage.cause:
                self._log("info", "Valkey is back", sessions_brought_back=self._restored)
            self._outage.cause = None
            while not link.failure.done():
                self._registry.is_incomplete = self._clock() < self._complete_at
                table.delays = self._registry.delays  # a reload may have changed them
                self.ready.set()
                await asyncio.wait([link.failure], timeout=HEARTBEAT_S)
                async with asyncio.timeout(ANSWER_S):
                    await self._say_alive(link)
                    await table.compare_clocks()
                    await self._peers.publish(link, lifetime_ms(table.delays))
                    # A load balancer may drop a connection without a word, above all an idle one.
                    heard.clear()
                    await subscription.send_command("PING")
                    await heard.wait()
            raise Unavailable(link.failure.result())

    async def _join(self, link: Link) -> SessionTable:
        await asyncio.gather(*[link.send("SCRIPT", "LOAD", script) for script in SCRIPTS.values()])
        delays, secret = self._registry.delays, self._tenants.secret or secrets.token_bytes(SECRET_SIZE)
        await link.measure_distance()
        generation, self._tenants.secret, memory = await link.run(
            "join", secrets.token_hex(8), secret, lifetime_ms(delays)
        )
        info = dict(re.findall(r"(\w+):(\S+)", memory.decode()))
        max_memory = int(info.get("maxmemory", 0))
        if max_memory and info.get("maxmemory_policy", "noeviction") != "noeviction":
            # Every key of ours expires, so any other policy may drop one part of a session and keep the rest.
            raise Unavailable("it may evict sessions; set its maxmemory-policy to noeviction")
        await self._say_alive(link)
        table = SessionTable(link, generation, self._name, self._clock, delays, self._sessions.open_here)
        await table.compare_clocks()
        if not self._peers.generation:
            self._warn_if_too_small(max_memory)
        elif self._peers.generation != generation:
            self._recall_everything()
        self._peers.generation = generation
        await load_snapshot(link, self._registry.statistics)
        return table

    def _warn_if_too_small(self, max_memory: int) -> None:
        needed = self._registry.max_sessions * SESSION_BYTES + self.calls.max_calls * LOGGED_CALL_BYTES
        if 0 < max_memory < needed:
            self._log(
                "warning",
                "Valkey will fill up: raise its maxmemory, or lower limits.maxSessions and limits.maxCalls",
                maxmemory_mb=max_memory // 10**6,
                needed_mb=needed // 10**6,
            )

    def _recall_everything(self) -> None:
        """Valkey has lost its state, so every copy goes back. The timers that were due have fired already."""
        now = self._clock()
        self._complete_at = now + OTHERS_REJOIN_MS
        for session in list(self._registry.newest_first()):
            if session.id not in self._sessions.unshared:
                self._registry.put(self._caught_up(session, now))
                self._sessions.unshared.add(session.id)

    def _caught_up(self, session: Session, now: float) -> Session:
        while isinstance(change := what_is_due(session, self._registry.delays, now), Change):
            session = change.session
        return session

    async def _bring_back(self, table: SessionTable) -> None:
        unshared = self._sessions.unshared
        while unshared:
            ids = [unshared.pop() for _ in range(min(UPLOADED_AT_ONCE, len(unshared)))]
            sessions = [replace(each, may_lag=True) for each in map(self._registry.get, ids) if each]
            try:
                async with asyncio.timeout(ANSWER_S):
                    await asyncio.gather(*[table.commit(session, merge=True) for session in sessions])
            except BaseException:
                unshared.update(ids)
                raise
            for session in sessions:  # Valkey's version numbers have gone their own way
                if session.id not in unshared and (copy := self._registry.get(session.id)):
                    self._registry.put(replace(copy, version=UNKNOWN_VERSION))
            self._restored += len(sessions)

    async def _say_alive(self, link: Link) -> None:
        for key in FLEET_KEYS:
            link.send("PEXPIRE", key, lifetime_ms(self._registry.delays))
        await link.send("SET", names.REPLICA + self._name, 1, "PX", ALIVE_MS)

    async def _listen(self, subscription: Connection, link: Link, heard: asyncio.Event) -> None:
        try:
            while True:
                kind, *content = await subscription.read_response()
                if kind == b"pong":
                    heard.set()
                elif kind == b"message":
                    self._peers.receive(content[1])
        except FAILURES as error:
            link.fail(cause_of(error))  # without its subscription, the others take this replica for dead
