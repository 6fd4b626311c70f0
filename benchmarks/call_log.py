"""What the call log costs: to write a call, and to read a full log. Run: python -m benchmarks.call_log"""

import asyncio
import contextlib
import itertools
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import click
import psutil

from agenthint_proxy.cache.explanation import Cause, Explanation, Where
from agenthint_proxy.config.keys import Config
from agenthint_proxy.facts.clock import Clock
from agenthint_proxy.facts.reply import Outcome, Usage
from agenthint_proxy.hint import encoding
from agenthint_proxy.sessions.session import new_session
from agenthint_proxy.store.call_format import store_calls
from agenthint_proxy.store.call_log import CallLog
from agenthint_proxy.store.sqlite import calls
from agenthint_proxy.store.sqlite.database import FILE_NAME, Database
from agenthint_proxy.store.sqlite.thread import StoreThread
from agenthint_proxy.telemetry.calls import MAIN, CallRecord
from agenthint_proxy.telemetry.logs import Log
from agenthint_proxy.telemetry.open_calls import OpenCalls
from benchmarks import rig
from benchmarks.processes import PROXY, ROOT, free_port, server

FULL = Config().limits.max_calls
WEEK_MS = 7 * 86_400_000
AT_ONCE, CALLS_EACH = 200, 20  # sessions that take turns, and the calls of each
MISSES = (Cause.SYSTEM_CHANGED, Cause.TOOLS_REORDERED, Cause.EXPIRED, Cause.PROVIDER_MISSED)


def made_up_hint(chance, session_id, now_ms):
    latency, tokens, interval, end = (chance.randrange(10**digits) for digits in (4, 3, 4, 2))
    action = {"state": "tool", "tools": [{"name": "read", "expected_duration_s": 2}], "prob": end / 100}
    return encoding.encode(
        {
            "session": {"session_id": session_id, "agent_type": "agent-1", "call_index": end, "epoch": 0},
            "agent_status": {"state": "running", "state_since_ms": now_ms},
            "priority": {"level": 2, "reason": "critical_path"},
            "cache_control": [{"type": "ephemeral", "ttl_s": 240, "range": {"end": end, "unit": "message"}}],
            "prediction": {
                "latency_ms": latency,
                "output_tokens": tokens,
                "interval_ms": interval,
                "next_action": action,
            },
        }
    )


