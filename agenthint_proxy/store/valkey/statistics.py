"""Shares what replicas learn, loosely: each broadcasts its new samples, and a snapshot serves newcomers."""

import contextlib

import msgspec
from msgspec import Struct

from agenthint_proxy.prediction.statistics import Lessons, StatisticsByAgent
from agenthint_proxy.store import format
from agenthint_proxy.store.valkey.link import PREFIX, Link

CHANNEL = f"{PREFIX}samples"
SNAPSHOT = f"{PREFIX}statistics"
MAX_UNSENT = 200  # a window holds only the last few samples in any case


class _Broadcast(Struct):
    replica: str
    lessons: list[Lessons]
    generation: bytes = b""
    """A channel reaches every database of a server, and so other fleets."""


_decode = msgspec.msgpack.Decoder(_Broadcast).decode


class SharedStatistics:
    def __init__(self, statistics: StatisticsByAgent, replica: str) -> None:
        self._statistics, self._replica = statistics, replica
        self._unsent: list[Lessons] = []
        self._generation = b""
        statistics.on_lessons = self._note

    def _note(self, lessons: Lessons) -> None:
        if len(self._unsent) < MAX_UNSENT:
            self._unsent.append(lessons)

    async def load(self, link: Link, generation: bytes) -> None:
        """Take over the snapshot of each agent type that this replica has learned nothing of."""
        self._generation = generation
        found = await link.send("HGETALL", SNAPSHOT)
        for name, data in zip(found[::2], found[1::2], strict=True):
            with contextlib.suppress(ValueError):
                if not (learned := self._statistics[name.decode()]).series:
                    format.load_statistics(data, learned)

    async def publish(self, link: Link, lifetime_ms: int) -> None:
        unsent, self._unsent = self._unsent, []
        if not unsent:
            return
        broadcast = _Broadcast(self._replica, unsent, self._generation)
        link.send("PUBLISH", CHANNEL, msgspec.msgpack.encode(broadcast))
        link.send("MULTI")
        for agent_type in {lessons.agent_type for lessons in unsent}:
            link.send("HSET", SNAPSHOT, agent_type, format.dump_statistics(self._statistics[agent_type]))
        link.send("PEXPIRE", SNAPSHOT, lifetime_ms)
        await link.send("EXEC")

    def receive(self, message: bytes) -> None:
        with contextlib.suppress(ValueError):
            broadcast = _decode(message)
            is_news = broadcast.replica != self._replica and broadcast.generation == self._generation
            for lessons in broadcast.lessons if is_news else ():
                self._statistics[lessons.agent_type].apply(lessons)
