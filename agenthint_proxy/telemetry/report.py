"""Ranks the causes of cache misses by what they cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import to_builtins

from agenthint_proxy.cache.explanation import BREAKS, Cause, Explanation
from agenthint_proxy.cache.prices import LookUp, look_up
from agenthint_proxy.cache.remedies import how_to_get_usage, remedy
from agenthint_proxy.facts.amounts import dollars
from agenthint_proxy.facts.document import Document
from agenthint_proxy.telemetry.calls import NOT_MISSES, cached_share
from agenthint_proxy.telemetry.costs import Costs, total
from agenthint_proxy.telemetry.totals import Bucket, Group, Totals, place_of

ENTRIES_SHOWN = 20

Common = TypeVar("Common")


def report_from(totals: Totals, look_up: LookUp = look_up) -> Document:
    """It may load the prices, so an event loop runs it in a thread."""
    groups, series, costs = totals.groups, totals.series, Costs(totals, look_up)
    main = [group for group in groups if group.cause]
    misses = [group for group in main if group.cause not in NOT_MISSES]
    by_cause = {cause: _cause(alike, costs) for cause, alike in _grouped(misses, lambda g: g.cause).items()}
    compaction = by_cause.pop(Cause.COMPACTION, None)
    avoidable = _avoidable(groups)
    usage = _usage(groups, costs)
    lost, is_priced = usage["lost_tokens"], usage["cost_usd"] is not None
    return {
        **usage,
        "failed": sum(bucket.failed for bucket in series),
        "main_calls": sum(group.answered for group in main),
        "measured_calls": sum(group.measured for group in main),
        "breaks": sum(group.calls for group in groups if _is_break(group)),
        "lost_usd": total(map(costs.lost, avoidable)) if lost or (lost == 0 and is_priced) else None,
        "lost_s": None if lost is None else total(map(costs.lost_seconds, avoidable), 3),
        "partly_priced": None if is_priced else _partly_priced(groups, avoidable, costs),
        "priced_by_name": costs.priced_by_name,
        "causes": _ranked(by_cause.values()),
        "also": _also(misses),
        "compaction": compaction,
        "no_usage": _no_usage(groups),
        "series": [bucket._asdict() | _cached([bucket]) for bucket in series],
        **({} if totals.by is None else {"by": _by(totals.by, costs)}),
    }


def _usage(groups: list[Group], costs: Costs) -> Document:
    is_measured = any(group.cached_tokens is not None or group.measured for group in groups)
    return {
        "calls": sum(group.calls for group in groups),
        "input_tokens": sum(group.input_tokens for group in groups),
        "output_tokens": sum(group.output_tokens for group in groups),
        **_cached(groups),
        "cache_written_tokens": sum(group.written_tokens for group in groups),
        "lost_tokens": sum(group.lost_tokens or 0 for group in _avoidable(groups)) if is_measured else None,
        "cost_usd": _spent(groups, costs),
    }


def _cached(parts: Sequence[Group | Bucket]) -> Document:
    cached, reported = _sum_known(p.cached_tokens for p in parts), sum(p.cache_reported_tokens for p in parts)
    return {
        "cached_tokens": cached,
        "cache_reported_tokens": reported,
        "cached_share": cached_share(cached, reported),
    }


def _avoidable(groups: list[Group]) -> list[Group]:
    return [each for each in groups if each.lost_tokens and each.cause not in (*NOT_MISSES, Cause.COMPACTION)]


def _spent(groups: list[Group], costs: Costs) -> float | None:
    return total(map(costs.spent, groups)) if any(group.input_tokens for group in groups) else None


def _by(by_value: dict[str | None, list[Group]], costs: Costs) -> list[Document]:
    rows = [{"value": value, **_usage(groups, costs)} for value, groups in by_value.items()]
    return sorted(rows, key=lambda row: (-row["input_tokens"], -row["calls"], row["value"] or ""))


def _is_break(group: Group) -> bool:
    return any(each.cause in BREAKS for each in (_example(group), *_example(group).also))


def _partly_priced(groups: list[Group], avoidable: list[Group], costs: Costs) -> Document | None:
    """The sums for the calls that do have a price, where others have none."""
    if not (spent := total(filter(None, map(costs.spent, groups)))):
        return None
    unpriced = sum(group.calls for group in groups if costs.spent(group) is None)
    return {
        "cost_usd": spent,
        "lost_usd": total(filter(None, map(costs.lost, avoidable))),
        "unpriced_calls": unpriced,
    }


def _cause(groups: list[Group], costs: Costs) -> Document:
    by_user = _grouped(groups, lambda group: (group.agent_type, group.model))
    users = [
        {"agent_type": agent, "model": model, **_entry(alike, costs)}
        for (agent, model), alike in by_user.items()
    ]
    places = [_entry(alike, costs) for alike in _by_place(groups)]
    return {
        "cause": groups[0].cause,
        **_entry(groups, costs),
        "groups": _ranked(users)[:ENTRIES_SHOWN],
        "places": _ranked(places)[:ENTRIES_SHOWN],
    }


def _entry(groups: list[Group], costs: Costs) -> Document:
    """It leads to the costliest call of the place that has cost the most, and has that call's remedy."""
    worst_place = max(
        _by_place(groups),
        key=lambda alike: (_sum_known(g.lost_tokens for g in alike) or 0, sum(g.calls for g in alike)),
    )
    worst = max(worst_place, key=lambda group: group.costliest.lost_tokens or 0)
    measured = [group for group in groups if group.lost_tokens is not None]
    entry = {
        "calls": sum(group.calls for group in groups),
        "lost_tokens": _sum_known(group.lost_tokens for group in groups),
        "cost_usd": _spent(groups, costs),
        "lost_usd": total(map(costs.lost, measured)) if measured else None,
        "lost_s": total(map(costs.lost_seconds, measured), 3) if measured else None,
        **_pointer(_example(worst), worst),
    }
    if worst.cause is Cause.EXPIRED and (saved := costs.saved_by_an_hour(worst)) is not None:
        entry["longer_lifetime_saves_usd"] = round(saved, 6)
        if saved > 0:
            entry["remedy"] += f"; with these pauses, that would have saved {dollars(saved)}"
        else:
            entry["remedy"] += (
                f"; but with these pauses it would not have paid, and cost {dollars(-saved)} more"
            )
    return entry