def made_up_calls(count, first_ms, step_ms):
    """A third of them miss the cache, among 3 agents and 4 models."""
    chance = random.Random(first_ms)
    for number in range(count):
        if number % (AT_ONCE * CALLS_EACH) == 0:
            ids = [f"ah-{chance.getrandbits(96):024x}" for _ in range(AT_ONCE)]
        cause = chance.choice(MISSES) if chance.random() < 1 / 3 else Cause.NONE
        lost, started = 0 if cause is Cause.NONE else chance.randrange(40_000), first_ms + number * step_ms
        where = Where("system", offset=chance.randrange(20_000)) if cause is Cause.SYSTEM_CHANGED else None
        yield CallRecord(
            *(MAIN, "reply", number // AT_ONCE % CALLS_EACH + 1, 0, started, started, "p0", number),
            session_id=ids[number % AT_ONCE],
            agent_type=f"agent-{number % AT_ONCE % 3}",
            api="chat",
            model=f"vendor/model-{number % 4}",
            cache=Explanation(cause, lost, where),
            hint=made_up_hint(chance, ids[number % AT_ONCE], int(started)),
            outcome=Outcome.COMPLETE,
            status=200,
            request_id=f"req_{chance.getrandbits(128):032x}",
            first_token=started + 400,
            ended=started + 2000,
            usage=Usage(50_000, 300, 48_000 - lost),
            tools=("bash",),
            priority=2,
            attended=True,
            gap_before=900.0,
            human_wait_before=0.0,
        )


def fill(folder):
    """Returns the id of a session in it."""
    records = made_up_calls(FULL, time.time() * 1000 - WEEK_MS, WEEK_MS / FULL)
    with contextlib.closing(Database(folder)) as database:
        while batch := list(itertools.islice(records, 5000)):
            database.append_calls(store_calls(batch))
            session_id = batch[-1].session_id
    return session_id


async def cpu_per_call_us(folder, per_write):
    """All threads, on a full log. Each call also drops the oldest."""
    count, open_calls, in_thread = 6000 if per_write > 1 else 1000, OpenCalls(), StoreThread()
    records = list(made_up_calls(count, time.time() * 1000, 1))
    sessions = {each.session_id: new_session(each.session_id, "agent", 0, 0) for each in records}
    with contextlib.closing(Database(folder, FULL)) as database:
        storage = calls.SqliteCalls(folder, lambda stored: in_thread(lambda: database.append_calls(stored)))
        log, began = CallLog(storage, open_calls, Clock(), Log()), time.process_time()
        for number, record in enumerate(records, 1):
            open_calls.add(sessions[record.session_id], record)
            open_calls.remove(record)
            log.add(record)
            if number % per_write == 0:
                await log.flush(None)
        spent = time.process_time() - began
    assert log.health()["written"] == count
    return spent / count * 1e6


def command(folder, *arguments):
    """Seconds in all, seconds of CPU, and peak memory in MB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*PROXY, *arguments, "--state-dir", folder], stdout=subprocess.DEVNULL, cwd=ROOT)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, process.memory_info().rss)  # the kernel's own peak would include ours
        time.sleep(0.01)
    _, status, usage = ended
    assert status == 0
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6


async def requests(folder, session_id):
    port, rows = free_port(), []
    argv = [*PROXY, "serve", "--port", port, "--upstream", "http://127.0.0.1:9/v1", "--state-dir", folder]
    with server(argv, port, {"PYTHONPATH": str(ROOT)}) as process:
        proxy = rig.Running(f"http://127.0.0.1:{port}/agenthint", psutil.Process(process.pid))
        async with rig.client() as http:

            async def ask(path):
                began, cpu = time.perf_counter(), proxy.cpu_ms()
                async with http.get(proxy.url + path) as response:
                    await response.read()
                    response.raise_for_status()
                return (time.perf_counter() - began) * 1000, proxy.cpu_ms() - cpu

            await http.post(f"{proxy.url}/events", json={"event": "session_start", "session_id": session_id})
            for name, path in (
                ("`/report`, when it is worked out", "/report?since=30{}d"),
                ("`/report`, when it is reused", "/report?since=304d"),
                ("`/report?since=1h`", "/report?since=1h"),
                ("`/report?session=ID`", f"/report?session={session_id}"),
                ("`/calls`, a page of 1,000", "/calls"),
                ("`/sessions/ID`, with 20 calls", f"/sessions/{session_id}"),
            ):
                rounds = [await ask(path.format(number)) for number in range(5)]
                rows.append([name, *map(statistics.median, zip(*rounds, strict=True))])
    return rows


@click.command(help=__doc__)
def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        session_id = fill(folder)
        print(f"{FULL:,} calls take {(folder / FILE_NAME).stat().st_size / 1e6:.0f} MB.")
        commands = ("report", "export", "export --format csv", "export --since 1h")
        rows = [[f"`{words}`", *command(folder, *words.split())] for words in commands]
        rig.print_table("Commands", ["Command", "s", "CPU s", "Memory, MB"], rows)
        rig.print_table("Endpoints", ["Request", "ms", "CPU ms"], asyncio.run(requests(folder, session_id)))
        rows = [[size, asyncio.run(cpu_per_call_us(folder, size))] for size in (600, 60, 6, 1)]
        rig.print_table("Writing", ["Calls in one write", "CPU µs a call"], rows)


if __name__ == "__main__":
    main()
