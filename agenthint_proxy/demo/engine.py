"""A model server's timing, with no model: a prefix cache, a queue and batched steps. It does no I/O."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, takewhile

CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Hardware:
    cache_tokens: int = 40_000
    block_tokens: int = 16
    slots: int = 64
    step_ms: float = 8
    ms_per_running_call: float = 0.2
    ms_per_prompt_token: float = 1 / 30
    prompt_tokens_per_step: int = 1024


@dataclass(eq=False)
class Job:
    prompt: str
    output_tokens: int
    on_token: Callable[["Job"], None]
    cached: int = 0
    written: int = 0
    to_compute: int = 0
    blocks: list[int] = field(default_factory=list)

    @property
    def input_tokens(self) -> int:
        return len(self.prompt) // CHARACTERS_PER_TOKEN


class Engine:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.queue: deque[Job] = deque()
        self.running: list[Job] = []
        self._in_use: Counter[int] = Counter()
        self._unused: OrderedDict[int, None] = OrderedDict()  # the first to go comes first

    def submit(self, job: Job) -> None:
        width = self.hardware.block_tokens * CHARACTERS_PER_TOKEN
        texts = [job.prompt[end - width : end] for end in range(width, len(job.prompt) + 1, width)]
        job.blocks = list(accumulate(texts, lambda before, text: hash((before, text)), initial=0))[1:]
        self.queue.append(job)

    def cancel(self, job: Job) -> None:
        """Its client has left. A job that has ended is left alone."""
        if job in self.running:
            self._finish(job)
        elif job in self.queue:
            self.queue.remove(job)

    def begin_step(self) -> float:
        """Returns how many milliseconds it takes."""
        hardware = self.hardware
        budget = hardware.prompt_tokens_per_step
        while self.queue and sum(job.to_compute for job in self.running) < budget and self._start_next():
            pass
        for job in self.running:
            done = min(budget, job.to_compute)
            job.to_compute, budget = job.to_compute - done, budget - done
        prompts_ms = (hardware.prompt_tokens_per_step - budget) * hardware.ms_per_prompt_token
        return hardware.step_ms + len(self.running) * hardware.ms_per_running_call + prompts_ms

    def end_step(self) -> None:
        for job in [job for job in self.running if not job.to_compute]:
            job.written += 1
            if job.written >= job.output_tokens:
                self._finish(job)
            job.on_token(job)

    def _start_next(self) -> bool:
        job, hardware = self.queue[0], self.hardware
        outputs = sum(each.output_tokens for each in (*self.running, job))
        room = (hardware.cache_tokens - outputs) // hardware.block_tokens
        needed = len(self._in_use.keys() | set(job.blocks))
        if self.running and (needed > room or len(self.running) >= hardware.slots):
            return False
        found = list(takewhile(lambda block: block in self._in_use or block in self._unused, job.blocks))
        job.cached = len(found) * hardware.block_tokens
        job.to_compute = max(1, job.input_tokens - job.cached)
        self._in_use.update(job.blocks)
        for block in job.blocks:
            self._unused.pop(block, None)
        while self._unused and needed + len(self._unused) > room:
            self._unused.popitem(last=False)
        self.running.append(self.queue.popleft())
        return True

    def _finish(self, job: Job) -> None:
        self.running.remove(job)
        for block in reversed(job.blocks):
            self._in_use[block] -= 1
            if not self._in_use[block]:
                del self._in_use[block]
                self._unused[block] = None
