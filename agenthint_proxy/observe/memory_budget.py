"""Bounds the bytes that all calls together hold for reading."""

from agenthint_proxy.apis.sizes import LARGE_BYTES

RESERVED_SHARE = 8  # one part in this many is kept for ordinary bodies, so that large ones cannot starve them
CLAIM_PER_BYTE = 16  # of the room that a body will need, for each byte of it that has come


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
        """False when there is no room for it, or for the size that it will grow to.

        A body that is only announced takes nothing. One that is coming takes its room well ahead of its
        bytes, or many at once would fill the budget with their beginnings. No such claim touches the reserve.
        """
        budget, needed = self._budget, max(size, expected)
        others, unreserved = budget.held - self._size, budget.capacity - budget.capacity // RESERVED_SHARE
        room = unreserved if needed > LARGE_BYTES and others else budget.capacity
        if fits := needed <= self._size or others + needed <= room:
            ahead = min(size * CLAIM_PER_BYTE, unreserved - others)
            size = min(needed, max(size, self._size, ahead))
        else:
            size = min(size, self._size)
        budget.held, self._size = others + size, size
        return fits

    @property
    def is_budget_idle(self) -> bool:
        return self._budget.held * RESERVED_SHARE < self._budget.capacity

    def release(self) -> None:
        self._budget.held, self._size = self._budget.held - self._size, 0
