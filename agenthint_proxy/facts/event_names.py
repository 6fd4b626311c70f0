"""Apart from `event.py`, so that a hook's command can list them without importing msgspec."""

from typing import Literal

EventName = Literal[
    "session_start",
    "turn_start",
    "turn_end",
    "tool_start",
    "tool_end",
    "human_wait_start",
    "human_wait_end",
    "compaction_start",
    "compaction_end",
    "compaction_failed",
    "session_end",
]
