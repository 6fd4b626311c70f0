"""Ranks the causes of cache misses by the tokens that they cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import to_builtins

from agenthint_proxy.cache.explanation import BREAKS, Cause, Explanation
from agenthint_proxy.cache.remedies import how_to_get_usage, remedy
from agenthint_proxy.telemetry.call_storage import NOT_MISSES, Group, Totals

GROUPS_SHOWN = 20

Document = dict[str, Any]
Key = TypeVar("Key")


def report_from(totals: Totals) -> Document:
    groups, series = totals
    main = [group for group in groups if group.cause]
    misses = [group for group in groups if group.cause and group.cause not in NOT_MISSES]
    by_cause = {cause: _cause(alike) for cause, alike in _grouped(misses, lambda group: group.cause).items()}
    compaction = by_cause.pop(Cause.COMPACTION, None)
    cached, lost = _sum(bucket.cached_tokens for bucket in series), _sum(g.lost_tokens for g in groups)
    if cached is not None or lost is not None:
        lost = sum(cause["lost_tokens"] or 0 for cause in by_cause.values())
    return {
        "calls": sum(group.calls for group in groups),
        "failed": sum(bucket.failed for bucket in series),
        "main_calls": sum(group.calls for group in main),
        "measured_calls": sum(g.calls - g.unreported for g in main if g.lost_tokens is not None),
        "breaks": sum(group.calls for group in groups if group.cause in BREAKS),
        "input_tokens": sum(group.input_tokens for group in groups),
        "cached_tokens": cached,
        "cache_reported_tokens": sum(bucket.cache_reported_tokens for bucket in series),
        "lost_tokens": lost,
        "causes": _ranked(by_cause.values()),
        "compaction": compaction,
        "no_usage": _no_usage(groups),
        "series": [bucket._asdict() for bucket in series],
    }


def _cause(groups: list[Group]) -> Document:
    by_user = _grouped(groups, lambda group: (group.agent_type, group.model))
    users = [
        {"agent_type": agent, "model": model, **_cost(alike)} for (agent, model), alike in by_user.items()
    ]
    return {"cause": groups[0].cause, **_cost(groups), "groups": _ranked(users)[:GROUPS_SHOWN]}


def _cost(groups: list[Group]) -> Document:
    """The remedy is that for the place which has cost the most."""
    worst = max(groups, key=lambda group: (group.lost_tokens or 0, group.calls))
    example = worst.example or Explanation(worst.cause or Cause.NONE)
    return {
        "calls": sum(group.calls for group in groups),
        "lost_tokens": _sum(group.lost_tokens for group in groups),
        "where": to_builtins(example.where),
        "remedy": remedy(example),
    }


def _no_usage(groups: list[Group]) -> list[Document]:
    """Some engines leave the count out when it is zero, so a few calls without it prove nothing."""
    silent = []
    for (upstream, api), alike in _grouped(groups, lambda group: (group.upstream, group.api)).items():
        follow_ups = [group for group in alike if group.cause not in (None, Cause.FIRST_CALL)]
        unreported = sum(group.unreported for group in alike)
        if unreported and 2 * sum(g.unreported for g in follow_ups or alike) > sum(
            g.calls for g in follow_ups or alike
        ):
            silent.append(
                {
                    "upstream": upstream,
                    "api": api,
                    "calls": unreported,
                    "advice": how_to_get_usage(
                        api, any(g.input_tokens for g in alike if g.unreported == g.calls)
                    ),
                }
            )
    return silent


def _grouped(groups: list[Group], key: Callable[[Group], Key]) -> dict[Key, list[Group]]:
    grouped = defaultdict(list)
    for group in groups:
        grouped[key(group)].append(group)
    return grouped


def _ranked(entries: Iterable[Document]) -> list[Document]:
    return sorted(entries, key=lambda entry: (entry["lost_tokens"] or 0, entry["calls"]), reverse=True)


def _sum(counts: Iterable[int | None]) -> int | None:
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
