"""`report` and `export`, on logs of every kind."""

import contextlib
import csv
import io
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from agenthint_proxy.cache.explanation import Cause, Where
from agenthint_proxy.cli import running
from agenthint_proxy.facts.durations import duration_ms
from agenthint_proxy.facts.reply import Usage
from agenthint_proxy.telemetry.calls import document
from agenthint_proxy.telemetry.export import CsvTable, as_text
from agenthint_proxy.telemetry.totals import bucket_starts
from tests.support import wire
from tests.support.call_logs import record, write_log
from tests.support.wire import Said
from tests.support.world import COMMAND, run_command, until

HOUR_MS = 3_600_000
CLOCK = {"where": Where("system", offset=4000), "volatile": True}
FORMAT_1 = Path(__file__).parent.parent / "store" / "format-1.sql"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def mixed_log(folder):
    """100,000 input tokens, of which 12,000 were lost."""
    calls = [
        record(Cause.TOOLS_REORDERED, 2000, ago_ms=3 * HOUR_MS, session_id="s-2"),
        record(Cause.FIRST_CALL),
        record(),
        record(Cause.COMPACTION, 8000),
        *[record(Cause.SYSTEM_CHANGED, 1500, explanation=CLOCK) for _ in range(4)],
        record(Cause.SYSTEM_CHANGED, 3000, explanation={"where": Where("system", offset=100)}),
        record(
            Cause.SYSTEM_CHANGED, 1000, model="other\x1b[2J", explanation={"where": Where("system", offset=0)}
        ),
    ]
    write_log(folder, calls)


