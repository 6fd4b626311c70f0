"""What the SQLite store and a replica's part in Valkey have in common."""

import abc
import asyncio

from agenthint_proxy.facts.document import Document
from agenthint_proxy.sessions.registry import Registry
from agenthint_proxy.store.call_storage import CallStorage
from agenthint_proxy.telemetry.logs import Outage

SECRET_SIZE = 32  # of the key of the tenants' hash


class Store(abc.ABC):
    calls: CallStorage

    def __init__(self, path: str, registry: Registry, outage: Outage) -> None:
        self._path, self._registry, self._outage = path, registry, outage
        self._restored = self._written = self._damaged = 0
        self.ready = asyncio.Event()
        """Calls can be placed, as well as they will be soon."""

    def health(self) -> Document:
        return {
            "path": self._path,
            "ok": self._outage.cause is None,
            "error": self._outage.cause,
            "restoring": self._registry.is_incomplete,
            "restored": self._restored,
            "written": self._written,
            "damaged": self._damaged,
            "failures": self._outage.failures,
        }

    @abc.abstractmethod
    async def run(self) -> None: ...

    @abc.abstractmethod
    async def close(self) -> None: ...
