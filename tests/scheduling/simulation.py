"""Agents, a schedule and a simulated server, on a clock that jumps from one event to the next."""

import heapq
import itertools
import math
import random
import statistics
from dataclasses import dataclass, field
from functools import partial

from agenthint_proxy.demo.engine import Engine, Hardware, Job
from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.scheduling.policy import Schedule
from agenthint_proxy.scheduling.shape import shape_of
from agenthint_proxy.scheduling.ticket import Ticket


@dataclass(frozen=True)
class Load:
    hardware: Hardware = field(default_factory=Hardware)
    agents: int = 64
    sharing_a_task: int = 4
    people: int = 0
    system_tokens: int = 600
    task_tokens: int = 900
    result_tokens: int = 180
    output_tokens: int = 16
    calls: int = 12
    tool_ms: float = 100
    slow_tools: float = 0
    streams: bool = True
    agents_are_attended: bool = False
    calls_tools: bool = True
    reported_tokens: int | None = None
    counts_cached: bool = True
    changes_prompt: bool = False


class Simulation:
    def __init__(self, load, seed=1, scheduled=True, cap=math.inf):
        self.load, self.seed, self.cap = load, seed, cap
        self.schedule = Schedule() if scheduled else None
        if self.schedule:
            self.schedule.size.report(load.reported_tokens)
        self.engine, self.is_stepping = Engine(load.hardware), False
        self.now, self.events, self.numbers, self.wake_at = 0.0, [], itertools.count(), math.inf
        self.jobs, self.unstarted, self.active = {}, [], 0
        self.job_times, self.people_waits, self.computed = [], [], 0

    def after(self, ms, action):
        heapq.heappush(self.events, (self.now + ms, next(self.numbers), action))

    def run(self, at_least_ms=0):
        for number in range(self.load.agents):
            self.after(500 * number / self.load.agents, lambda n=number: self.start(self.agent(n)))
        for number in range(self.load.people):
            self.go_on(self.person(number))
        while len(self.job_times) < self.load.agents or self.now < at_least_ms:
            self.now, _, action = heapq.heappop(self.events)
            action()
        return self

    @property
    def mean_job(self):
        return statistics.fmean(self.job_times)

    @property
    def people_p95(self):
        return statistics.quantiles(self.people_waits, n=20)[-1]

    def text(self, key, tokens):
        return random.Random(f"{self.seed} {key}").randbytes(2 * int(tokens)).hex()

    def start(self, agent=None):
        self.unstarted += [agent] if agent else []
        if self.unstarted and self.active < self.cap:
            self.active += 1
            self.go_on(self.unstarted.pop(0))

    def agent(self, number):
        load, luck = self.load, random.Random(f"{self.seed} agent {number}")
        task = number // load.sharing_a_task
        size = load.task_tokens * random.Random(f"{self.seed} size {task}").uniform(0.4, 1.6)
        messages = [self.text("system", load.system_tokens), self.text(task, size)]
        calls = max(1, round(load.calls * luck.uniform(0.5, 1.5)))
        yield from self.turn(f"agent {number}", load.agents_are_attended, messages, calls, luck)
        self.job_times.append(self.now - 500 * number / load.agents)
        self.active -= 1
        self.start()

    def person(self, number):
        luck = random.Random(f"{self.seed} person {number}")
        yield luck.uniform(1000, 3000)
        for talk in itertools.count():
            name = f"person {number} {talk}"
            messages = [self.text("system", self.load.system_tokens), self.text(name, 300)]
            for _ in range(4):
                yield from self.turn(name, True, messages, luck.randint(2, 4), luck)
                yield luck.uniform(500, 1500)
                messages.append(self.text(luck.random(), 30))

    def turn(self, name, is_attended, messages, calls, luck):
        """It yields a call to make, or milliseconds to wait."""
        load = self.load
        for left in reversed(range(calls)):
            if load.changes_prompt:
                messages[1] = self.text(luck.random(), 8) + messages[1][32:]
            yield name, is_attended, messages, not (left and load.calls_tools)
            if left:
                yield (
                    load.tool_ms
                    * luck.lognormvariate(-0.3, 0.8)
                    * (1 + 14 * (luck.random() < load.slow_tools))
                )
                tokens = 20 + load.result_tokens * min(5, luck.lognormvariate(-0.3, 0.8))
                messages.append(self.text(luck.random(), tokens + max(0, load.output_tokens - 16)))

    def go_on(self, script):
        step = next(script, None)
        if isinstance(step, tuple):
            self.call(script, *step)
        elif step is not None:
            self.after(step, lambda: self.go_on(script))

    def call(self, script, name, is_attended, messages, ends_turn):
        load, arrived = self.load, self.now
        is_person, shape = name.startswith("person"), shape_of([each.encode() for each in messages])
        ticket = Ticket(shape, 240_000, name, is_attended=is_attended, is_stream=load.streams or is_person)

        def on_token(job):
            if job.written == 1 and is_person:
                self.people_waits.append(self.now - arrived)
            if job.written == 1 and ticket.is_stream and self.schedule:
                self.schedule.first_token(ticket, self.now)
                self.decide()
            if job.written == job.output_tokens:
                self.computed += job.input_tokens - job.cached
                if self.schedule:
                    usage = Usage(job.input_tokens, job.written, job.cached if load.counts_cached else None)
                    ticket.ends_turn = ends_turn
                    self.schedule.end(ticket, self.now, usage)
                    self.decide()
                self.go_on(script)

        job = Job("".join(messages), load.output_tokens, on_token)
        if self.schedule:
            self.jobs[ticket] = job
            self.schedule.arrive(ticket, self.now)
            self.decide()
        else:
            self.submit(job)

    def decide(self):
        for ticket in self.schedule.due(self.now):
            self.after(1, partial(self.submit, self.jobs.pop(ticket)))
        due = self.schedule.next_due()
        if due < self.wake_at or self.wake_at <= self.now:
            self.wake_at = due
            if due < math.inf:
                self.after(due - self.now + 0.001, self.decide)

    def submit(self, job):
        self.engine.submit(job)
        if not self.is_stepping:
            self.step()

    def step(self):
        self.is_stepping = bool(self.engine.queue or self.engine.running)
        if self.is_stepping:
            self.after(self.engine.begin_step(), lambda: (self.engine.end_step(), self.step()))
