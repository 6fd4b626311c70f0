"""Replays timing files through the proxy's own code, and scores its TTLs and estimates.

    python -m benchmarks.predictions FILE... [--json]

A file has one call a line: session, call, latency_s, output_tokens, turn_ended, gap_s (null on a
session's last call) and, where known, tools. Sessions are played one after another into one
proxy that starts out knowing nothing.

    missed   the share of gaps that outlasted the TTL sent on the call before
    held     the mean of min(gap, TTL); a last call holds its whole TTL
    covered  the share of estimates that were at least the actual value
"""

import argparse
import asyncio
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from multidict import CIMultiDict
from rich.console import Console
from rich.table import Table

from agenthint_proxy.apis import responses
from agenthint_proxy.config.keys import Config
from agenthint_proxy.hint import encoding
from agenthint_proxy.observe.observer import Observer
from agenthint_proxy.observe.shared import Shared
from agenthint_proxy.observe.tracker import Tracker
from agenthint_proxy.telemetry.counters import Counters
from agenthint_proxy.telemetry.logs import Log

LONGEST_TTL_S = 3600


class ReplayedClock:
    now = unix_offset = 0

    def __call__(self):
        return self.now


def read_sessions(path):
    sessions = defaultdict(list)
    for line in path.read_text("utf-8-sig").splitlines():
        if line.strip():
            call = json.loads(line)
            tools = [] if call["turn_ended"] else call.get("tools") or ["tool"]
            sessions[call["session"]].append(call | {"tools": tools})
    return [sorted(calls, key=lambda call: call["call"]) for calls in sessions.values()]


async def replay(sessions, rule):
    """The hint that each call is sent, in order."""
    config, clock, hints = Config.model_validate({"cacheTtlRule": rule}), ReplayedClock(), []
    tracker = Tracker(config, clock)
    observer = Observer(Shared(config.limits, tracker, Counters(()), Log()), config)
    for number, calls in enumerate(sessions):
        opens_turn = True
        for call in calls:
            name = f"{number}-{call['call']}"
            entry = (
                {"role": "user", "content": name}
                if opens_turn
                else {"type": "function_call_output", "output": name}
            )
            body = json.dumps({"conversation": f"session-{number}", "input": [entry]}).encode()
            added, observation = await observer.observe(responses.API, CIMultiDict(), body, None)
            hints.append(encoding.decode(added[encoding.HEADER]))

            clock.now += round(1000 * (call["latency_s"] or 0))
            output = [
                {"type": "function_call", "call_id": f"{name}-{n}", "name": tool}
                for n, tool in enumerate(call["tools"])
            ]
            observation.reply_started(200, {})
            observation.take(
                json.dumps({"output": output, "usage": {"output_tokens": call["output_tokens"]}}).encode()
            )
            observation.end()
            clock.now += round(1000 * (call["gap_s"] or 0))
            opens_turn = call["turn_ended"]
    return hints


def ttl_score(gaps, ttls):
    pairs = list(zip(gaps, ttls, strict=True))
    return {
        "missed_pct": round(100 * fmean([gap > ttl for gap, ttl in pairs if gap is not None] or [0]), 2),
        "held_s": round(fmean(ttl if gap is None else min(gap, ttl) for gap, ttl in pairs), 2),
    }


def constant_holding(gaps, held_s):
    """The shortest fixed TTL that holds the cache as long."""
    low, high = 1, LONGEST_TTL_S
    while low < high:
        middle = (low + high) // 2
        low, high = (
            (low, middle) if ttl_score(gaps, [middle] * len(gaps))["held_s"] >= held_s else (middle + 1, high)
        )
    return ttl_score(gaps, [low] * len(gaps)) | {"ttl_s": low}


def actual_values(calls):
    """What each estimate turned out to be, call by call. A turn that never ended has no remainder."""
    values, calls_left, ms_left = [], None, None
    for call, following in zip(reversed(calls), [None, *reversed(calls)], strict=False):
        gap_ms = None if call["gap_s"] is None else round(1000 * call["gap_s"])
        if call["turn_ended"]:
            calls_left = ms_left = 0
        elif calls_left is not None:
            calls_left, ms_left = (
                calls_left + 1,
                ms_left + (gap_ms or 0) + round(1000 * (following["latency_s"] or 0)),
            )
        values.append(
            {
                "latency_ms": call["latency_s"] and round(1000 * call["latency_s"]),
                "output_tokens": call["output_tokens"],
                "interval_ms": gap_ms,
                "remaining_calls": calls_left,
                "remaining_time_ms": ms_left,
            }
        )
    return values[::-1]


def coverage(sessions, hints):
    covered = defaultdict(list)
    calls = [pair for calls in sessions for pair in zip(calls, actual_values(calls), strict=True)]
    for (call, actual), hint in zip(calls, hints, strict=True):
        predicted = hint.get("prediction", {})
        for name, value in actual.items():
            if value is not None and name in predicted:
                covered[name].append(predicted[name] >= value)
        for tool in predicted.get("next_action", {}).get("tools", ()):
            if set(call["tools"]) == {tool["name"]} and call["gap_s"] is not None:
                covered["expected_duration_s"].append(tool["expected_duration_s"] >= call["gap_s"])
    return {
        name: {"covered_pct": round(100 * fmean(marks), 1), "estimates": len(marks)}
        for name, marks in covered.items()
    }


def score(path):
    sessions = read_sessions(path)
    gaps = [call["gap_s"] for calls in sessions for call in calls]
    scores = {}
    for rule in ("adaptive", "simple"):
        hints = asyncio.run(replay(sessions, rule))
        scores[rule] = ttl_score(gaps, [hint["cache_control"][0]["ttl_s"] for hint in hints])
    scores["constant"] = constant_holding(gaps, scores["adaptive"]["held_s"])
    scores["fixed_600"] = ttl_score(gaps, [600] * len(gaps))
    return scores | {"coverage": coverage(sessions, hints)}


def show(path, scores):
    rules, estimates = (
        Table("TTL rule", "missed", "held", title=path.name),
        Table("estimate", "covered", "sent"),
    )
    for name, row in scores["coverage"].items():
        estimates.add_row(name, f"{row['covered_pct']}%", str(row["estimates"]))
    for name, row in scores.items():
        if name != "coverage":
            label = f"fixed {row['ttl_s']} s" if "ttl_s" in row else name.replace("_600", " 600 s")
            rules.add_row(label, f"{row['missed_pct']}%", f"{row['held_s']} s")
    Console().print(rules, estimates)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="one object; for several files, keyed by file")
    arguments = parser.parse_args()
    results = {path: score(path) for path in arguments.files}
    if not arguments.json:
        for path, scores in results.items():
            show(path, scores)
    elif len(results) == 1:
        print(json.dumps(*results.values()))
    else:
        print(json.dumps({str(path): scores for path, scores in results.items()}))


if __name__ == "__main__":
    main()
