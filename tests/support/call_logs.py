"""Call logs that are written without a proxy."""

import contextlib
import itertools
import time

from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.store.call_format import store_calls
from agenthint_proxy.store.sqlite import calls
from agenthint_proxy.store.sqlite.database import Database
from agenthint_proxy.telemetry.calls import CallRecord

_numbers = itertools.count(1)


def record(cause=Cause.NONE, lost=0, ago_ms=0, explanation=None, **members):
    """A complete call of 10,000 input tokens."""
    started = time.time() * 1000 - ago_ms
    usual = {
        "proxy": "p1",
        "number": next(_numbers),
        "session_id": "s-1",
        "agent_type": "agent",
        "api": "chat",
        "model": "m",
        "outcome": Outcome.COMPLETE,
        "status": 200,
        "ended": started + 250,
        "usage": Usage(10_000, 10, None if lost is None else 9000 - lost),
        "cache": Explanation(cause, lost, **explanation or {}),
    }
    return CallRecord("main", "declared", 2, 0, started, started, **usual | members)


def write_log(folder, records):
    with contextlib.closing(Database(folder)) as database:
        database.append_calls(stored := store_calls(records))
    return len(stored)


def storage_in(folder):
    async def write(stored):
        with contextlib.closing(Database(folder)) as database:
            database.append_calls(stored)

    return calls.SqliteCalls(folder, write)
