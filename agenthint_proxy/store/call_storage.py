"""What the call log needs of the place where it is kept. All times are Unix milliseconds."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from agenthint_proxy.store.call_format import StoredCall
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.totals import Totals

PAGE = 1000


class Unavailable(Exception):
    """The storage cannot be used just now. The message says why, in words that may be shown."""


class BadCursor(ValueError):
    pass


class Selection(NamedTuple):
    session_id: str | None = None
    since_ms: float | None = None
    """Calls that started then or later."""
    proxy: str | None = None


class Filter(NamedTuple):
    """The calls by which sessions are looked for. One call must fit all that is given."""

    upstream: str | None = None
    failed: bool | None = None
    cause: str | None = None
    label: str | None = None
    value: str | None = None
    """That of the label."""


class Page(NamedTuple):
    calls: list[CallRecord]
    """Oldest first. Empty only at the end."""
    next: str


class CallStorage(Protocol):
    """Every method may raise Unavailable. A damaged call is left out, and costs no other."""

    async def append(self, calls: Sequence[StoredCall]) -> None:
        """After a failure they may be offered again, and are then logged once."""

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        """In the order of appending, which is the same for every reader. Raises BadCursor."""

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        """A session's last calls, oldest first."""

    async def totals(self, selection: Selection, by: str | None = None) -> Totals: ...

    async def session_ids(self, wanted: Filter) -> list[str]:
        """Those that have such a call, by their last one, and the latest first."""


async def pages(
    storage: CallStorage, selection: Selection, after: str | None = None
) -> AsyncIterator[list[CallRecord]]:
    while (page := await storage.page(selection, after, PAGE)).calls:
        yield page.calls
        after = page.next


def serial_in(cursor: str | None) -> int:
    """The place in the log of the last call before it. Raises BadCursor."""
    if cursor and not re.fullmatch("[0-9]{1,16}", cursor):
        raise BadCursor
    return int(cursor or 0)
