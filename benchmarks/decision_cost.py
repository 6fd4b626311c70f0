"""What the schedule's work for one call costs, with many calls held.

python -m benchmarks.decision_cost [HELD]
"""

import random
import statistics
import sys
import time
from collections import defaultdict, deque

from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.scheduling.policy import Schedule
from agenthint_proxy.scheduling.shape import shape_of
from agenthint_proxy.scheduling.ticket import Ticket

CALLS, CALLS_PER_SESSION, SESSIONS_THAT_FIT = 5000, 10, 50


def measure(held, prompt_bytes):
    schedule, luck, spent = Schedule(), random.Random(1), defaultdict(list)
    schedule.size.configured = SESSIONS_THAT_FIT * prompt_bytes // 4
    system, histories, open_calls, now = luck.randbytes(prompt_bytes // 4), {}, deque(), 0

    def timed(name, tell, *details):
        """Each piece of news is followed by a decision."""
        began = time.thread_time()
        tell(*details)
        open_calls.extend(schedule.due(now))
        schedule.next_due()
        spent[name].append(1000 * (time.thread_time() - began))

    def ask(name):
        parts = histories.setdefault(name, [system, luck.randbytes(prompt_bytes // 2)])
        parts.append(luck.randbytes(prompt_bytes // 40))
        ticket = Ticket(shape_of(parts), 10**9, name, is_attended=False, is_stream=True)
        timed("arrival", schedule.arrive, ticket, now)

    for _ in range(CALLS):
        while schedule.held < held:
            ask(str(luck.random()))
        now += 10
        ticket = open_calls.popleft()
        is_last = len(histories[ticket.session_id]) - 2 == CALLS_PER_SESSION
        timed("first token", schedule.first_token, ticket, now)
        tokens = ticket.shape.size // 4
        timed("ending", schedule.end, ticket, now, Usage(tokens, 20, tokens - prompt_bytes // 160), is_last)
        histories.pop(ticket.session_id) if is_last else ask(ticket.session_id)
    return spent


if __name__ == "__main__":
    held = int(sys.argv[1]) if sys.argv[1:] else 2000
    print(f"CPU ms with {held} calls held: median (99th percentile)")
    for prompt_bytes in (10_000, 200_000):
        rows = [
            f"{name} {statistics.median(ms):.3f} ({statistics.quantiles(ms, n=100)[-1]:.3f})"
            for name, ms in measure(held, prompt_bytes).items()
        ]
        print(f"{prompt_bytes // 1000:4} KB prompts:", ", ".join(rows))
