"""What the call log needs of the place where it is kept. All times are Unix milliseconds."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence
from agenthint_proxy.cache.prefill import Timing
from agenthint_proxy.cache.remedies import an_hour_would_do
from agenthint_proxy.facts.reply import Outcome
from agenthint_proxy.telemetry.calls import CallRecord

PAGE = 1000
FAILURES = (Outcome.FAILED, Outcome.INCOMPLETE)
NOT_MISSES = (Cause.FIRST_CALL, Cause.NONE)
OFFSETS_ALIKE = 1024
_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


class Unavailable(Exception):
    """The storage cannot be used just now. The message says why, in words that may be shown."""


class BadCursor(ValueError):
    pass


class Selection(NamedTuple):
    session_id: str | None = None
    since_ms: float | None = None
    """Calls that started then or later."""
    proxy: str | None = None


class Filter(NamedTuple):
    """The calls by which sessions are looked for. One call must fit all that is given."""

    upstream: str | None = None
    failed: bool | None = None
    cause: str | None = None
    label: str | None = None
    value: str | None = None
    """That of the label."""


class Page(NamedTuple):
    calls: list[CallRecord]
    """Oldest first. Empty only at the end."""
    next: str


class Costliest(NamedTuple):
    """Of a group's calls, the one that has lost the most."""

    id: str
    session_id: str | None
    call_index: int | None
    started_ms: int
    lost_tokens: int | None


class Group(NamedTuple):
    """The calls that are alike in the first six members and in `places_of`."""

    cause: Cause | None
    agent_type: str | None
    model: str | None
    upstream: str
    api: str
    price_tier: int | None
    """The largest of the `TIERS` that their prompts exceed, or 0. None where no price applies."""
    calls: int
    answered: int
    measured: int
    """Those whose loss is known."""
    unreported: int
    """The complete calls whose provider did not report cached tokens."""
    uncounted: int
    """Those of them that have no input count either."""
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    written_tokens: int
    hour_tokens: int
    """Those of the written that were to last an hour."""
    lost_tokens: int | None
    """None when none of them has a figure."""
    lost_written: int
    """Those of the lost that were written to the cache again."""
    lost_hour: int
    costliest: Costliest
    example: Explanation | None
    """That of the costliest, if it is a miss."""


class Bucket(NamedTuple):
    start_ms: int
    calls: int
    failed: int
    """Those whose outcome is among FAILURES."""
    input_tokens: int
    cached_tokens: int | None
    """None when none of them reports it."""
    cache_reported_tokens: int
    """The input tokens of those that do."""


class Totals(NamedTuple):
    groups: list[Group]
    series: list[Bucket]
    """A bucket for each of `bucket_starts`."""
    timings: dict[tuple[str, str | None], list[Timing]]
    """Of the latest calls, by upstream and model."""
    by: dict[str | None, list[Group]] | None = None
    """Where it was asked for, the groups of each value of a label or of one of `TRAITS`."""


class CallStorage(Protocol):
    """Every method may raise Unavailable. A damaged call is left out, and costs no other."""

    async def write(self, calls: Sequence[CallRecord]) -> int:
        """Append all or none. Says how many were appended."""

    async def page(self, selection: Selection, after: str | None, limit: int) -> Page:
        """In the order of appending, which is the same for every reader. Raises BadCursor."""

    async def latest(self, session_id: str, limit: int) -> list[CallRecord]:
        """A session's last calls, oldest first."""

    async def totals(self, selection: Selection, by: str | None = None) -> Totals: ...

    async def session_ids(self, wanted: Filter) -> list[str]:
        """Those that have such a call, by their last one, and the latest first."""


async def pages(
    storage: CallStorage, selection: Selection, after: str | None = None
) -> AsyncIterator[list[CallRecord]]:
    while (page := await storage.page(selection, after, PAGE)).calls:
        yield page.calls
        after = page.next


def number_in(cursor: str | None) -> int:
    """That of the last call before it. Raises BadCursor."""
    if cursor and not re.fullmatch("[0-9]{1,16}", cursor):
        raise BadCursor
    return int(cursor or 0)


def place_of(explanation: Explanation) -> str | None:
    """Misses of one cause that agree in this have the same remedy."""
    where, evidence = explanation.where, explanation.evidence or MissEvidence()
    if explanation.cause is Cause.EXPIRED:
        return f"{evidence.lifetime_s} {an_hour_would_do(explanation):d}"
    if where and where.part == "system":
        return f"{(where.offset or 0) // OFFSETS_ALIKE} {explanation.volatile:d}"
    if explanation.role:  # and not its index, which moves on from call to call
        return f"{explanation.role} {explanation.tool} {evidence.reply_changed:d}"
    if evidence.blocks_apart or evidence.by_gateway or evidence.explicit_mode or evidence.opens_turn:
        return "evidence"
    return explanation.parameter or next(
        iter(explanation.edited or explanation.added or explanation.removed), None
    )


def places_of(explanation: Explanation) -> str | None:
    """With those of its further causes."""
    further = sorted({f"{each.cause} {place_of(each)}" for each in explanation.also})
    return ",".join([place_of(explanation) or "", *further]) or None


def bucket_starts(first_ms: float, last_ms: float, at_most: int = 60) -> range:
    """Equal buckets that cover both moments. Their edges are round, so a chart of them holds still."""
    width = 1000
    for factor in (2, 2.5, 2, 3, 2, 2, 2.5, 2, 3, 2, 3, 2, 2, 2, *[2] * 40):  # 2 s, 5 s, ... 1 min, ... 1 day
        if last_ms // width - first_ms // width < at_most:
            break
        width = int(width * factor)
    return range(int(first_ms // width) * width, int(last_ms) + 1, width)


def duration_ms(text: str) -> float:
    """Raises ValueError, with what to write instead."""
    part = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])(?:in)? ?"
    if not re.fullmatch(f"(?:{part}){{1,5}}", text := text.strip().lower()):
        raise ValueError("must be a number and a unit, such as 90s, 30m, 2h or 7d")
    return sum(float(number) * _UNITS_MS[unit] for number, unit in re.findall(part, text))
