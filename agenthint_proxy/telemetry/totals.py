"""What a report is made from: the calls of a log, added up in groups and over time."""

from typing import NamedTuple

from agenthint_proxy.cache.explanation import Cause, Explanation, MissEvidence
from agenthint_proxy.cache.prefill import Timing
from agenthint_proxy.cache.remedies import an_hour_would_do

OFFSETS_ALIKE, MAX_BUCKETS = 1024, 60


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
    cached_tokens: int | None
    """None when none of them reports it."""
    cache_reported_tokens: int
    """The input tokens of those that do."""
    output_tokens: int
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
    """Those whose reply was an error, or stopped short."""
    input_tokens: int
    cached_tokens: int | None
    cache_reported_tokens: int


class Totals(NamedTuple):
    groups: list[Group]
    series: list[Bucket]
    """A bucket for each of `bucket_starts`."""
    timings: dict[tuple[str, str | None], list[Timing]]
    """Of the latest calls, by upstream and model."""
    by: dict[str | None, list[Group]] | None = None
    """Where it was asked for, the groups of each value of a label or of one of `TRAITS`."""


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


def bucket_starts(first_ms: float, last_ms: float) -> range:
    """Equal buckets that cover both moments. Their edges are round, so a chart of them holds still."""
    width = 1000
    for factor in (2, 2.5, 2, 3, 2, 2, 2.5, 2, 3, 2, 3, 2, 2, 2, *[2] * 40):  # 2 s, 5 s, ... 1 min, ... 1 day
        if last_ms // width - first_ms // width < MAX_BUCKETS:
            break
        width = int(width * factor)
    return range(int(first_ms // width) * width, int(last_ms) + 1, width)
