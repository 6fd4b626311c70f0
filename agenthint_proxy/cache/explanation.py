"""Why a main call did or did not find its prompt in the provider's cache."""

import enum
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import asdict


class Cause(enum.StrEnum):
    FIRST_CALL = "first_call"
    NONE = "none"
    UPSTREAM_CHANGED = "upstream_changed"
    MODEL_CHANGED = "model_changed"
    COMPACTION = "compaction"
    PREFIX_NOT_SHARED = "prefix_not_shared"
    TOOLS_REORDERED = "tools_reordered"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    PARAMETER_CHANGED = "parameter_changed"
    HISTORY_EDITED = "history_edited"
    NO_CACHE_MARKER = "no_cache_marker"
    MARKER_MISPLACED = "marker_misplaced"
    EXPIRED = "expired"
    EVICTED = "evicted"
    PROVIDER_MISSED = "provider_missed"


BREAKS = (
    Cause.PREFIX_NOT_SHARED,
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


class MissEvidence(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the traffic shows of a cause, as far as its remedy depends on it."""

    like_session: str | None = None
    """The recent session whose opening this one could have shared."""
    reply_changed: bool = False
    """The edited message is the last reply, which the server had cached."""
    by_gateway: bool = False
    explicit_mode: bool = False
    blocks_apart: int | None = None
    """From the earlier request's last marker to the nearest of this one's."""
    idle_s: int | None = None
    lifetime_s: int | None = None
    calls_between: int | None = None
    """How many other sessions and side calls the upstream has answered since the session's last call."""
    working_set: int | None = None
    """Their tokens and its own."""
    cache_tokens: int | None = None
    server: str | None = None
    opens_turn: bool = False


class Explanation(Struct, frozen=True, gc=False, omit_defaults=True):
    cause: Cause
    lost_tokens: int | None = None
    """None when the provider's counts do not tell, which is not zero."""
    where: Where | None = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    parameter: str | None = None
    volatile: bool = False
    """The text at the offset looks like a clock, a counter or a random id."""
    role: str | None = None
    """Of the edited message. A tool's result has the role `tool` in every API."""
    tool: str | None = None
    evidence: MissEvidence | None = None
    also: tuple["Explanation", ...] = ()
    """What else would have cost tokens, once this is mended."""

    def document(self) -> dict[str, Any]:
        nested = {"where": to_builtins(self.where), "evidence": to_builtins(self.evidence)}
        return asdict(self) | nested | {"also": [each.document() for each in self.also]}
