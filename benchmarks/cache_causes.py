"""Injects each kind of change into pairs of real requests, and lists the breaks that those already have.

Run `python -m benchmarks.cache_causes FOLDER`.
"""

import asyncio
import gzip
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import click
from multidict import CIMultiDict

from agenthint_proxy.apis import api_at
from agenthint_proxy.cache.explanation import Cause
from agenthint_proxy.facts.reply import Outcome
from tests.support import wire
from tests.support.direct import Direct
from tests.support.prompt_changes import CHANGES, HARMLESS, Judge, Pair, is_right

PAIRS_PER_RUN = 2  # trajectories have thousands of like pairs
NO_BREAK = (Cause.FIRST_CALL, Cause.NONE)


def rows_of(path):
    rows = [json.loads(line) for line in path.read_text().split("\n") if line]
    return [row for row in rows if row["method"] == "POST" and api_at(row["path"].partition("?")[0])]


def pairs_in_trace(rows):
    """Each main call with the last completed one of its conversation, going by the labels."""
    last = {}
    for row in rows:
        api, label = api_at(row["path"].partition("?")[0]).name, row["truth"]["session"]
        if row["truth"]["kind"] != "aux" and api in wire.APIS:
            if label in last:
                yield Pair(api, last[label], json.loads(row["body"]))
            if row["status"] == 200 and not row.get("ended"):
                last[label] = json.loads(row["body"])


def pairs_in_run(run):
    last = {}
    for call in run["calls"]:
        body = {
            "model": "m",
            "messages": [each for start, end in call["in"] for each in run["msgs"][start:end]],
        }
        body |= {"tools": run["tools"]} if run.get("tools") and not call.get("bare") else {}
        if call["s"] in last:
            yield Pair("chat", last[call["s"]], body)
        if call["out"] is not None:
            last[call["s"]] = body


async def explained_in_trace(rows):
    """Through all of the proxy's inference. The recorded usage is scripted, so it is withheld."""
    proxy, observations = Direct(), {}
    for _, edge, at in sorted(
        (row[edge], edge, at) for at, row in enumerate(rows) for edge in ("t", "t_end")
    ):
        row = rows[at]
        if edge == "t":
            api, headers = api_at(row["path"].partition("?")[0]), CIMultiDict(row["headers"])
            observations[at] = (await proxy.observer.observe(api, headers, row["body"].encode(), None))[1]
        elif observation := observations.pop(at):
            observation.reply_started(row["status"], {})
            observation.take(row["response"].replace('"usage"', '"withheld"').encode(), not row.get("ended"))
            observation.end(Outcome.ABANDONED if row.get("ended") else None)
    assert not proxy.log.faults, proxy.log.last_fault
    return [record.cache for record in proxy.ended_calls if record.cache]


def describe(explanation):
    where = explanation.where
    details = [
        explanation.parameter,
        where and where.index is not None and f"message {where.index}",
        where and where.offset is not None and f"character {where.offset:,}",
        explanation.volatile and "volatile",
        *[
            f"{', '.join(names)} {kind}"
            for kind in ("added", "removed", "edited")
            if (names := getattr(explanation, kind))
        ],
    ]
    return ", ".join(filter(None, details))


def unreported(pair):
    return Pair(pair.api, pair.old, pair.new, cached=None)


def gather(folder, judge, dice):
    """The pairs whose prompt only grew, and the explanations of each source's calls."""
    grown, explained = [], {}
    for path in sorted(folder.glob("traces/**/*.jsonl")):
        rows = rows_of(path)
        grown += [
            pair for pair in pairs_in_trace(rows) if judge.explain(unreported(pair)).cause is Cause.NONE
        ]
        if path.parent.name != "cases":  # those are made up
            explained[path.stem] = asyncio.run(explained_in_trace(rows))
    for path in sorted(folder.glob("trajectories/*.json.gz")):
        found = explained[path.name.partition(".")[0]] = []
        for run in json.loads(gzip.decompress(path.read_bytes()))["runs"]:
            judged = [(pair, judge.explain(unreported(pair))) for pair in pairs_in_run(run)]
            found += [explanation for _, explanation in judged]
            clean = [pair for pair, explanation in judged if explanation.cause is Cause.NONE]
            grown += dice.sample(clean, min(PAIRS_PER_RUN, len(clean)))
    return grown, explained


def print_breaks(explained):
    print("| Source | Calls | Cause | Times | Where |\n|---|--:|---|--:|---|")
    for source, explanations in explained.items():
        places = defaultdict(list)
        for explanation in explanations:
            if explanation.cause not in NO_BREAK:
                places[explanation.cause].append(describe(explanation))
        for cause, found in places.items():
            commonest = "; ".join(place for place, _ in Counter(found).most_common(3) if place)
            print(f"| {source} | {len(explanations):,} | `{cause}` | {len(found):,} | {commonest} |")


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seed", default=0)
def main(folder, seed):
    """FOLDER holds `traces/` and `trajectories/`. The last line is the totals, as JSON."""
    judge, dice, tried, right = Judge(), random.Random(seed), Counter(), Counter()
    grown, explained = gather(folder, judge, dice)
    print_breaks(explained)
    for original in grown:
        for change in CHANGES + HARMLESS:
            if expected := change(pair := original.copy(), dice):
                tried[change] += 1
                if is_right(explanation := judge.explain(pair), expected):
                    right[change] += 1
                else:
                    click.echo(f"{change.__name__}: expected {expected}, got {explanation}", err=True)
    print("\n| Change | Injected | Right |\n|---|--:|--:|")
    for change in CHANGES + HARMLESS:
        print(f"| {change.__name__.replace('_', ' ')} | {tried[change]:,} | {right[change]:,} |")
    totals = {
        "pairs": len(grown),
        "changes": sum(tried[change] for change in CHANGES),
        "wrong": sum(tried[change] - right[change] for change in CHANGES),
        "harmless": sum(tried[change] for change in HARMLESS),
        "false_alarms": sum(tried[change] - right[change] for change in HARMLESS),
    }
    print(json.dumps(totals))


if __name__ == "__main__":
    main()
