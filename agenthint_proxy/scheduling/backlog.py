"""Sees when batch streams only wait in the server's queue, as they do on a server with few slots.

They had better wait here, where the oldest session goes first. Then few sessions are under way at once,
even before misses have shown the cache's size.
"""

from agenthint_proxy.scheduling.ticket import Ticket

IN_A_ROW, BELIEVED_FOR = 3, 256  # first tokens


class Backlog:
    def __init__(self) -> None:
        self._waiting: dict[Ticket, None] = {}  # in the order in which they were sent
        self.under_way = self._most_under_way = self._in_a_row = self._believed_for = 0

    @property
    def is_long(self) -> bool:
        """As many streams wait as the server has ever run at once."""
        return self._believed_for > 0 and len(self._waiting) >= self._most_under_way

    def send(self, ticket: Ticket) -> None:
        if ticket.is_stream and not ticket.is_attended:
            self._waiting[ticket] = None

    def first_token(self, ticket: Ticket, was_late: bool) -> None:
        """A model that thinks in silence is late too, but only a queue keeps the order."""
        if ticket not in self._waiting:
            return
        if ticket is not next(iter(self._waiting)):
            self._in_a_row = self._believed_for = 0
        elif len(self._waiting) > IN_A_ROW:
            self._in_a_row += 1
            if was_late and self._in_a_row >= IN_A_ROW:
                self._believed_for = BELIEVED_FOR
        del self._waiting[ticket]
        self.under_way, self._believed_for = self.under_way + 1, self._believed_for - 1
        self._most_under_way = max(self._most_under_way, self.under_way)

    def end(self, ticket: Ticket, output_tokens: int | None) -> None:
        if ticket in self._waiting:
            del self._waiting[ticket]
        elif ticket.is_stream and not ticket.is_attended:
            self.under_way -= 1
        if output_tokens == 1:  # such replies are never under way, however many the server takes at once
            self._believed_for = 0
