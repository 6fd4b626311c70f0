"""Holds the scores on data kept outside the repository: recorded agent traffic and real timings."""

import json
import subprocess
import sys
from pathlib import Path

AT_LEAST = {
    "intact": 100,
    "parent": 100,
    "session": 99,
    "call": 99,
    "epoch": 99,
    "turn": 95,
    "side": 90,
    "fork": 80,
}


def last_line_of(*arguments):
    output = subprocess.check_output([sys.executable, *arguments], text=True)
    print(output, end="")
    return json.loads(output.splitlines()[-1])


def shortfalls(data):
    placed = last_line_of(data / "tools/replay.py", "-v", *sorted(data.glob("traces/*.jsonl")))
    yield from (f"{name} is under {least}" for name, least in AT_LEAST.items() if placed[name] < least)

    causes = last_line_of("-m", "benchmarks.cache_causes", data)
    if causes["wrong"] or causes["false_alarms"] or not causes["changes"]:
        yield "a change to a prompt got the wrong cause or place, or a harmless one got a cause"

    weka, pi = (
        last_line_of("-m", "benchmarks.predictions", "--json", data / f"timing/{name}.jsonl")
        for name in ("weka-claude-code", "pi-sessions")
    )
    if (
        weka["adaptive"]["missed_pct"] > min(3.5, weka["constant"]["missed_pct"])
        or weka["adaptive"]["held_s"] > 48
    ):
        yield "the adaptive TTL falls short on the WEKA sessions"
    if pi["adaptive"]["missed_pct"] > 1:
        yield "the adaptive TTL falls short on the Pi sessions"
    for name, row in weka["coverage"].items():
        if not 85 <= row["covered_pct"] <= 95:
            yield f"{name} is no p90"


sys.exit("\n".join(shortfalls(Path(sys.argv[1]))) or None)
