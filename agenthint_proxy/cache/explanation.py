"""Why a main call did or did not find its prompt in the provider's cache."""

import enum
from typing import Literal

from msgspec import Struct


class Cause(enum.StrEnum):
    FIRST_CALL = "first_call"
    NONE = "none"
    UPSTREAM_CHANGED = "upstream_changed"
    MODEL_CHANGED = "model_changed"
    COMPACTION = "compaction"
    TOOLS_REORDERED = "tools_reordered"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    PARAMETER_CHANGED = "parameter_changed"
    HISTORY_EDITED = "history_edited"
    NO_CACHE_MARKER = "no_cache_marker"
    EXPIRED = "expired"
    PROVIDER_MISSED = "provider_missed"


BREAKS = (
    Cause.TOOLS_REORDERED,
    Cause.TOOLS_CHANGED,
    Cause.SYSTEM_CHANGED,
    Cause.PARAMETER_CHANGED,
    Cause.HISTORY_EDITED,
)
"""The agent has changed its prompt, and need not have."""


class Where(Struct, frozen=True, gc=False):
    part: Literal["tools", "system", "message"]
    index: int | None = None
    """The message's place in the request's own list, from 0."""
    offset: int | None = None
    """Where the system text first differs, in characters. It is never past the true place."""


class Explanation(Struct, frozen=True, gc=False):
    cause: Cause
    lost_tokens: int | None = None
    """None when the provider does not report its cached tokens, which is not zero."""
    where: Where | None = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    parameter: str | None = None
    volatile: bool = False
    """The text at the offset looks like a clock, a counter or a random id."""
