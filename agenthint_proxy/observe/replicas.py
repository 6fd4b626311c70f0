"""Keeps a call's ending from its client until other replicas know of it, as one may get the next request."""

import asyncio


class Commits:
    """The changes to sessions that are still on their way to the replicas' store."""

    def __init__(self) -> None:
        self.pending: list[asyncio.Future[object]] = []

    async def wait(self) -> None:
        pending, self.pending = self.pending, []
        if pending:
            await asyncio.wait(pending)
