"""What explaining adds to a call's CPU time and to a session's memory.

Run `python -m benchmarks.cache_cost`.
"""

import asyncio
import gc
import statistics
import time
import tracemalloc
from unittest import mock

from multidict import CIMultiDict

from agenthint_proxy.apis import api_at, exact
from benchmarks.traffic import Conversation, reply_events, said
from tests.support import wire
from tests.support.direct import Direct

SHAPES = {
    "Chat": {},
    "Responses": {"api": "responses"},
    "Messages, with a marker that moves": {"api": "messages", "moving_marker": True},
    "Chat, with a clock in the system prompt": {"changing_system": True},
}
CONVERSATIONS, WARM_UP, CALLS = 40, 4, 16


def proxy(explains):
    direct = Direct()
    # Empty digests leave a prompt without an outline, and so without an explanation.
    direct.exact_digest = (
        exact.describe if explains else lambda _, each, __: [bytes(exact.DESCRIPTION_SIZE)] * len(each)
    )
    return direct


async def call(direct, conversation, body):
    """Nanoseconds of CPU, from the request's reading to the end of its reply."""
    api = api_at(wire.PATHS[conversation.api])
    [reply] = reply_events(conversation.api, 0, conversation._call_id)  # noqa: SLF001
    with mock.patch.object(exact, "describe", direct.exact_digest):
        began = time.thread_time_ns()
        _, observation = await direct.observer.observe(api, CIMultiDict(), body, None)
        observation.reply_started(200, {})
        observation.take(reply, is_last=True)
        observation.end()
        return time.thread_time_ns() - began


def go_on(conversation):
    conversation._extend(said(0, conversation._call_id))  # noqa: SLF001


async def cpu_ms(shape):
    """Both proxies get each request, and take turns to go first."""
    proxies, rounds, without = [proxy(False), proxy(True)], [], []
    for number in range(CONVERSATIONS):
        conversation, added = Conversation(steps=39, events=0, **shape), []
        for _ in range(WARM_UP + CALLS):
            body, order = conversation.body(), (0, 1) if number % 2 else (1, 0)
            taken = {at: await call(proxies[at], conversation, body) for at in order}
            added.append(taken[1] - taken[0])
            without.append(taken[0])
            go_on(conversation)
        rounds.append(statistics.mean(added[WARM_UP:]))
    both_orders = map(statistics.mean, zip(rounds[::2], rounds[1::2], strict=True))
    return statistics.median(without) / 1e6, statistics.median(both_orders) / 1e6, len(body)


async def session_bytes(explains, shape):
    """Of a session of 100 messages, with what the readers remember of it."""
    direct, sizes = proxy(explains), []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(CONVERSATIONS):
            conversation = Conversation(steps=47, events=0, result_size=300, **shape)
            for _ in range(3):
                await call(direct, conversation, conversation.body())
                go_on(conversation)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return (sizes[1] - sizes[0]) / CONVERSATIONS


async def main():
    print("| Requests | Size | CPU without | CPU added | Memory added |\n|---|--:|--:|--:|--:|")
    for name, shape in SHAPES.items():
        without, added, size = await cpu_ms(shape)
        memory = await session_bytes(True, shape) - await session_bytes(False, shape)
        print(
            f"| {name} | {size // 1000} KB | {without:.2f} ms | {added:.3f} ms | {memory / 1000:.1f} KB |",
            flush=True,
        )


if __name__ == "__main__":
    asyncio.run(main())
