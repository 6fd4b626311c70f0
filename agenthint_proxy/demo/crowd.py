"""Batch agents that crowd a server, and a person who works there meanwhile."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from agenthint_proxy.demo.agent import TASKS, DemoAgent

TOOL_S, THINKING_S = 0.1, 0.3


@dataclass
class Crowd:
    """Two with the same seed do the same work."""

    agents: int
    seed: int = 0
    job_times_s: list[float] = field(default_factory=list)
    cached_shares: list[float] = field(default_factory=list)
    persons_waits_s: list[float] = field(default_factory=list)
    """For the first token of each reply."""

    async def work(self, new_agent: Callable[[], DemoAgent]) -> None:
        """All the jobs are handed in at once."""
        clock = asyncio.get_running_loop().time
        began = clock()

        async def job(number: int) -> None:
            agent, chance = new_agent(), random.Random(f"{self.seed} {number}")
            agent.hear(_task(chance, attached_bytes=chance.randint(2000, 4000)))
            for script in [{"tool": "bash"}] * chance.randint(5, 11) + [{"say": "That is done."}]:
                if answer := await agent.call(chance.uniform(0, 2 * TOOL_S), **script):
                    self.cached_shares.append(answer.cached_share)
            self.job_times_s.append(clock() - began)

        async with asyncio.TaskGroup() as group:
            for number in range(self.agents):
                group.create_task(job(number))

    async def work_beside(self, person: DemoAgent, new_agent: Callable[[], DemoAgent]) -> None:
        async def talk() -> None:
            chance = random.Random(self.seed)
            while len(self.job_times_s) < self.agents:
                person.hear(_task(chance, attached_bytes=20))
                for script in ({"tool": "read"}, {"say": "Here is what I found."}):
                    if answer := await person.call(TOOL_S, **script):
                        self.persons_waits_s.append(answer.first_token_s)
                await asyncio.sleep(THINKING_S)

        await asyncio.gather(talk(), self.work(new_agent))


def _task(chance: random.Random, attached_bytes: int) -> str:
    return f"{chance.choice(TASKS)}. This is the log:\n{chance.randbytes(attached_bytes).hex()}"
