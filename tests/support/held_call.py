"""A scheduled server with room for one session: "first" is at the server, and "second" is held."""

import asyncio
import contextlib

from tests.support import wire
from tests.support.provider import respond
from tests.support.wire import Said, User
from tests.support.world import until

ROOM_FOR_ONE = {"schedule": True, "cacheTokens": 5000}


@contextlib.asynccontextmanager
async def held_call(world, held_ms):
    """The second is batch work. Both calls are answered when the block ends."""
    may_answer = asyncio.Event()

    async def when_told(request):
        await may_answer.wait()
        return await respond(request, world.provider.received[-1], Said("Done."))

    async def call(name, attended):
        body = wire.request("chat", [User(f"{name} wants this. " * 700)])
        headers = {"X-Agent-Session": name, "X-Agent-Attended": attended}
        async with world.post(body, headers=headers) as response:
            await response.read()

    async def is_held():
        return (await world.get())["upstreams"][0]["schedule"]["held"]

    world.provider.answers += [when_told, when_told]
    async with asyncio.TaskGroup() as group:
        group.create_task(call("first", "true"))
        await world.provider.arrived.wait()
        group.create_task(call("second", "false"))
        await until(is_held)
        world.clock.now += held_ms
        yield
        may_answer.set()
        await until(lambda: len(world.provider.received) == 2)
