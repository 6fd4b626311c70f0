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

    def resize(self, size: int) -> bool:
        """False, with nothing changed, when there is no room."""
        budget = self._budget
        others, room = budget.held - self._size, budget.capacity
        if size > LARGE_BYTES and others:
            room -= room // RESERVED_SHARE
        if size > self._size and others + size > room:
            return False
        budget.held, self._size = others + size, size
        return True

    def release(self) -> None:
        self._budget.held, self._size = self._budget.held - self._size, 0
