"""The call log in Valkey: two sorted sets, whose members begin with a digest of the call's session.

`RECORDS` is scored by each call's serial, which is its place in the log. `SUMMARIES` is all that a report
reads. It is in the order of its members, which go on with that serial and the time of appending, so it
also leads to one session's records.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from agenthint_proxy.store.call_format import (
    StoredCall,
    Summary,
    dump_summary,
    load_call,
    load_summaries,
    store_calls,
)
from agenthint_proxy.store.call_queries import session_ids_in, totals_in
from agenthint_proxy.store.call_storage import Filter, Page, Selection, Unavailable, pages, serial_in
from agenthint_proxy.store.call_table import query_in_memory
from agenthint_proxy.store.earlier import valkey_calls as earlier_log
from agenthint_proxy.store.valkey.link import (
    ANSWER_S,
    FAILURES,
    SCRIPTS,
    Argument,
    Link,
    cause_of,
    connect,
    pairs_in,
)
from agenthint_proxy.store.valkey.names import DIGITS, OWNER_SIZE, RECORDS, SUMMARIES, name_of
from agenthint_proxy.telemetry.calls import CallRecord
from agenthint_proxy.telemetry.totals import Totals

RECORDS_AT_ONCE, SUMMARIES_AT_ONCE = 250, 2000  # a long command would hold up every replica's calls
EARLIER = 5 * 10**15
"""To a mere reader, what is left in the log of release 0.2 follows this one, numbered from here."""


class ValkeyCalls:
    """It has a connection of its own, so that no call waits behind a query."""

    def __init__(self, url: str, age_ms: int = 0, max_calls: int = 0) -> None:
        """A mere reader, such as a command, gives no limits."""
        self._url, self._age_ms, self.max_calls = url, age_ms, max_calls
        self._is_replica = max_calls > 0
        self._link: Link | None = None
        self._connecting, self._taking_over = asyncio.Lock(), asyncio.Lock()
        self._earlier = earlier_log.EarlierLog(self._ask, age_ms)

    async def aclose(self) -> None:
        if self._link:
            await self._link.close()

    async def _ask(self, *commands: Sequence[Argument]) -> list[Any]:
        try:
            async with asyncio.timeout(ANSWER_S):
                async with self._connecting:
                    if self._link is None or self._link.failure.done():
                        await self.aclose()
                        self._link = Link(await connect(self._url))
                return await asyncio.gather(*[self._link.send(*command) for command in commands])
        except FAILURES as error:
            if self._link:
                self._link.fail(cause_of(error))
            raise Unavailable(f"Valkey: {cause_of(error)}") from None

    async def append(self, calls: Sequence[StoredCall]) -> None:
        await self._take_over_earlier_log()
        for start in range(0, len(calls), RECORDS_AT_ONCE):
            arguments = self._to_append(calls[start : start + RECORDS_AT_ONCE])
            await self._ask(("EVAL", SCRIPTS["append_calls"], 0, *arguments))

    def _to_append(self, calls: Iterable[StoredCall]) -> list[Argument]:
        arguments: list[Argument] = [self._age_ms, self.max_calls]
        for record, summary, serial in calls:
            place = (serial, summary.arrived_ms) if serial else (0, 0)
            arguments += [*place, _owner(summary.session_id), record, dump_summary(summary)]
        return arguments

    async def _take_over_earlier_log(self) -> None:
        """Replicas of release 0.2 add to it for as long as they run. A mere reader leaves it to them."""
        async with self._taking_over:
            while self._is_replica and (found := await self._earlier.read(-1, RECORDS_AT_ONCE)):
                whole = {serial: call for serial, call in found.items() if call}
                calls = self._to_append(store_calls(whole.values(), whole.keys()))
                await self._ask(("EVAL", *earlier_log.MOVE, *calls, min(found), len(found)))

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        last = serial_in(after)
        await self._take_over_earlier_log()
        calls: list[CallRecord] = []
        while count := min(RECORDS_AT_ONCE, limit - len(calls)):
            found = await self._following(selection.session_id, last, count)
            if not found and not self._is_replica:
                left = await self._earlier.read(last - EARLIER, count)
                found = {EARLIER + serial: call for serial, call in left.items()}
            if not found:
                break
            last = max(found)
            calls += [call for call in found.values() if call and _fits(call, selection)]
        return Page(calls, str(last))

    async def _following(
        self, session_id: str | None, after: int, count: int
    ) -> dict[int, CallRecord | None]:
        """By their serials. A damaged one is None."""
        if session_id is None:
            [found] = await self._ask(
                ("ZRANGEBYSCORE", RECORDS, f"({after}", "+inf", "WITHSCORES", "LIMIT", 0, count)
            )
            return {int(float(score)): _call_in([row]) for row, score in pairs_in(found).items()}
        start, end = _range_of(session_id)
        [entries] = await self._ask(
            ("ZRANGEBYLEX", SUMMARIES, start + b"%0*d\xff" % (DIGITS, after), end, "LIMIT", 0, count)
        )
        return await self._records_of(entries)

    async def _records_of(self, entries: list[bytes]) -> dict[int, CallRecord | None]:
        serials = [int(entry[OWNER_SIZE : OWNER_SIZE + DIGITS]) for entry in entries]
        found = await self._ask(*[("ZRANGEBYSCORE", RECORDS, serial, serial) for serial in serials])
        return dict(zip(serials, map(_call_in, found), strict=True))

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        await self._take_over_earlier_log()
        start, end = _range_of(session_id)
        [entries] = await self._ask(("ZREVRANGEBYLEX", SUMMARIES, end, start, "LIMIT", 0, limit))
        return [call for call in (await self._records_of(entries[::-1])).values() if call]

    async def totals(self, selection: Selection, by: str | None = None) -> Totals:
        # The session is chosen already, by a name that also stands for the digest of a long id.
        summaries, rest = await self._summaries(selection), selection._replace(session_id=None)
        return await asyncio.to_thread(query_in_memory, summaries, lambda db: totals_in(db, rest, by))

    async def session_ids(self, wanted: Filter) -> list[str]:
        summaries = await self._summaries(Selection())
        return await asyncio.to_thread(query_in_memory, summaries, lambda db: session_ids_in(db, wanted))

    async def _summaries(self, selection: Selection) -> Iterable[Summary]:
        """At least those that are selected."""
        left: list[Summary] = []
        async for calls in pages(self, selection, str(EARLIER)):  # a replica takes them over instead
            left += [each.summary for each in store_calls(calls)]
        rows: list[bytes] = []
        start, end = _range_of(selection.session_id) if selection.session_id else (b"-", b"+")
        while entries := (
            await self._ask(("ZRANGEBYLEX", SUMMARIES, start, end, "LIMIT", 0, SUMMARIES_AT_ONCE))
        )[0]:
            rows += [entry[OWNER_SIZE + 2 * DIGITS :] for entry in entries]
            start = b"(" + entries[-1]
        return itertools.chain(left, load_summaries(rows))


def _owner(session_id: str | None) -> bytes:
    return hashlib.blake2b(name_of(session_id or ""), digest_size=OWNER_SIZE).digest()


def _range_of(session_id: str) -> tuple[bytes, bytes]:
    owner = _owner(session_id)
    return b"(" + owner, b"(" + owner + b"\xff"


def _call_in(rows: list[bytes]) -> CallRecord | None:
    return load_call(rows[0][OWNER_SIZE:]) if rows else None


def _fits(call: CallRecord, selection: Selection) -> bool:
    session_id, since_ms, proxy = selection
    if session_id is not None and name_of(session_id) != name_of(call.session_id or ""):
        return False
    return call.arrived >= (since_ms or 0) and proxy in (None, call.proxy)
