"""The sessions in Valkey: one method for each script or query, on one connection."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import orjson
from msgspec.structs import replace

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.ids import is_found_by
from agenthint_proxy.matching.keys import keys_of
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.timers import Delays, next_timer
from agenthint_proxy.store.session_format import dump_session, load_session
from agenthint_proxy.store.valkey.candidates import Assumed, Fetched
from agenthint_proxy.store.valkey.link import Link
from agenthint_proxy.store.valkey.names import CHILDREN, GRACE_MS, RECENT, STATE, name_of, packed

RECHECK_MS = 5000  # a timer that was claimed, or that waits for a request to end, is looked at again
FETCHED_AT_ONCE = 64
NAMES_AT_ONCE = 2000
SKEW_MS = 5  # a smaller difference is left alone, so that one moment always reads the same


def lifetime_ms(delays: Delays) -> int:
    """Of a key. Timers remove a forgotten session; this is for when no replica is left to do so."""
    return int(min(delays.forget, 2**45)) + GRACE_MS


def _to_confirm(assumed: Assumed, offset: float) -> tuple[int, bytes, bytes]:
    return int(assumed.session.last_seen + offset), packed(assumed.its_keys), packed(assumed.unused_keys)


@dataclass
class SessionTable:
    """Each method raises Unavailable, or returns a future that does."""

    link: Link
    generation: bytes
    replica: str
    clock: Clock
    delays: Delays
    open_here: Counter[bytes]
    """The requests that this replica has open, by the name of the session."""
    _skew_ms: int = 0
    """How far Valkey's clock is ahead of this machine's."""
    _offset: float = 0
    """From `clock` to Valkey's, by which all shared times are. A jump of the wall clock leaves it right."""

    async def compare_clocks(self) -> None:
        asked = time.monotonic()
        seconds, microseconds = await self.link.send("TIME")
        least = 1000 * (int(seconds) + int(microseconds) / 1e6 - time.time())
        most = least + 1000 * (time.monotonic() - asked)
        if not least - SKEW_MS <= self._skew_ms <= most + SKEW_MS:
            self._skew_ms = round((least + most) / 2)
        self._offset = self.clock.unix_offset + self._skew_ms

    def _load(self, found: list[list[Any]]) -> dict[bytes, Session]:
        sessions, offset = {}, self._offset
        for name, data, version, epoch, open_elsewhere in found:
            try:
                session = load_session(data, offset, open_elsewhere + self.open_here[name])
                sessions[name] = replace(session, version=version, epoch=epoch)
            except ValueError:
                self.forget(name)
        return sessions

    async def fetch(self, into: Fetched) -> bool:
        """Fetch what is missing. False when there was none of it."""
        ids, keys = {each: name_of(each) for each in into.missing_ids}, list(into.missing_keys)
        into.missing_ids, into.missing_keys = set(), set()
        system_and_tools = packed(into.system_and_tools)
        found, hits = await self.link.run(
            "fetch", self.generation, self.replica, system_and_tools, packed(keys), *ids.values()
        )
        sessions = self._load(found)
        into.by_their_id |= {session_id: sessions.get(name) for session_id, name in ids.items()}
        into.by_their_key |= {key: [] for key in keys}
        for position, names in hits:
            under_key = [sessions[name] for name in dict.fromkeys(names) if name in sessions]
            into.by_their_key[keys[position - 1]] = sorted(under_key, key=into.closeness, reverse=True)
        return bool(sessions)

    async def by_names(self, names: list[bytes]) -> dict[bytes, Session]:
        sessions: dict[bytes, Session] = {}
        for at in range(0, len(names), FETCHED_AT_ONCE):
            some = names[at : at + FETCHED_AT_ONCE]
            found, _ = await self.link.run("fetch", self.generation, self.replica, b"", b"", *some)
            sessions |= self._load(found)
        return sessions

    def commit(
        self, session: Session, opened: int = 0, merge: bool = False, assumed: Assumed | None = None
    ) -> "asyncio.Future[int]":
        """The new version's number, or 0. `opened` is the change in this replica's open requests."""
        name, offset, now = name_of(session.id), self._offset, self.clock()
        due, _ = next_timer(session, self.delays)
        if session.open_requests:  # their replica may die
            due = min(due, now + RECHECK_MS)
        numbers = (
            merge,
            session.version,
            session.call_index,
            session.epoch,
            int(session.last_seen + offset),
            math.ceil(due + offset),
            self.open_here[name] + opened,
            int(now + offset),
            lifetime_ms(self.delays),
        )
        parent_id = session.lineage.parent_id
        return self.link.run(
            "commit",
            self.generation,
            self.replica,
            name,
            dump_session(session, offset),
            packed(keys_of(session)),
            packed(session.system_and_tools),
            session.status.state.value,
            name_of(parent_id) if parent_id else b"",
            orjson.dumps(numbers),
            *(_to_confirm(assumed, offset) if assumed else ()),
        )

    def forget(self, name: bytes, version: int = 0) -> "asyncio.Future[int]":
        return self.link.run("forget", self.generation, name, version, *[state.value for state in State])

    async def claim(self, max_sessions: int) -> tuple[list[bytes], list[bytes]]:
        """Some sessions whose timers are due, and some for which there is no room."""
        now = int(self.clock() + self._offset)
        due, excess = await self.link.run(
            "claim", self.generation, now, now + RECHECK_MS, max_sessions, FETCHED_AT_ONCE
        )
        return due, excess

    async def states(self) -> Counter[State]:
        counts = await asyncio.gather(*[self.link.send("ZCARD", STATE + state) for state in State])
        return Counter(dict(zip(State, counts, strict=True)))

    async def names_in(self, states: Collection[State], start: bytes, count: int) -> list[bytes]:
        """In each of those states, some whose names begin so."""
        ends = (b"[" + start, b"[" + start + b"\xff", "LIMIT", 0, count)
        found = [self.link.send("ZRANGEBYLEX", STATE + state, *ends) for state in states]
        return [name for names in await asyncio.gather(*found) for name in names]

    async def newest(self, skip: int, limit: int, parent_id: str | None = None) -> tuple[int, list[bytes]]:
        """How many there are, of all sessions or of one's children, and the names of some."""
        key = CHILDREN.encode() + name_of(parent_id) if parent_id else RECENT
        total, names = self.link.send("ZCARD", key), self.link.send("ZREVRANGE", key, skip, skip + limit)
        return await total, (await names)[:limit]

    async def search(self, containing: str) -> list[bytes]:
        """It goes page by page, as a long command would hold up every replica's calls."""
        skip = 0
        found: dict[bytes, None] = {}
        while names := (await self.newest(skip, NAMES_AT_ONCE))[1]:
            found |= dict.fromkeys(
                [name for name in names if is_found_by(containing, name.decode(errors="replace"))]
            )
            skip += len(names)
        return list(found)
