"""A mapping that forgets what has not been used for longest."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the entries last used, up to a total size of between `capacity` and about twice that.

    It has two generations, not an order, so that a hit is one lookup and threads need no lock.
    """

    def __init__(self, capacity: int, size_of: Callable[[Value], int] = lambda _: 1) -> None:
        self._capacity, self._room, self._size_of = capacity, capacity, size_of
        self._young: dict[Hashable, Value] = {}
        self._old: dict[Hashable, Value] = {}

    def get(self, key: Hashable) -> Value | None:
        if (value := self._young.get(key)) is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def get_each(self, keys: Iterable[Hashable]) -> list[Value | None]:
        young, old = self._young, self._old
        return [self.get(key) if key in old else young.get(key) for key in keys]

    def put(self, key: Hashable, value: Value) -> None:
        if key in self._young or key in self._old:
            self.drop(key)
        if self._room <= 0:
            self._old, self._young, self._room = self._young, {}, self._capacity
        self._young[key] = value
        self._room -= self._size_of(value)

    def drop(self, key: Hashable) -> None:
        self._old.pop(key, None)
        if (value := self._young.pop(key, None)) is not None:
            self._room += self._size_of(value)
