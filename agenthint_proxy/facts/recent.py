"""A mapping that forgets what has not been used for longest."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the entries last used, up to a total size of between `capacity` and about twice that.

    It has two generations, not an order, so that a hit is one lookup and threads need no lock.
    """

    def __init__(
        self, capacity: int, size_of: Callable[[Value], int] = lambda _: 1, overhead: int = 0
    ) -> None:
        """`overhead` is added to the size of each entry."""
        self._capacity, self._room, self._size_of, self._overhead = capacity, capacity, size_of, overhead
        self._young: dict[Hashable, Value] = {}
        self._old: dict[Hashable, Value] = {}

    def get(self, key: Hashable) -> Value | None:
        if (value := self._young.get(key)) is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def get_each(self, keys: list[Key]) -> list[Value | None]:
        return list(map(self._young.get if self._old.keys().isdisjoint(keys) else self.get, keys))

    def put(self, key: Hashable, value: Value) -> Value:
        self.drop(key)
        self.put_each({key: value})
        return value

    def put_each(self, entries: dict[Key, Value]) -> None:
        """For keys that are mostly new: one that it already has counts twice towards the size."""
        if self._room <= 0:
            self._old, self._young, self._room = self._young, {}, self._capacity
        self._young.update(entries.items())
        self._room -= sum(map(self._size_of, entries.values())) + self._overhead * len(entries)

    def drop(self, key: Hashable) -> None:
        self._old.pop(key, None)
        if (value := self._young.pop(key, None)) is not None:
            self._room += self._size_of(value) + self._overhead
