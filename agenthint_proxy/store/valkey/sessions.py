"""The sessions of several replicas: fetch the candidates, decide, and commit with a version.

A replica keeps a copy of each session that it commits, which spares the fetch when the agent comes back
to it. While Valkey is unavailable it goes on from those, and `membership.py` brings them back afterwards.
"""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Session
from agenthint_proxy.sessions.timers import Fate, what_is_due
from agenthint_proxy.store.call_storage import Unavailable
from agenthint_proxy.store.local import Decide, Listing, LocalSessions, Result, Wanted
from agenthint_proxy.store.valkey.candidates import Assumed, Fetched, Lagging
from agenthint_proxy.store.valkey.names import name_of
from agenthint_proxy.store.valkey.table import SessionTable

MAX_CONFLICTS = 16
LIVE_STATES = [state for state in State if state is not State.FINALIZE]


class FleetSessions(LocalSessions):
    def __init__(self, registry: Registry, clock: Clock) -> None:
        super().__init__(registry, clock)
        self.table: SessionTable | None = None
        self.unshared: set[str] = set()
        """The sessions that have changed in memory only."""
        self.open_here: Counter[bytes] = Counter()
        self.commits = 0
        self._turns: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = weakref.WeakValueDictionary()
        self._updates: set[asyncio.Task[object]] = set()
        registry.keeps_copies = registry.is_incomplete = True
        registry.mirrors.append(lambda old, new: self.unshared.discard(old.id) if old and not new else None)

    def _joined(self) -> SessionTable:
        if not (self.table and self.is_remote):
            raise Unavailable
        return self.table

    @property
    def is_remote(self) -> bool:
        return self.table is not None and not self.table.link.failure.done()

    async def transact(
        self, decide: Decide[Result], wanted: Callable[[], Wanted]
    ) -> tuple[Session | None, Result]:
        likely = wanted()
        # Rivals within one replica take turns. Otherwise all but one would have to start again.
        async with self._turn_of(likely.rivals):
            with contextlib.suppress(Unavailable):
                table = self._joined()
                with table.link.patience():
                    return await self._transact(table, decide, likely)
            self.registry.is_incomplete = True  # a history that is not in memory may be another replica's
            return await super().transact(lambda memory: decide(Lagging(memory)), wanted)

    def _turn_of(self, rivals: Hashable) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext() if rivals is None else self._turns.setdefault(rivals, asyncio.Lock())

    async def _transact(
        self, table: SessionTable, decide: Decide[Result], wanted: Wanted
    ) -> tuple[Session | None, Result]:
        if placed := await self._transact_on_copy(table, decide, wanted):
            return placed
        conflicts = 0
        while True:
            fetched = Fetched(wanted.ids, wanted.keys, wanted.system_and_tools)
            fetched.is_contested = conflicts > 1
            await table.fetch(fetched)
            change, result = decide(fetched)
            while (fetched.missing_ids or fetched.missing_keys) and await table.fetch(fetched):
                change, result = decide(fetched)
            if change is None:
                return None, result
            if session := await self._commit(table, change, insist=conflicts == MAX_CONFLICTS):
                return session, result
            conflicts += 1

    async def _transact_on_copy(
        self, table: SessionTable, decide: Decide[Result], wanted: Wanted
    ) -> tuple[Session, Result] | None:
        """An agent that keeps its connection comes back to this replica, whose copy is then current.

        So nothing is fetched, and the commit holds only if a fetch would have found the same.
        """
        found = self.index.by_keys(wanted.keys, wanted.system_and_tools)
        copy = next((sessions[0] for sessions in found.values()), None)
        if copy is None or copy.open_requests or copy.id in self.unshared:
            return None
        change, result = decide(assumed := Assumed(self.index, copy))
        if change is None or change.before is not copy or not assumed.is_alone:
            return None
        session = await self._commit(table, change, assumed=assumed)
        return (session, result) if session else None

    async def _commit(
        self, table: SessionTable, change: Change, insist: bool = False, assumed: Assumed | None = None
    ) -> Session | None:
        """None when the session has changed since it was read."""
        try:
            version = await table.commit(change.session, change.opened, insist, assumed)
        except Unavailable:
            return self._commit_in_memory(change)  # it may have got there, so it is not decided anew
        return self._adopt(change, version or change.session.version or 1) if version or insist else None

    def _commit_in_memory(self, change: Change) -> Session:
        self.unshared.add(change.session.id)
        return self._adopt(change, max(0, change.session.version) + 1)

    def _adopt(self, change: Change, version: int) -> Session:
        if change.opened:
            name = name_of(change.session.id)
            self.open_here[name] += change.opened
            if self.open_here[name] <= 0:
                del self.open_here[name]
        self.commits += 1
        return self.registry.adopt(change, version)

    def update(
        self, session_id: str, change_of: Callable[[Session], Change | None]
    ) -> asyncio.Future[object] | None:
        if not self.is_remote:
            return super().update(session_id, change_of)
        task: asyncio.Task[object] = asyncio.create_task(self._update(session_id, change_of))
        self._updates.add(task)
        task.add_done_callback(self._updates.discard)
        return task

    async def _update(self, session_id: str, change_of: Callable[[Session], Change | None]) -> None:
        def decide(candidates: Candidates) -> tuple[Change | None, None]:
            session = candidates.by_id(session_id)
            return change_of(session) if session else None, None

        # At the end of a call, the copy that its beginning left is nearly always current.
        copy = self.registry.get(session_id)
        if copy and self.table and self.open_here[name_of(session_id)] and (change := change_of(copy)):
            with self.table.link.patience():
                if await self._commit(self.table, change):
                    return
        await self.transact(decide, lambda: Wanted([session_id], rivals=session_id))

    async def settle(self) -> None:
        await asyncio.gather(*self._updates, return_exceptions=True)

    async def run_due_timers(self, wait_for_room: Callable[[], Awaitable[None]]) -> None:
        """Whichever replica commits first has fired the timer. None fires while Valkey is unavailable."""
        with contextlib.suppress(Unavailable):
            table = self._joined()
            while True:
                due, excess = await table.claim(self.registry.max_sessions)
                sessions, progress = await table.by_names(due + excess), False
                for name in dict.fromkeys(due + excess):
                    await wait_for_room()
                    progress |= await self._run_timer(table, name, sessions.get(name), name in excess)
                if not progress:
                    return

    async def _run_timer(
        self, table: SessionTable, name: bytes, session: Session | None, has_no_room: bool
    ) -> bool:
        """Whether it has moved the session out of the way."""
        if session is None:
            return bool(await table.forget(name))
        now = self._clock()
        change = what_is_due(session, table.delays, now, has_no_room)
        if change is Fate.STAYS:  # a request is open, or its replica has died: only the schedule changes
            await self._commit(table, Change(session, now if has_no_room else None))
            return not has_no_room
        if change is Fate.FORGOTTEN:
            return bool(await table.forget(name, session.version))
        if version := await table.commit(change.session):
            was_heard_from = session.id in self.registry.live
            self._adopt(change, version)
            if not was_heard_from:  # or `run` would end another agent's session with its own
                self.registry.live.pop(session.id, None)
        return bool(version)

    async def find(self, session_id: str) -> Session | None:
        with contextlib.suppress(Unavailable):
            return next(iter(await self._by_names([name_of(session_id)])), None)
        return await super().find(session_id)

    async def live(self, id_prefix: str) -> list[Session]:
        with contextlib.suppress(Unavailable):
            return await self._by_names(await self._joined().names_in(LIVE_STATES, id_prefix.encode(), 2))
        return await super().live(id_prefix)

    async def states(self) -> Counter[State]:
        with contextlib.suppress(Unavailable):
            return await self._joined().states()
        return await super().states()

    async def newest(self, containing: str, skip: int, limit: int) -> Listing:
        with contextlib.suppress(Unavailable):
            if containing:
                found = await self._joined().search(containing)
                return Listing(len(found), await self._by_names(found[skip : skip + limit]))
            total, names = await self._joined().newest(skip, limit)
            return Listing(total, await self._by_names(names))
        return await super().newest(containing, skip, limit)

    async def children(self, session_id: str, limit: int) -> Listing:
        with contextlib.suppress(Unavailable):
            total, names = await self._joined().newest(0, limit, session_id)
            return Listing(total, await self._by_names(names))
        return await super().children(session_id, limit)

    async def _by_names(self, names: list[bytes]) -> list[Session]:
        return list((await self._joined().by_names(names)).values())