async def printed(*arguments):
    done = await run_command(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


async def report(*arguments):
    return json.loads(await printed("report", "--json", *arguments))


async def exported(*arguments):
    return [json.loads(line) for line in (await printed("export", *arguments)).splitlines()]


async def test_causes_are_ranked_with_the_remedy_for_their_costliest_place(mixed_log):
    shown = await report()
    assert (shown["calls"], shown["input_tokens"], shown["lost_tokens"]) == (10, 100_000, 12_000)
    assert [(each["cause"], each["calls"], each["lost_tokens"]) for each in shown["causes"]] == [
        ("system_changed", 6, 10_000),
        ("tools_reordered", 1, 2000),
    ]
    assert [(each["lost_tokens"], each["where"]["offset"]) for each in shown["causes"][0]["groups"]] == [
        (9000, 4000),
        (1000, 0),
    ]
    assert (shown["compaction"]["lost_tokens"], shown["no_usage"]) == (8000, [])
    series = shown["series"]
    assert (series[0]["calls"], sum(each["input_tokens"] for each in series)) == (1, 100_000)

    text = await printed("report")
    assert text.startswith("10 calls, 100,000 input tokens: 70.0% cached, 12,000 lost (12.0%).")
    assert text.index("near character 4,000") < text.index("sort them") < text.index("Not counted as lost")
    assert r"agent on other\x1b[2J: 1,000 tokens" in text


async def test_calls_that_report_no_cached_tokens_lower_no_cached_share(folder):
    write_log(folder, [record(), record(lost=None), record(lost=None, model="silent", ago_ms=5000)])
    shown = await report("--by", "model")
    assert [each["cached_share"] for each in (shown, *shown["by"])] == [0.9, 0.9, None]
    assert {each["cached_share"] for each in shown["series"]} == {None, 0.9}


async def test_session_and_since_choose_the_calls(mixed_log):
    assert [(await report(*words))["lost_tokens"] for words in (("--since", "2h"), ("--session", "s-2"))] == [
        10_000,
        2000,
    ]
    assert [call["session_id"] for call in await exported()] == ["s-2", *["s-1"] * 9]
    assert await exported("--since", "2h", "--session", "s-2") == []


@pytest.mark.parametrize(("allowed", "code"), [("12", 0), ("11.9%", 1), ("nan", 2)])
async def test_max_lost_is_a_gate(mixed_log, allowed, code):
    assert (await run_command("report", "--max-lost", allowed)).returncode == code


@pytest.mark.parametrize("gate", ["--max-lost", "--max-breaks"])
async def test_a_gate_does_not_pass_an_empty_log(folder, gate):
    write_log(folder, [])
    done = await run_command("report", gate, "5")
    assert (done.returncode, done.stderr) == (2, f"{gate} has nothing to judge: no call was found.\n")


async def test_a_few_calls_with_counts_do_not_vouch_for_the_rest(folder):
    write_log(folder, [record(), *[record(Cause.NONE, None, usage=Usage()) for _ in range(3)]])
    assert (await run_command("report", "--max-lost", "5")).returncode == 2


async def test_a_proxy_can_be_asked_by_its_address(world, tmp_path):
    await world.talk().work(2)
    elsewhere = {"AGENTHINT_STATE_DIR": str(tmp_path / "elsewhere")}
    shown = await run_command("report", "--json", "--url", f"{world.url}/v1", "--since", "1h", env=elsewhere)
    assert json.loads(shown.stdout) == await world.get("/report")
    assert await printed("export", "--format", "csv", "--url", world.url) == await printed(
        "export", "--format", "csv"
    )
    await world.stop()
    assert (await run_command("report", "--url", world.url, "--max-breaks", "0")).returncode == 2


async def test_a_loss_right_at_the_limit_passes(folder):
    write_log(folder, [record(Cause.SYSTEM_CHANGED, 57)])
    assert (await run_command("report", "--max-lost", "0.57")).returncode == 0


async def test_the_gate_sees_a_call_that_has_only_just_ended(world):
    async def miss(request):
        usage = {"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 0}}
        return web.json_response(wire.whole_reply("chat", Said("Done.")) | {"usage": usage})

    for _ in range(2):
        await world.send(answer=miss, headers={"X-Agent-Session": "s"})
    assert (await run_command("report", "--max-lost", "5")).returncode == 1


async def test_a_provider_that_reports_no_usage_is_named(folder):
    write_log(folder, [record(Cause.TOOLS_REORDERED, None, usage=Usage()) for _ in range(3)])
    shown = await report()
    assert (shown["lost_tokens"], shown["causes"][0]["lost_tokens"]) == (None, None)
    gate = await run_command("report", "--max-lost", "0")
    assert (gate.returncode, "3 of 3 main calls lack" in gate.stderr) == (2, True)
    assert [(await run_command("report", "--max-breaks", n)).returncode for n in "23"] == [1, 0]
    assert "include_usage" in gate.stdout

    # This engine leaves the count out only when it is zero.
    write_log(folder, [record(Cause.FIRST_CALL, None, upstream="vllm"), record(upstream="vllm")])
    assert [(each["upstream"], each["calls"]) for each in (await report())["no_usage"]] == [("default", 3)]


async def test_one_bad_row_costs_that_row(folder):
    assert write_log(folder, [record(), record(model="\ud800"), record(), record(session_id="last")]) == 3
    with contextlib.closing(sqlite3.connect(folder / "state.sqlite3")) as db, db:
        db.execute(
            "UPDATE calls SET record = x'00ff', arrived_ms = 'x' WHERE id = (SELECT min(id) FROM calls)"
        )
    assert [call["session_id"] for call in await exported()] == ["s-1", "last"]
    assert (await report())["calls"] == 3


async def test_a_running_proxys_calls_can_be_read_without_asking_it(world):
    await world.talk().work(2)

    async def all_three():
        return len(calls := await exported()) == 3 and calls

    assert await until(all_three) == (await world.get("/calls"))["calls"]
    assert await report() == await world.get("/report")


async def test_reading_creates_and_migrates_nothing(folder, start):
    done = await run_command("report", "--json")
    assert (done.returncode, json.loads(done.stdout)["calls"], folder.exists()) == (0, 0, False)
    assert "no store" in done.stderr
    assert (await run_command("report", "--max-lost", "5")).returncode == 2

    folder.mkdir()
    with contextlib.closing(sqlite3.connect(folder / "state.sqlite3")) as db:
        db.executescript(FORMAT_1.read_text() + "PRAGMA journal_mode = WAL;")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert (await exported(), (await report())["calls"]) == ([], 0)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

    world = await start()  # the proxy migrates it
    await world.talk(headers={"X-Agent-Session": "released"}).ask("And then?")
    await world.stop()
    assert [(call["session_id"], call["call_index"]) for call in await exported()] == [("released", 6)]


@pytest.mark.parametrize("name", ["report", "export"])
async def test_an_unreadable_store_is_one_line(folder, name):
    folder.mkdir()
    (folder / "state.sqlite3").write_bytes(b"no database " * 1000)
    done = await run_command(name)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "corrupt" in done.stderr


def test_a_closed_pipe_ends_an_export_quietly(folder):
    write_log(folder, [record() for _ in range(3000)])
    with subprocess.Popen([*COMMAND, "export"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_label_that_only_a_later_page_has_is_a_column_of_every_row():
    table = CsvTable()
    for labels in (None, {"team": "ads"}, {"step": "7", "model": "=1"}):
        table.add([document(record(labels=labels))])
    head, *rows = csv.reader(io.StringIO(b"".join(table.parts()).decode("utf-8-sig"), newline=""))
    assert [row[head.index("hint") + 1 :] for row in (head, *rows)] == [
        ["label_model", "step", "team"],
        ["", "", ""],
        ["", "", "ads"],
        ["'=1", "7", ""],
    ]


def test_csv_has_one_flat_row_for_each_call(folder):
    ids = ["s-1", '=HYPERLINK("x")', "12345678901234567890", 'two\nlines, "quoted"; 中文']
    write_log(
        folder, [record(Cause.SYSTEM_CHANGED, 1500, explanation=CLOCK, session_id=each) for each in ids]
    )
    output = subprocess.run([*COMMAND, "export", "--format", "csv"], capture_output=True, check=True).stdout
    rows = list(csv.DictReader(io.StringIO(output.decode("utf-8-sig"), newline="")))
    assert [row["session_id"] for row in rows] == [ids[0], f"'{ids[1]}", f"'{ids[2]}", ids[3]]
    figures = ("cause", "lost_tokens", "where_offset", "input_tokens", "latency_ms", "gap_before_ms")
    assert [rows[0][name] for name in figures] == ["system_changed", "1500", "4000", "10000", "250", ""]


MISREAD = (
    "=1+1|+1|-a|@a|\t=1| =1|'a|\uff1d1|#N/A|007|1e5|123e4567|1.5|1,000|50%|2024-01-02|3/4|12:30"
    "|2024-01-02T03:04Z|3 pm|MARCH1|1-Jan|TRUE|null|NA|N/A|None|nan|inf|1.#IND|(5)"
)


def test_text_that_would_be_misread_gets_an_apostrophe():
    assert [text for text in MISREAD.split("|") if as_text(text) != f"'{text}"] == []
    plain = [
        "run-42",
        "3f2a9c1e-0b7d-4c55-9e21-7a6b5c4d3e2f",
        "gpt-4.1",
        "/models/q.gguf",
        "may",
        "nanobot",
        "会话",
    ]
    assert list(map(as_text, plain)) == plain


@given(st.integers(0, 2**42), st.integers(0, 2**41))
def test_at_most_sixty_buckets_cover_every_moment(first, length):
    starts = bucket_starts(first, first + length)
    assert len(starts) <= 60
    assert starts[0] <= first < starts[0] + starts.step
    assert starts[-1] <= first + length < starts[-1] + starts.step


def test_an_age_is_read_as_people_type_it():
    assert [duration_ms(text) for text in ("2h", "1h60m", "120 min", " 2H", "2.0h")] == [2 * HOUR_MS] * 5


async def missing_the_cache(_):
    usage = {"prompt_tokens": 5000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 0}}
    return web.json_response(wire.whole_reply("chat", Said("Hello.")) | {"usage": usage})


AGENT_WITH_A_CLOCK = """
import json, os, urllib.request
messages = []
for minute in range(3):
    messages.append({"role": "user", "content": f"Question {minute}"})
    system = {"role": "system", "content": f"You help with code. The time is 12:0{minute}:00."}
    body = json.dumps({"model": "m", "messages": [system, *messages]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, {"X-Agent-Session": "s-9"})) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
"""


async def test_run_ends_by_naming_the_top_cause_of_its_own_calls(provider, folder):
    write_log(folder, [record(Cause.TOOLS_REORDERED, 9000, ago_ms=-HOUR_MS) for _ in range(5)])
    provider.default = lambda _: missing_the_cache
    done = await run_command(
        "run", "--upstream", provider.url, "--", sys.executable, "-c", AGENT_WITH_A_CLOCK
    )
    assert "Top cache miss: system_changed (2 calls, 10,000 tokens lost): the system prompt" in done.stderr


async def test_metrics_count_lost_tokens_by_cause(world):
    talk = world.talk(headers={"X-Agent-Session": "s-1"})
    for model in ("small", "large"):
        await talk.ask("Hello", missing_the_cache, model=model)
        talk.history.append(Said("Hello."))
    async with world.http.get(f"{world.url}/agenthint/metrics") as response:
        assert 'agenthint_lost_tokens_total{cause="model_changed"} 5000.0' in await response.text()


async def test_a_gate_never_takes_the_folder_of_a_replica_that_it_cannot_ask(tmp_path):
    write_log(tmp_path / "state", [record()])
    with running.listed("serve", "http://127.0.0.1:1", tmp_path / "state"):
        assert (await run_command("report", "--max-breaks", "0")).returncode == 0
    with running.listed("serve", "http://127.0.0.1:1", tmp_path / "state", is_replica=True):
        assert (await run_command("report", "--max-breaks", "0")).returncode == 2
