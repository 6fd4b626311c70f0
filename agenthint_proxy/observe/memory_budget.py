"""Bounds the bytes that all calls together hold for reading."""

from agenthint_proxy.config.keys import LARGE_BYTES

RESERVED_SHARE = 8  # one part in this many is kept for ordinary bodies, so that large ones cannot starve them


class MemoryBudget:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.held = 0


class Reservation:
    """One body's share of the budget."""

    __slots__ = ("_budget", "_size")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._size = budget, 0

    def resize(self, size: int, expected: int = 0) -> bool:
        """False, with nothing changed, when there is no room for it, or for the size that it will grow to.

        Only `size` is taken, so a body that is announced and never sent costs the others nothing.
        """
        budget, needed = self._budget, max(size, expected)
        others, room = budget.held - self._size, budget.capacity
        if needed > LARGE_BYTES and others:
            room -= room // RESERVED_SHARE
        if needed > self._size and others + needed > room:
            return False
        budget.held, self._size = others + size, size
        return True

    @property
    def is_budget_idle(self) -> bool:
        return self._budget.held * RESERVED_SHARE < self._budget.capacity

    def release(self) -> None:
        self._budget.held, self._size = self._budget.held - self._size, 0
