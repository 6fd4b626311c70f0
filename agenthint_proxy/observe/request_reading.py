"""Reads requests: on the event loop where that is quick, and otherwise in a thread."""

import contextlib

from agenthint_proxy.apis import prompt_readers
from agenthint_proxy.apis.base import Endpoint
from agenthint_proxy.apis.codings import inflated
from agenthint_proxy.apis.errors import TooLarge, Unreadable
from agenthint_proxy.apis.sizes import LARGE_BYTES, QUICK_BYTES
from agenthint_proxy.config.keys import Limits
from agenthint_proxy.facts.request import Prompt
from agenthint_proxy.observe.worker import Worker
from agenthint_proxy.scheduling.shape import Shape, shape_of
from agenthint_proxy.telemetry.logs import Log


class RequestReading:
    def __init__(self, limits: Limits, log: Log) -> None:
        self.worker, self._max_inflated_bytes, self._log = Worker(), limits.max_inflated_bytes, log
        self._readers = prompt_readers(limits.max_messages, self._outline_failed)

    def _outline_failed(self, error: Exception) -> None:
        if not isinstance(error, Unreadable):
            self._log.fault("cache_explaining", error)

    async def prompt(self, api: Endpoint, body: bytes, coding: str) -> Prompt:
        """Raises Unreadable."""
        reader, limit = self._readers[api.name], self._max_inflated_bytes
        if coding and len(body) <= QUICK_BYTES:
            with contextlib.suppress(TooLarge):
                body, coding = inflated(body, coding, min(limit, LARGE_BYTES)), ""
        if not coding and (prompt := reader.read_if_quick(body)):
            return prompt
        return await self.worker.run(lambda: reader.read(inflated(body, coding, limit)))

    async def shape(self, prompt: Prompt) -> Shape:
        """For the schedule. After a failure it is empty, and the call goes at once."""

        def shape() -> Shape:
            model = prompt.outline.model if prompt.outline else 0
            parts = [prompt.flat.data[:]] if prompt.flat else prompt.source.in_reading_order()
            return shape_of(parts, model, prompt.partial)

        try:
            return await self.worker.run(shape) if prompt.size > LARGE_BYTES else shape()
        except Exception as error:
            self._log.fault("scheduling", error)
            return Shape()