def _by_place(groups: list[Group]) -> Iterable[list[Group]]:
    return _grouped(groups, lambda group: place_of(_example(group))).values()


def _example(group: Group) -> Explanation:
    return group.example or Explanation(group.cause or Cause.NONE)


def _pointer(explanation: Explanation, group: Group) -> Document:
    return {
        "where": to_builtins(explanation.where),
        "role": explanation.role,
        "tool": explanation.tool,
        "remedy": remedy(explanation, group.agent_type),
        "call": group.costliest._asdict(),
    }


def _also(misses: list[Group]) -> list[Document]:
    """What stands behind the causes, and has not been the first cause of any call yet."""
    listed = {(group.cause, place_of(_example(group))) for group in misses}
    entries: dict[tuple[Cause, str | None], Document] = {}
    for group in sorted(misses, key=lambda group: -(group.costliest.lost_tokens or 0)):
        for key, each in {(each.cause, place_of(each)): each for each in _example(group).also[::-1]}.items():
            if key not in listed:
                entry = entries.setdefault(key, {"cause": each.cause, "calls": 0, **_pointer(each, group)})
                entry["calls"] += group.calls
    order = list(Cause)
    return sorted(entries.values(), key=lambda entry: order.index(entry["cause"]))[:ENTRIES_SHOWN]


def _no_usage(groups: list[Group]) -> list[Document]:
    """Some engines leave the count out when it is zero, so a few calls without it prove nothing."""
    silent = []
    for (upstream, api), alike in _grouped(groups, lambda group: (group.upstream, group.api)).items():
        telling = [group for group in alike if group.cause not in (None, Cause.FIRST_CALL)] or alike
        if 2 * sum(group.unreported for group in telling) > sum(group.calls for group in telling):
            advice = how_to_get_usage(api, has_usage=not any(group.uncounted for group in alike))
            calls = sum(group.unreported for group in alike)
            silent.append({"upstream": upstream, "api": api, "calls": calls, "advice": advice})
    return silent


def _grouped(groups: list[Group], key: Callable[[Group], Common]) -> dict[Common, list[Group]]:
    grouped = defaultdict(list)
    for group in groups:
        grouped[key(group)].append(group)
    return grouped


def _ranked(entries: Iterable[Document]) -> list[Document]:
    """By dollars where every loss has a price, and else by tokens."""
    listed = list(entries)
    is_priced = all(entry["lost_usd"] is not None for entry in listed if entry["lost_tokens"])
    measure = "lost_usd" if is_priced else "lost_tokens"
    return sorted(
        listed, key=lambda each: (each[measure] or 0, each["lost_tokens"] or 0, each["calls"]), reverse=True
    )


def _sum_known(counts: Iterable[int | None]) -> int | None:
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
