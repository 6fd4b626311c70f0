"""The call log in Valkey.

Beside each record stands a short summary, which is all that a report reads. An amendment may come
from one replica before another has written its call, so amendments are kept apart and applied on reading.
"""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import msgspec
import orjson
from valkey.exceptions import ValkeyError

from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.store.valkey.link import ANSWER_S, PREFIX, SCRIPTS, Argument, Link, connect, explain
from agenthint_proxy.store.valkey.rows import name_of
from agenthint_proxy.store.valkey.totals import Summary, Tally
from agenthint_proxy.telemetry.call_storage import (
    Amendment,
    BadCursor,
    Gap,
    Page,
    Selection,
    Totals,
    Unavailable,
)
from agenthint_proxy.telemetry.calls import SIDE, CallRecord

RECORDS_AT_ONCE, SUMMARIES_AT_ONCE = 250, 2000  # a long command would hold up every replica's calls

Row = TypeVar("Row")

_encode = msgspec.msgpack.Encoder().encode
_records, _summaries = msgspec.msgpack.Decoder(CallRecord), msgspec.msgpack.Decoder(Summary)


class ValkeyCalls:
    """It has a connection of its own, so that no call waits behind a query."""

    def __init__(self, url: str, age_ms: int = 0, max_calls: int = 0) -> None:
        """A reader needs no limits."""
        self._url, self._age_ms, self.max_calls = url, age_ms, max_calls
        self._link: Link | None = None
        self._connecting = asyncio.Lock()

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
        except (Unavailable, ValkeyError, OSError) as error:
            if self._link:
                self._link.fail(explain(error))
            raise Unavailable(f"Valkey: {explain(error)}") from None

    async def write(self, amendments: Sequence[Amendment], calls: Sequence[CallRecord]) -> int:
        rows: list[Argument] = []
        for call in calls:
            with contextlib.suppress(ValueError, TypeError, OverflowError):
                summary = Summary.of(call)
                rows += [call.id, summary.name, _encode(call), _encode(summary)]
        head = [int(time.time() * 1000), self._age_ms, self.max_calls, list(map(_noted, amendments))]
        await self._ask(("EVAL", SCRIPTS["append_calls"], 0, orjson.dumps(head), *rows))
        return len(rows) // 4

    async def _read(
        self, what: str, session_id: str | None, after: int | str, limit: int
    ) -> tuple[int, list[bytes]]:
        name = name_of(session_id) if session_id else b""
        [(last, rows)] = await self._ask(("EVAL", SCRIPTS["read_calls"], 0, what, name, after, limit))
        return last, rows

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        if after and not re.fullmatch("[0-9]{1,16}", after):
            raise BadCursor
        calls: list[CallRecord] = []
        last = int(after or 0)
        while len(calls) < limit:
            count = min(RECORDS_AT_ONCE, limit - len(calls))
            last, rows = await self._read("calls", selection.session_id, last, count)
            if not rows:
                break
            calls += await self._amended(
                [call for call in _decoded(_records, rows) if _fits(call, selection)]
            )
        return Page(calls, str(last))

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        return await self._amended(_decoded(_records, (await self._read("calls", session_id, "", limit))[1]))

    async def _amended(self, calls: list[CallRecord]) -> list[CallRecord]:
        by_session = defaultdict(list)
        for call in calls:
            if call.session_id and call.kind != SIDE:
                by_session[name_of(call.session_id)].append(call)
        found = await self._ask(
            *[("HGETALL", PREFIX.encode() + b"amendments:" + name) for name in by_session]
        )
        for own, fields in zip(by_session.values(), found, strict=True):
            _amend(own, dict(zip(fields[::2], fields[1::2], strict=True)))
        return calls

    async def totals(self, selection: Selection) -> Totals:
        [taken_back] = await self._ask(("ZRANGE", f"{PREFIX}taken-back", 0, -1))
        tally = Tally(map(orjson.loads, taken_back))
        async for summaries in self._summaries(selection):
            tally.add(summaries)
        return tally.totals()

    async def _summaries(self, selection: Selection) -> AsyncIterator[list[Summary]]:
        count = RECORDS_AT_ONCE if selection.session_id else SUMMARIES_AT_ONCE
        last, rows = await self._read("summaries", selection.session_id, 0, count)
        while rows:
            yield [summary for summary in _decoded(_summaries, rows) if _fits(summary, selection)]
            last, rows = await self._read("summaries", selection.session_id, last, count)


def _decoded(decoder: "msgspec.msgpack.Decoder[Row]", rows: list[bytes]) -> list[Row]:
    decoded = []
    for row in rows:
        try:
            decoded.append(decoder.decode(row))
        except ValueError:  # a damaged call costs no other
            continue
    return decoded


def _fits(call: CallRecord | Summary, selection: Selection) -> bool:
    return call.arrived >= (selection.since_ms or 0) and selection.proxy in (None, call.proxy)


def _noted(amendment: Amendment) -> tuple[str, str, str, float | None]:
    """Its session's name, a field and its value, and the time if it takes calls back."""
    name = name_of(amendment.session_id).decode()
    if isinstance(amendment, Gap):
        return (
            name,
            f"gap {amendment.call_index}",
            orjson.dumps([amendment.gap, amendment.human_wait]).decode(),
            None,
        )
    return name, f"back {amendment.at_ms}", str(amendment.call_index), amendment.at_ms


def _amend(calls: list[CallRecord], fields: dict[bytes, bytes]) -> None:
    taken_back = [
        (float(field[5:]), int(index)) for field, index in fields.items() if field.startswith(b"back ")
    ]
    for call in calls:
        if any(call.arrived < at_ms and (call.call_index or 0) >= index for at_ms, index in taken_back):
            call.take_back()
        elif call.outcome is Outcome.COMPLETE and (waits := fields.get(f"gap {call.call_index}".encode())):
            call.gap, call.human_wait = orjson.loads(waits)
