"""Finds the sessions that a request may belong to, by key and never by a scan."""

from collections.abc import Callable, Collection
from itertools import filterfalse, islice
from typing import Protocol

from agenthint_proxy.facts.request import SystemAndTools
from agenthint_proxy.matching.keys import Key, keys_of
from agenthint_proxy.sessions.session import Session

NEWEST = 8


class Candidates(Protocol):
    """All that matching asks of a store. Every session that it returns by key has made a call."""

    def by_id(self, session_id: str) -> Session | None: ...

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        """The sessions under each of the keys that has any.

        Of many under one key, it gives the newest few with this system prompt and these tools, then with
        this system prompt, and then the newest few of all. So an agent finds its own session first,
        however many other agents have said the same.
        """


class _Crowd:
    """The ids of several sessions under one key: all together, by system prompt, and by that and tools."""

    def __init__(self) -> None:
        self.everyone: dict[str, None] = {}
        self._groups: dict[tuple[int, ...], dict[str, None]] = {(): self.everyone}

    def add(self, session_id: str, system_and_tools: SystemAndTools) -> None:
        for group in _groups_of(system_and_tools):
            self._groups.setdefault(group, {})[session_id] = None

    def remove(self, session_id: str, system_and_tools: SystemAndTools) -> None:
        for group in _groups_of(system_and_tools):
            del self._groups[group][session_id]
            if not self._groups[group]:
                del self._groups[group]

    def newest(self, system_and_tools: SystemAndTools) -> dict[str, None]:
        groups = [self._groups.get(group, {}) for group in _groups_of(system_and_tools)]
        return dict.fromkeys([each for ids in groups for each in islice(reversed(ids), NEWEST)])


def _groups_of(system_and_tools: SystemAndTools) -> tuple[tuple[int, ...], ...]:
    return system_and_tools, system_and_tools[:1], ()


class Index:
    """The candidates among the sessions in memory. It follows them as a listener of the registry."""

    def __init__(self, by_id: Callable[[str], Session | None]) -> None:
        self._by_id = by_id
        self._entries: dict[Key, str | _Crowd] = {}  # nearly every key has one session
        self._keys_by_id: dict[str, tuple[SystemAndTools, tuple[Key, ...]]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def by_id(self, session_id: str) -> Session | None:
        return self._by_id(session_id)

    def by_keys(self, keys: Collection[Key], system_and_tools: SystemAndTools) -> dict[Key, list[Session]]:
        found = {}
        for key in filter(self._entries.__contains__, keys):
            entry = self._entries[key]
            ids = entry.newest(system_and_tools) if isinstance(entry, _Crowd) else (entry,)
            found[key] = [session for session in map(self._by_id, ids) if session]
        return found

    def follow(self, old: Session | None, new: Session | None) -> None:
        if old and new and old.call is new.call and old.fingerprints is new.fingerprints:
            return
        if session := new or old:
            self._update(session.id, new)

    def _update(self, session_id: str, new: Session | None) -> None:
        keys = keys_of(new) if new else set()
        system_and_tools = new.system_and_tools if new else (0, 0)
        old_system_and_tools, old_keys = self._keys_by_id.pop(session_id, (system_and_tools, ()))
        kept = keys.intersection(old_keys) if system_and_tools == old_system_and_tools else set()
        for key in filterfalse(kept.__contains__, old_keys):
            self._remove(key, session_id, old_system_and_tools)
        for key in keys - kept:
            self._add(key, session_id, system_and_tools)
        if keys:
            self._keys_by_id[session_id] = system_and_tools, tuple(keys)

    def _add(self, key: Key, session_id: str, system_and_tools: SystemAndTools) -> None:
        entry = self._entries.setdefault(key, session_id)
        if entry is session_id:
            return
        if isinstance(entry, str):
            first, entry = entry, _Crowd()
            entry.add(first, self._keys_by_id[first][0])
            self._entries[key] = entry
        entry.add(session_id, system_and_tools)

    def _remove(self, key: Key, session_id: str, system_and_tools: SystemAndTools) -> None:
        entry = self._entries[key]
        if isinstance(entry, str):
            del self._entries[key]
            return
        entry.remove(session_id, system_and_tools)
        if len(entry.everyone) == 1:
            self._entries[key] = next(iter(entry.everyone))
