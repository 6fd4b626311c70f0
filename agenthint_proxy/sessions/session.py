"""A session and its latest call. Both are frozen: a change makes a new version, as `change.py` shows."""

import enum

from msgspec import Struct

from agenthint_proxy.facts.ids import random_id
from agenthint_proxy.facts.outline import SentPrompt
from agenthint_proxy.facts.reply import UNDELIVERED, Outcome
from agenthint_proxy.facts.request import Prompt, SystemAndTools
from agenthint_proxy.facts.tenants import Tenant, scoped_id
from agenthint_proxy.prediction.statistics import Scope
from agenthint_proxy.sessions.fingerprints import Fingerprints
from agenthint_proxy.sessions.lifecycle import Compaction, Turn
from agenthint_proxy.sessions.status import Status

FORK, SPAWN = "fork", "spawn"


class Priority(enum.IntEnum):
    UNATTENDED = 0
    BACKGROUND = 1
    CONTINUING = 2
    NEW_TURN = 3
    ANSWERED = 4

    @property
    def level(self) -> int:
        """As a hint and a call's record give it. Only a router's header has a lower one for batch work."""
        return int(self) or 1


class Exchange(Struct, frozen=True, gc=False, omit_defaults=True):
    """A request and its reply, as far as it takes to know the request that goes on from them."""

    history: bytes
    index: int
    epoch: int
    system: int = 0
    tools: int = 0
    turn_id: str | None = None
    reply: bytes = b""
    other_replies: tuple[bytes, ...] = ()
    """What may come back in the reply's place: another choice, references to its items, or its answer."""
    position: int = 1
    """Its number within its turn."""
    ended_turn: bool = False

    @property
    def replies(self) -> tuple[bytes, ...]:
        """Each form in which the reply may come back."""
        return (self.reply, *self.other_replies) if self.reply else self.other_replies

    @property
    def system_and_tools(self) -> SystemAndTools:
        return self.system, self.tools

    def is_continued_by(self, prompt: Prompt) -> bool:
        """The prompt begins with this request and its reply."""
        return any(prompt.history.startswith(self.history + reply) for reply in self.replies)


class Call(Exchange, frozen=True, gc=False, omit_defaults=True):
    """A main call: what it sent, what came back, and the counters it stands at."""

    # The rest of the request; `Prompt` and `Declarations` explain each.
    upstream: str = ""
    partial: bool = False
    previous: bytes = b""
    limits_tool_choice: bool = False
    max_tokens: int | None = None
    signature: int | None = None
    window: str | None = None
    end_hook_is_final: bool = True
    reads_like_an_order: bool = False
    """Its last message is long or speaks of housekeeping, so the agent may have written it."""

    outcome: Outcome = Outcome.OPEN
    reply_length: int = 0
    reply_without_ids: int = 0
    response: bytes = b""

    request_number: int = 0
    """The session's version when the request came. A reply to an older request changes nothing here."""
    priority: Priority = Priority.CONTINUING
    turn_started: float = 0
    started: float = 0
    ended: float = 0
    gap: float | None = None
    """The gap that came before it."""
    fresh: bool = False
    """The conversation has no earlier history, and no call of it has been accepted."""
    same_prefix: bool = True
    """The model, the tools and the earlier history are those of the call before."""
    end_in_doubt: bool = False
    """It seems to have ended its turn, but the statistics wait until that is sure."""
    last_prompt: SentPrompt | None = None
    """What the next call's prompt is compared with: its own once it is answered, else the one before."""

    before: Exchange | None = None
    """Where the conversation goes on from, should this call prove to have been a detour."""

    def as_exchange(self) -> Exchange:
        return Exchange(*[getattr(self, name) for name in Exchange.__struct_fields__])

    def is_repeated_by(self, prompt: Prompt) -> bool:
        return self.history == prompt.history and self.previous == prompt.previous

    @property
    def is_open(self) -> bool:
        return self.outcome is Outcome.OPEN

    @property
    def failed(self) -> bool:
        return self.outcome in UNDELIVERED


def priority_of(call: Call | None, attended: bool) -> Priority:
    """`call` is None for a side call."""
    if not attended:
        return Priority.UNATTENDED
    return call.priority if call else Priority.BACKGROUND


class Lineage(Struct, frozen=True, gc=False, omit_defaults=True):
    parent_id: str | None = None
    relation: str | None = None
    fork_point: int | None = None
    """How many messages a fork inherited."""


class Session(Struct, frozen=True, gc=False, omit_defaults=True):
    id: str
    agent_type: str
    status: Status
    last_seen: float
    version: int = 0
    """How often it has been committed."""
    tenant: Tenant = 0

    call_index: int = 0
    epoch: int = 0
    lineage: Lineage = Lineage()
    call: Call | None = None
    fingerprints: Fingerprints = Fingerprints()
    turn: Turn = Turn.UNDECLARED
    compaction: Compaction = Compaction.NONE
    long_gaps: tuple[float, ...] | None = None
    """Its share of the adaptive TTL; see `prediction/adaptive_ttl.py`."""

    upstreams: tuple[str, ...] = ()
    """The names of those that have served it."""

    open_requests: int = 0
    side_calls: int = 0
    """Completed since the last main call, or since a compaction was declared to start."""
    dormant: bool = False
    """Read from the store and not heard from since. It may be alive in another proxy."""
    may_lag: bool = False
    """Its latest call was read from the store, which may have missed the ones after."""

    @property
    def awaits_rewrite(self) -> bool:
        """A compaction has raised the epoch, and the rewritten history is still to come."""
        return self.compaction in (Compaction.COUNTED, Compaction.COUNTED_EARLY)

    @property
    def published_index(self) -> int:
        """A side call that comes before any main call has the first one's."""
        return max(1, self.call_index)

    @property
    def system_and_tools(self) -> SystemAndTools:
        return self.call.system_and_tools if self.call else (0, 0)

    @property
    def scope(self) -> Scope:
        """Whose statistics its latest call adds to, and is predicted by."""
        return Scope(self.tenant, self.call.upstream if self.call else "", self.agent_type)


def new_session(declared_id: str | None, agent_type: str, tenant: Tenant, now: float) -> Session:
    session_id = declared_id or scoped_id(random_id(), tenant)
    return Session(session_id, agent_type, Status(now), now, tenant=tenant)
