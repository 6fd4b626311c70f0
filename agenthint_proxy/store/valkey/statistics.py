"""The snapshot of learned statistics, from which a new replica starts. `peers.py` keeps it up to date."""

import contextlib

from agenthint_proxy.prediction.statistics import MAX_SCOPES, Scope, StatisticsByScope
from agenthint_proxy.store.statistics_format import dump_scope, load_statistics, statistics_rows
from agenthint_proxy.store.valkey.link import Link, pairs_in
from agenthint_proxy.store.valkey.names import STATISTICS


async def load_snapshot(link: Link, statistics: StatisticsByScope) -> None:
    """Only the scopes that this replica has learned nothing of."""
    found, known = await link.send("HGETALL", STATISTICS), _names_of(statistics)
    for name, data in pairs_in(found).items():
        if name not in known:
            with contextlib.suppress(ValueError):
                load_statistics(name.decode(), data, statistics)


async def save_snapshot(
    link: Link, statistics: StatisticsByScope, scopes: set[Scope], lifetime_ms: int
) -> None:
    link.send("MULTI")
    for row in statistics_rows(statistics, scopes):
        link.send("HSET", STATISTICS, *row)
    link.send("PEXPIRE", STATISTICS, lifetime_ms)
    link.send("HLEN", STATISTICS)
    has_too_many = (await link.send("EXEC"))[-1] > 2 * MAX_SCOPES
    if has_too_many and (dropped := set(await link.send("HKEYS", STATISTICS)) - _names_of(statistics)):
        await link.send("HDEL", STATISTICS, *dropped)


def _names_of(statistics: StatisticsByScope) -> set[bytes]:
    return {dump_scope(scope).encode() for scope in statistics}
