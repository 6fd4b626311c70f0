"""Which prompts a server has answered of late, as they compete for the room in its cache.

It takes a session's prompt as one layer, which costs a call next to nothing and is enough to name a cause.
A schedule needs to know which beginnings are shared, and pays for that with `scheduling/picture.py`.
"""

from collections.abc import Callable, Hashable
from itertools import islice
from operator import indexOf

from agenthint_proxy.cache.size import REMEMBERED_SAMPLES, CacheSize, Layer
from agenthint_proxy.facts.reply import Usage

REMEMBERED_OWNERS = 1024  # sessions and side calls, and at most twice as many


class Traffic:
    """Of all tenants, as they share the server. It holds only counts."""

    def __init__(self, given_size: Callable[[], int | None] = lambda: None) -> None:
        """`given_size` is the cache's, as the configuration or a schedule knows it."""
        self.given_size = given_size
        self._learned, self._hits_wanted = CacheSize(), 0
        self._tokens: dict[Hashable, int] = {}  # the one that was answered last comes last
        self._shared: dict[Hashable, int] = {}

    @property
    def cache_tokens(self) -> int | None:
        return self.given_size() or self._learned.known.tokens

    def add(self, owner: Hashable, usage: Usage, is_first: bool) -> None:
        """A session's prompt replaces its earlier one. What its first found cached takes no room."""
        if not usage.input:
            return
        if self._tokens.pop(owner, None) is None and len(self._tokens) >= 2 * REMEMBERED_OWNERS:
            self._tokens = dict(islice(self._tokens.items(), REMEMBERED_OWNERS, None))
            self._shared = {each: size for each, size in self._shared.items() if each in self._tokens}
        if is_first and usage.cached:
            self._shared[owner] = usage.cached
        self._tokens[owner] = usage.input + (usage.output or 0) - self._shared.get(owner, 0)

    def since(self, owner: Hashable) -> tuple[int, int] | None:
        """How many others have been answered after the owner's last call, and their tokens."""
        if owner not in self._tokens:
            return None
        others = indexOf(reversed(self._tokens), owner)
        return others, max(0, sum(islice(reversed(self._tokens.values()), others)))

    def learn_from_miss(self, owner: Hashable, reusable: int, cached: int) -> None:
        self._hits_wanted = REMEMBERED_SAMPLES
        # Others keep a shared beginning cached, so that says nothing of the room.
        shared = cached if 2 * cached < reusable else 0
        self._learn(owner, reusable - shared, cached - shared)

    def learn_from_hit(self, owner: Hashable, reusable: int, cached: int) -> None:
        """That is worth its time only for a while after a miss."""
        if self._hits_wanted:
            self._hits_wanted -= 1
            self._learn(owner, reusable, cached)

    def _learn(self, owner: Hashable, reusable: int, cached: int) -> None:
        if not self.given_size() and (between := self.since(owner)):
            self._learned.learn([Layer(0, reusable, between[1])], cached)
