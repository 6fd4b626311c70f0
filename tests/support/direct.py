"""The proxy without its sockets, for property tests that make thousands of calls."""

import json

from multidict import CIMultiDict

from agenthint_proxy.apis import api_at
from agenthint_proxy.config.keys import Config
from agenthint_proxy.hint.composer import Composer
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log
from tests.support import wire
from tests.support.provider import Received
from tests.support.world import Clock, Talk


class Direct:
    def __init__(self, **config):
        settings, self.clock, self.log = Config.model_validate(config), Clock(), Log()
        self.tracker = Tracker(settings, self.clock)
        composer = Composer(settings, self.tracker.statistics, self.clock)
        self.observer = Observer(settings, self.tracker, composer, Counters(), self.log)

    def talk(self, **options):
        return Talk(self, **options)

    async def begin(self, body, path, headers=None):
        """Returns what the provider would receive, and a function that delivers the answer."""
        api, data = api_at(path), json.dumps(body).encode()
        added, observation = await self.observer.observe(api, CIMultiDict(headers or {}), data, None)

        def finish(answer):
            observation.reply_started(answer if isinstance(answer, int) else 200, {})
            for chunk in (
                () if isinstance(answer, int) else wire.reply_chunks(api.name, answer, body["stream"])
            ):
                observation.take(chunk)
                observation.read()
            observation.end()
            assert not self.log.faults, self.log.last_fault

        assert observation, self.log.last_fault
        return Received("POST", path, added, data), finish

    async def send(self, body, answer, path, headers=None, takes_ms=0):
        received, finish = await self.begin(body, path, headers)
        self.clock.now += takes_ms
        finish(answer)
        return received
