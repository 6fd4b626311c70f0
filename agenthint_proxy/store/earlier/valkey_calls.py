"""The call log that release 0.2 keeps in Valkey: a list of records, and what amends each session's."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec
import orjson

from agenthint_proxy.store.call_format import DAMAGE
from agenthint_proxy.store.earlier.calls import NO_WAITS, final_record
from agenthint_proxy.store.valkey.link import SCRIPTS, pairs_in
from agenthint_proxy.store.valkey.names import PREFIX, name_of
from agenthint_proxy.telemetry.calls import MAIN, SIDE, CallRecord

_KEYS = (3, f"{PREFIX}calls", f"{PREFIX}calls-dropped", f"{PREFIX}summaries")
"""As EVAL takes them. A call's serial is its place in the lists, plus the count of those dropped."""

_READ = """
local dropped = tonumber(redis.call('GET', KEYS[2]) or 0)
local start = math.max(0, ARGV[1] + 1 - dropped)
local ends = {string.format('%d', start), string.format('%d', start + ARGV[2] - 1)}
return {dropped + start, redis.call('LRANGE', KEYS[1], unpack(ends))}
"""
_DROP = """
local count, first = table.remove(ARGV), table.remove(ARGV)
if tonumber(redis.call('GET', KEYS[2]) or 0) ~= tonumber(first) then
  return
end
redis.call('LTRIM', KEYS[1], count, -1)
redis.call('LTRIM', KEYS[3], count, -1)
redis.call('INCRBY', KEYS[2], count)
"""
MOVE = (_DROP + SCRIPTS["append_calls"], *_KEYS)
"""Appends calls and drops them from this log, unless another replica has been quicker.

It takes the first serial and the count after the arguments of `append_calls`.
"""


class EarlierLog:
    """A gap stands in the record before it if it was known by then, and else among the amendments."""

    def __init__(self, ask: Callable[..., Awaitable[list[Any]]], age_ms: int) -> None:
        """`age_ms` is 0 for a mere reader, which writes nothing and must read from the start."""
        self._ask, self._age_ms = ask, age_ms
        self._gaps: dict[tuple[bytes, bytes], bytes] = {}

    async def read(self, after: int, limit: int) -> dict[int, CallRecord | None]:
        """The calls that follow a serial, by their own. A damaged one is None."""
        [(first, rows)] = await self._ask(("EVAL", _READ, *_KEYS, after, limit))
        olds = {}
        for serial, row in enumerate(rows, first):
            with contextlib.suppress(*DAMAGE):
                old = msgspec.msgpack.decode(row, type=dict[str, Any])
                olds[serial] = old, PREFIX.encode() + b"amendments:" + name_of(old.get("session_id", ""))
        await self._note_gaps(olds.values())
        amendments = await self._amendments({key for _, key in olds.values()})
        calls: dict[int, CallRecord | None] = dict.fromkeys(range(first, first + len(rows)))
        for serial, (old, key) in olds.items():
            with contextlib.suppress(*DAMAGE):
                calls[serial] = self._amended(old, key, amendments[key])
        return calls

    async def _note_gaps(self, olds: Iterable[tuple[dict[str, Any], bytes]]) -> None:
        gaps = {
            (key, f"gap {old.get('call_index')}".encode()): orjson.dumps([old.get("gap"), old["human_wait"]])
            for old, key in olds
            if "human_wait" in old and old.get("kind") != SIDE
        }
        if self._age_ms:  # another replica may move the calls that follow
            notes = [("HSETNX", key, field, waits) for (key, field), waits in gaps.items()]
            await self._ask(*notes, *[("PEXPIRE", key, self._age_ms) for key, _ in gaps])
        else:
            self._gaps |= gaps

    async def _amendments(self, keys: set[bytes]) -> dict[bytes, dict[bytes, bytes]]:
        found = await self._ask(*[("HGETALL", key) for key in keys])
        return dict(zip(keys, map(pairs_in, found), strict=True))

    def _amended(self, old: dict[str, Any], key: bytes, amendments: dict[bytes, bytes]) -> CallRecord:
        index = old.get("call_index") or 0
        was_taken_back = old.get("kind") != SIDE and any(
            field.startswith(b"back ") and old.get("started", 0) < float(field[5:]) and index >= int(since)
            for field, since in amendments.items()
        )
        before = b"gap %d" % (index - 1)
        is_main = old.get("kind") == MAIN and not was_taken_back
        waits = is_main and amendments.get(before, self._gaps.pop((key, before), None))
        return final_record(old, was_taken_back, orjson.loads(waits) if waits else NO_WAITS)
