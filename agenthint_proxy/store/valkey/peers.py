"""What replicas tell each other at every heartbeat: how their upstreams do, and what they have learned."""

import contextlib
import socket
import time
from collections.abc import Callable

from msgspec import Struct, msgpack

from agenthint_proxy.facts.document import Document
from agenthint_proxy.prediction.statistics import Observations, StatisticsByScope
from agenthint_proxy.store.valkey.link import Link
from agenthint_proxy.store.valkey.names import PEERS_CHANNEL
from agenthint_proxy.store.valkey.statistics import save_snapshot

FORGOTTEN_AFTER_S = 3
MAX_UNSENT = 200  # a window holds only the last few samples in any case


class _Broadcast(Struct):
    generation: bytes
    """A channel reaches every database of a server, and so other fleets."""
    replica: str
    name: str
    upstreams: list[Document]
    observed: list[Observations]


class Peers:
    def __init__(
        self, replica: str, describe_upstreams: Callable[[], list[Document]], statistics: StatisticsByScope
    ) -> None:
        self.own_name = f"{socket.gethostname()}-{replica[:4]}"
        self.generation = b""
        """That of the state in Valkey which this replica has joined."""
        self._replica, self._describe_upstreams, self._statistics = replica, describe_upstreams, statistics
        self._heard: dict[str, tuple[float, list[Document]]] = {}
        self._unsent: list[Observations] = []
        statistics.on_observations = self._note

    def _note(self, observed: Observations) -> None:
        if len(self._unsent) < MAX_UNSENT:
            self._unsent.append(observed)

    async def publish(self, link: Link, lifetime_ms: int) -> None:
        oldest = time.monotonic() - FORGOTTEN_AFTER_S
        self._heard = {name: heard for name, heard in self._heard.items() if heard[0] > oldest}
        called = [each for each in self._describe_upstreams() if each["calls"] or each["in_flight"]]
        observed, self._unsent = self._unsent, []
        broadcast = _Broadcast(self.generation, self._replica, self.own_name, called, observed)
        link.send("PUBLISH", PEERS_CHANNEL, msgpack.encode(broadcast))
        if observed:
            await save_snapshot(link, self._statistics, {each.scope for each in observed}, lifetime_ms)

    def receive(self, data: bytes) -> None:
        with contextlib.suppress(ValueError):
            broadcast = msgpack.decode(data, type=_Broadcast)
            if broadcast.generation == self.generation and broadcast.replica != self._replica:
                self._heard[broadcast.name] = time.monotonic(), broadcast.upstreams
                for observed in broadcast.observed:
                    self._statistics.to_add_to(observed.scope).apply(observed)

    def describe(self) -> list[Document]:
        return [
            {"name": name, "upstreams": upstreams} for name, (_, upstreams) in sorted(self._heard.items())
        ]
