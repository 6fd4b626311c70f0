"""What the observers of all upstreams have in common. It outlasts a reload."""

from agenthint_proxy.config.keys import Limits
from agenthint_proxy.observe.explaining import Explainers
from agenthint_proxy.observe.gates import Gates
from agenthint_proxy.observe.memory_budget import MemoryBudget
from agenthint_proxy.observe.request_reading import RequestReading
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.observe.worker import Worker
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log


class Shared:
    def __init__(self, limits: Limits, tracker: Tracker, counters: Counters, log: Log) -> None:
        self.limits, self.tracker, self.counters, self.log = limits, tracker, counters, log
        self.budget, self.requests = MemoryBudget(limits.max_held_bytes), RequestReading(limits, log)
        self.reply_worker = Worker()  # its own, so that no stream waits while a large request is read
        self.gates = Gates(tracker, log)
        self.explainers = Explainers(self.gates.cache_tokens, log)
        tracker.first_token_listeners.append(counters.count_first_token)
        tracker.ending_listeners.append(counters.count_ending)
