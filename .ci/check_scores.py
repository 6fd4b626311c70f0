"""Holds the scores on data kept outside the repository: recorded agent traffic and real timings."""

import json
import subprocess
import sys
from pathlib import Path

ALWAYS = dict.fromkeys(("intact", "session", "call", "epoch", "parent"), 100)
PERFECT = ALWAYS | dict.fromkeys(("turn", "side", "fork"), 100)
TRACES = {
    "traces": PERFECT | {"spawn": 100},
    "traces/cases": PERFECT,
    "traces/more-agents": ALWAYS | {"turn": 98, "side": 95, "spawn": 80},
    "traces/newer": ALWAYS | {"turn": 98, "side": 85, "spawn": 80},
}
TRAJECTORIES = {"intact": 100, "main": 100, "session": 99.95, "call": 99.95, "epoch": 99.6, "turn": 99.5}
SEEDS = ("1", "2", "3")


def last_line_of(*arguments):
    output = subprocess.check_output([sys.executable, *arguments], text=True)
    print(output, end="")
    return json.loads(output.splitlines()[-1])


def under(floors, scores, where):
    return [f"{where}: {name} is under {least}" for name, least in floors.items() if scores[name] < least]


def shortfalls(data):
    for folder, floors in TRACES.items():
        placed = last_line_of(data / "tools/replay.py", "-v", *sorted(data.glob(f"{folder}/*.jsonl*")))
        yield from under(floors, placed, folder)
    for seed in SEEDS:
        runs = sorted(data.glob("trajectories/*.json.gz"))
        placed = last_line_of(data / "tools/trajectories.py", "-v", "--seed", seed, *runs)
        # `parent` is scored only where one was named.
        yield from under(
            TRAJECTORIES | {"parent": 100}, {"parent": 100} | placed, f"trajectories, seed {seed}"
        )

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
