"""What changes for a call when its session is in a store that replicas share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from agenthint_proxy.observe.tracker import Attempt


async def to_the_end(
    placing: Coroutine[Any, Any, Attempt | None], abandon: Callable[[Attempt], None]
) -> Attempt | None:
    """If the client leaves meanwhile, the commit still goes through, and `abandon` must end the call."""

    def abandon_if_placed(_: object) -> None:
        if not task.cancelled() and not task.exception() and (attempt := task.result()):
            abandon(attempt)

    task = asyncio.create_task(placing)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(abandon_if_placed)
        raise
