"""The sessions of one proxy, in its own memory. `valkey/sessions.py` offers the same for several replicas."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import NamedTuple, TypeVar

from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.ids import is_found_by
from agenthint_proxy.facts.request import SystemAndTools
from agenthint_proxy.matching.index import Candidates, Index
from agenthint_proxy.matching.keys import Key
from agenthint_proxy.sessions.change import Change
from agenthint_proxy.sessions.lifecycle import State
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.sessions.session import Session

TIMERS_AT_ONCE = 200

Result = TypeVar("Result")
Decide = Callable[[Candidates], tuple[Change | None, Result]]
"""It must change nothing itself, as it may be asked again."""


class Wanted(NamedTuple):
    """What a decision will probably look up, so that a store far away can fetch it all at once."""

    ids: Collection[str] = ()
    keys: Collection[Key] = ()
    system_and_tools: SystemAndTools = (0, 0)
    rivals: Hashable = None
    """Decisions that have the same value here are likely to want the same session."""


class Listing(NamedTuple):
    total: int
    sessions: list[Session]
    """The part that was asked for, the most recently used first."""


class LocalSessions:
    def __init__(self, registry: Registry, clock: Clock) -> None:
        self.registry, self.index, self._clock = registry, Index(registry.get), clock
        registry.mirrors.append(self.index.follow)

    @property
    def is_remote(self) -> bool:
        """Whether a transaction has to wait for the network."""
        return False

    async def transact(
        self, decide: Decide[Result], wanted: Callable[[], Wanted]
    ) -> tuple[Session | None, Result]:
        """Decide among the candidates and commit the change, if there is one. Returns the new version."""
        change, result = decide(self.index)
        return self._commit_in_memory(change) if change else None, result

    def update(
        self, session_id: str, change_of: Callable[[Session], Change | None]
    ) -> asyncio.Future[object] | None:
        """Change a session, if it is still there. Returns what to wait for, if that is not done yet."""
        if (session := self.registry.get(session_id)) and (change := change_of(session)):
            self._commit_in_memory(change)
        return None

    def _commit_in_memory(self, change: Change) -> Session:
        return self.registry.commit(change)

    async def settle(self) -> None:
        """Wait for the updates that are under way."""

    async def run_due_timers(self, wait_for_room: Callable[[], Awaitable[None]]) -> None:
        for count in itertools.count(1):
            await wait_for_room()
            if not self.registry.run_next_timer(self._clock()):
                return
            if count % TIMERS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def find(self, session_id: str) -> Session | None:
        return self.registry.find(session_id)

    async def live(self, id_prefix: str) -> list[Session]:
        """Those that have not ended and whose ids begin so. Where there are many, it gives only two."""
        found = (session for session in self.registry.live.values() if session.id.startswith(id_prefix))
        return list(itertools.islice(found, 2))

    async def states(self) -> Counter[State]:
        return self.registry.states()

    async def newest(self, containing: str, skip: int, limit: int) -> Listing:
        newest = self.registry.newest_first()
        if not containing:
            return Listing(len(self.registry), list(itertools.islice(newest, skip, skip + limit)))
        found = [session for session in newest if is_found_by(containing, session.id)]
        return Listing(len(found), found[skip : skip + limit])

    async def children(self, session_id: str, limit: int) -> Listing:
        found = [each for each in self.registry.newest_first() if each.lineage.parent_id == session_id]
        return Listing(len(found), found[:limit])
