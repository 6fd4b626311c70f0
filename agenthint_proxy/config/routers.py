"""The headers in which other routers take a session, a parent and a priority."""

from typing import NamedTuple


class Router(NamedTuple):
    session: str | None = None
    parent: str | None = None
    priority: str | None = None
    lower_first: bool = False
    release_path: str | None = None
    """Where, beside /v1, it is told that a session has ended."""

    def priority_value(self, level: int) -> int:
        """An ordinary call (level 2) gets 0, so that other calls rank above or below it."""
        return 2 - level if self.lower_first else level - 2


PRESETS = {
    "vllm-router": Router(
        "x-session-id", priority="x-vllm-priority", lower_first=True, release_path="/finish_session"
    ),
    "vllm": Router("x-session-id", priority="x-vllm-priority", lower_first=True),
    "sglang": Router("x-smg-routing-key", priority="x-override-priority"),
    "dynamo": Router("x-dynamo-session-id", "x-dynamo-parent-session-id", "x-dynamo-request-priority"),
    "llm-d": Router("x-session-id"),  # its x-session-token names a pod, and the server issues it
    "aibrix": Router("x-aibrix-session-key"),  # its x-session-id is a pod address that the server issues
    "openrouter": Router("x-session-id"),
    "fireworks": Router("x-session-affinity"),
    "litellm": Router("x-litellm-session-id", priority="x-litellm-priority", lower_first=True),
}
