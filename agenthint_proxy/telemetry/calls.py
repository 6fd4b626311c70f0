"""The record of one model call. The log stores it by these names: add members with defaults, rename none."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from agenthint_proxy.cache.explanation import Cause, Explanation
from agenthint_proxy.facts.document import Document
from agenthint_proxy.facts.ids import header_value
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.facts.request import UNNAMED_UPSTREAM
from agenthint_proxy.hint import encoding

MAIN, RETRY, SIDE = "main", "retry", "side"
UNPLACED = "unplaced"  # its request was not read, and its evidence says why
NOT_MISSES = (Cause.FIRST_CALL, Cause.NONE)


class CallRecord(Struct, gc=False, omit_defaults=True):
    kind: str
    evidence: str
    call_index: int | None
    epoch: int | None
    arrived: float
    sent: float
    """When it went to the upstream. That is when it arrived, unless it was held."""
    proxy: str = ""
    """A random name of the process that served it."""
    number: int = 0
    """Its place among that process's calls."""
    session_id: str | None = None
    agent_type: str | None = None
    priority: int | None = None
    """From 1, for a side call or an unattended one, to 4. None for an attended call that was not placed."""
    attended: bool | None = None
    """Whether a person waits for its agent. None in the records of releases that did not keep it."""
    upstream: str = UNNAMED_UPSTREAM
    api: str = ""
    model: str | None = None
    cache: Explanation | None = None
    hint: str | None = None
    outcome: Outcome = Outcome.OPEN
    status: int | None = None
    failure: str | None = None
    """In our own words, because the provider's may quote the prompt."""
    request_id: str | None = None
    trace_id: str | None = None
    first_token: float | None = None
    ended: float | None = None
    usage: Usage | None = None
    tools: tuple[str, ...] = ()
    gap_before: float | None = None
    """From the end of the session's previous main call to its arrival. A retry and a side call have none."""
    human_wait_before: float | None = None
    labels: dict[str, str] | None = None

    @property
    def id(self) -> str:
        return call_id(self.proxy, self.number)

    @property
    def miss(self) -> Explanation | None:
        return self.cache if self.cache and self.cache.cause not in NOT_MISSES else None

    @property
    def held(self) -> float:
        return self.sent - self.arrived

    @property
    def first_token_ms(self) -> float | None:
        return self.first_token and max(0, self.first_token - self.sent)

    @property
    def latency_ms(self) -> float | None:
        return self.ended and max(0, self.ended - self.sent)

    def in_unix_time(self, unix_offset: float) -> "CallRecord":
        """A copy, which another thread may read."""
        return replace(
            self,
            arrived=self.arrived + unix_offset,
            sent=self.sent + unix_offset,
            first_token=self.first_token and self.first_token + unix_offset,
            ended=self.ended and self.ended + unix_offset,
        )


CallListener = Callable[[CallRecord], None]
"""It must not change the record, which is final once the call has ended."""


def call_id(proxy: str, number: int) -> str:
    return f"{proxy}-{number}"


def cached_share(cached: int | None, reported: int | None) -> float | None:
    """`reported` are the input tokens of the calls that say how many were cached. The others do not count."""
    return round(min(1, cached / reported), 4) if cached is not None and reported else None


def whole_ms(ms: float | None) -> int | None:
    return None if ms is None else max(0, round(ms))


def _tokens(usage: Usage) -> dict[str, float | None]:
    return {
        "input": usage.input,
        "output": usage.output,
        "cached": usage.cached,
        "cache_written": usage.cache_written,
        "cached_share": cached_share(usage.cached, usage.input),
    }


def document(call: CallRecord) -> Document:
    """A call, in Unix time, as the endpoints and `export` give it."""
    return {
        "id": call.id,
        "session_id": call.session_id,
        "agent_type": call.agent_type,
        "call_index": call.call_index,
        "epoch": call.epoch,
        "kind": call.kind,
        "evidence": call.evidence,
        "priority": call.priority,
        "attended": call.attended,
        "labels": call.labels or {},
        "upstream": call.upstream,
        "api": call.api,
        "model": call.model,
        "outcome": call.outcome,
        "status": call.status,
        "failure": call.failure,
        "request_id": call.request_id,
        "trace_id": call.trace_id,
        "started_ms": int(call.arrived),
        "held_ms": whole_ms(call.held),
        "first_token_ms": whole_ms(call.first_token_ms),
        "latency_ms": whole_ms(call.latency_ms),
        "gap_before_ms": whole_ms(call.gap_before),
        "human_wait_before_ms": whole_ms(call.human_wait_before),
        "tools": call.tools,
        "tokens": call.usage and _tokens(call.usage),
        "cache": call.cache and call.cache.document(),
        "hint": call.hint and encoding.decode(call.hint),
    }


def brief(call: CallRecord) -> Document:
    """What fits on a line of the log."""
    members = {name: getattr(call, name) for name in ("upstream", "call_index", "epoch", "kind", "evidence")}
    session = call.session_id and header_value(call.session_id)
    return {"session": session, **members, "outcome": call.outcome.value}
