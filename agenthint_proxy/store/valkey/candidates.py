"""The candidates of one decision, as a replica has them."""

import random
from collections.abc import Collection

from msgspec.structs import replace

from agenthint_proxy.facts.request import SystemAndTools
from agenthint_proxy.matching.index import Candidates
from agenthint_proxy.matching.keys import Key
from agenthint_proxy.sessions.session import Session


class Fetched:
    """What has been fetched so far. It notes what else is asked for, and meanwhile answers "none"."""

    def __init__(self, ids: Collection[str], keys: Collection[Key], system_and_tools: SystemAndTools) -> None:
        self.system_and_tools = system_and_tools
        self.is_contested = False
        """Other replicas keep taking the newest of equal sessions first, so any of them will do."""
        self.missing_ids, self.missing_keys = set(ids), set(keys)
        self.by_their_id: dict[str, Session | None] = {}
        self.by_their_key: dict[Key, list[Session]] = {}

    def by_id(self, session_id: str) -> Session | None:
        if session_id not in self.by_their_id:
            self.missing_ids.add(session_id)
        return self.by_their_id.get(session_id)

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        self.missing_keys.update([key for key in keys if key not in self.by_their_key])
        return {key: list(found) for key in keys if (found := self.by_their_key.get(key))}

    def closeness(self, session: Session) -> tuple[bool, bool, float]:
        """For the order that `Candidates` promises."""
        system, tools = session.system_and_tools
        recency = random.random() if self.is_contested else session.last_seen
        return (system, tools) == self.system_and_tools, system == self.system_and_tools[0], recency


class Assumed:
    """One session in memory, taken for the only candidate. It notes what Valkey must confirm of that."""

    def __init__(self, memory: Candidates, session: Session) -> None:
        self._memory, self.session = memory, session
        self.is_alone = True
        """No other session has been found, or asked for by its id."""
        self.its_keys: set[Key] = set()
        self.unused_keys: set[Key] = set()

    def by_id(self, session_id: str) -> Session | None:
        self.is_alone &= session_id == self.session.id
        return self._memory.by_id(session_id)

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        found = self._memory.by_keys(keys, system_and_tools)
        self.is_alone &= all(each is self.session for sessions in found.values() for each in sessions)
        self.its_keys.update(found)
        self.unused_keys.update([key for key in keys if key not in found])
        return found


class Lagging:
    """The sessions in a replica's own memory. Other replicas may have served them since."""

    def __init__(self, memory: Candidates) -> None:
        self._memory = memory

    def by_id(self, session_id: str) -> Session | None:
        session = self._memory.by_id(session_id)
        return session and replace(session, may_lag=True)

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        found = self._memory.by_keys(keys, system_and_tools)
        return {key: [replace(each, may_lag=True) for each in sessions] for key, sessions in found.items()}
