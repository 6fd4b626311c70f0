"""Shares what replicas learn, loosely: each broadcasts its new samples, and a snapshot serves newcomers."""

import contextlib

import msgspec
from msgspec import Struct

from agenthint_proxy.prediction.statistics import MAX_SCOPES, Observations, StatisticsByScope
from agenthint_proxy.store import statistics_format
from agenthint_proxy.store.valkey.link import PREFIX, Link

CHANNEL = f"{PREFIX}samples"
SNAPSHOT = f"{PREFIX}statistics"
MAX_UNSENT = 200  # a window holds only the last few samples in any case


class _Broadcast(Struct):
    replica: str
    observed: list[Observations]
    generation: bytes = b""
    """A channel reaches every database of a server, and so other fleets."""


_decode = msgspec.msgpack.Decoder(_Broadcast).decode


class SharedStatistics:
    def __init__(self, statistics: StatisticsByScope, replica: str) -> None:
        self._statistics, self._replica = statistics, replica
        self._unsent: list[Observations] = []
        self._generation = b""
        statistics.on_observations = self._note

    def _note(self, observed: Observations) -> None:
        if len(self._unsent) < MAX_UNSENT:
            self._unsent.append(observed)

    async def load(self, link: Link, generation: bytes) -> None:
        """Take over the snapshot of each scope that this replica has learned nothing of."""
        self._generation = generation
        found = await link.send("HGETALL", SNAPSHOT)
        known = self._known_scopes()
        for name, data in zip(found[::2], found[1::2], strict=True):
            if name not in known:
                with contextlib.suppress(ValueError):
                    statistics_format.load_statistics(name.decode(), data, self._statistics)

    def _known_scopes(self) -> set[bytes]:
        return {statistics_format.dump_scope(scope).encode() for scope in self._statistics}

    async def publish(self, link: Link, lifetime_ms: int) -> None:
        unsent, self._unsent = self._unsent, []
        if not unsent:
            return
        broadcast = _Broadcast(self._replica, unsent, self._generation)
        link.send("PUBLISH", CHANNEL, msgspec.msgpack.encode(broadcast))
        link.send("MULTI")
        for row in statistics_format.statistics_rows(
            self._statistics, {observed.scope for observed in unsent}
        ):
            link.send("HSET", SNAPSHOT, *row)
        link.send("PEXPIRE", SNAPSHOT, lifetime_ms)
        link.send("HLEN", SNAPSHOT)
        has_too_many = (await link.send("EXEC"))[-1] > 2 * MAX_SCOPES
        if has_too_many and (dropped := set(await link.send("HKEYS", SNAPSHOT)) - self._known_scopes()):
            await link.send("HDEL", SNAPSHOT, *dropped)

    def receive(self, message: bytes) -> None:
        with contextlib.suppress(ValueError):
            broadcast = _decode(message)
            is_news = broadcast.replica != self._replica and broadcast.generation == self._generation
            for observed in broadcast.observed if is_news else ():
                self._statistics.to_add_to(observed.scope).apply(observed)
