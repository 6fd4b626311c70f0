"""A mapping that forgets what has not been used for longest."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the entries last used, up to a total size of between `capacity` and about twice that.

    It has two generations, not an order, so that a hit is one lookup and threads need no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._young: dict[Hashable, tuple[Value, int]] = {}
        self._old: dict[Hashable, tuple[Value, int]] = {}

    def get(self, key: Hashable) -> Value | None:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.pop(key, None):
            self.put(key, *entry)
            return entry[0]
        return None

    def get_each(self, keys: Iterable[Hashable]) -> list[Value | None]:
        young, old = self._young.get, self._old
        return [entry[0] if (entry := young(key)) else self.get(key) if key in old else None for key in keys]

    def put(self, key: Hashable, value: Value, size: int = 1) -> None:
        if key in self._young or key in self._old:
            self.drop(key)
        if self._room <= 0:
            self._old, self._young, self._room = self._young, {}, self._capacity
        self._young[key] = value, size
        self._room -= size

    def drop(self, key: Hashable) -> None:
        self._old.pop(key, None)
        if entry := self._young.pop(key, None):
            self._room += entry[1]
