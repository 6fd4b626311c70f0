"""Replicas tell each other how their upstreams are doing, so that any of them can show the whole fleet's."""

import contextlib
import socket
import time
from collections.abc import Callable
from typing import Any

import msgspec

from agenthint_proxy.store.valkey.link import PREFIX, Link

CHANNEL = f"{PREFIX}health"
FORGOTTEN_AFTER_S = 3

Document = dict[str, Any]


class _Message(msgspec.Struct):
    generation: bytes
    """Fleets in different databases share their channels."""
    name: str
    upstreams: list[Document]


class Peers:
    def __init__(self, replica: str, describe_upstreams: Callable[[], list[Document]]) -> None:
        self.own_name, self._describe_upstreams = f"{socket.gethostname()}-{replica[:4]}", describe_upstreams
        self._generation = b""
        self._heard: dict[str, tuple[float, list[Document]]] = {}

    def publish(self, link: Link, generation: bytes) -> None:
        self._generation, oldest = generation, time.monotonic() - FORGOTTEN_AFTER_S
        self._heard = {name: heard for name, heard in self._heard.items() if heard[0] > oldest}
        called = [each for each in self._describe_upstreams() if each["calls"] or each["in_flight"]]
        link.send("PUBLISH", CHANNEL, msgspec.json.encode(_Message(generation, self.own_name, called)))

    def receive(self, data: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            message = msgspec.json.decode(data, type=_Message)
            if message.generation == self._generation and message.name != self.own_name:
                self._heard[message.name] = time.monotonic(), message.upstreams

    def describe(self) -> list[Document]:
        return [
            {"name": name, "upstreams": upstreams} for name, (_, upstreams) in sorted(self._heard.items())
        ]
