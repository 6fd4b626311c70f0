"""The proxy without its sockets, for tests that make thousands of calls or are run many times."""

import json
from collections import deque

from multidict import CIMultiDict

from agenthint_proxy.apis import api_at
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.event import Event
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log
from tests.support import wire
from tests.support.provider import Received
from tests.support.world import Clock, Talk


def _chunks(api, answer, stream):
    """An answer is a Said, an HTTP status or a whole body."""
    if isinstance(answer, wire.Said):
        return wire.reply_chunks(api, answer, stream)
    return [] if isinstance(answer, int) else [json.dumps(answer).encode()]


class Direct:
    def __init__(self, **config):
        settings, self.clock, self.log = Config.model_validate(config), Clock(), Log()
        self.tracker = Tracker(settings, self.clock)
        self.ended_calls = deque(maxlen=10_000)
        self.tracker.ending_listeners.append(self.ended_calls.append)
        self.observer = Observer(Shared(settings.limits, self.tracker, Counters(()), self.log), settings)

    def talk(self, **options):
        return Talk(self, **options)

    async def begin(self, body, path, headers=None):
        """Returns what the provider would receive, and a function that delivers the answer."""
        api, data = api_at(path), body if isinstance(body, bytes) else json.dumps(body).encode()
        added, observation = await self.observer.observe(api, CIMultiDict(headers or {}), data, None)

        def finish(answer):
            observation.reply_started(answer if isinstance(answer, int) else 200, {})
            for chunk in _chunks(api.name, answer, b'"stream": true' in data):
                observation.take(chunk)
                observation.read()
            observation.end()
            assert not self.log.faults, self.log.last_fault

        assert observation, self.log.last_fault
        return Received("POST", path, added, data), finish

    def wait(self, ms):
        self.clock.now += ms
        while self.tracker.registry.run_next_timer(self.clock.now):
            pass

    async def declare(self, name, session_id):
        assert await self.tracker.declare(Event(name, session_id=session_id), 0)

    async def state(self, session_id):
        status = self.tracker.registry.get(session_id).status
        return status.state, status.reason

    async def send(self, body=None, answer=None, path=wire.PATHS["chat"], headers=None, takes_ms=0):
        body, answer = body or wire.request("chat", [wire.User("Hello")]), answer or wire.Said("Hello.")
        received, finish = await self.begin(body, path, headers)
        self.clock.now += takes_ms
        finish(answer)
        return received
